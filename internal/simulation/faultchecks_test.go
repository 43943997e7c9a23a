package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/throttle"
)

// These are the promises of docs/guarantees.md, which hold whatever faults a play has met.

const (
	// recovery is how soon after a fault its tasks run again.
	recovery = 15 * time.Second
	// takenForDead is the shortest silence after which a worker may lose its tasks.
	takenForDead = 5 * time.Second
	// lateBy is how long after its time a call may go: 50 ms, and a few round trips of which a stall has raised the estimate.
	lateBy = 150 * ms
)

func (c *chaos) check(left []string) error {
	for _, promise := range []func() error{c.ratesHold, c.slotsHold, c.nothingIsLost, c.onlyCrashesRepeat, c.recovers} {
		if err := promise(); err != nil {
			return err
		}
	}
	return leavesNothing(left)
}

// most is the most that a limit admits in a span of time.
func most(l throttle.Limit, span time.Duration) float64 {
	amount, periods := float64(l.Rate.N), float64(span)/float64(l.Rate.Period)
	switch {
	case l.Algorithm == throttle.SlidingWindow:
		return amount * float64(int(periods)+1)
	case l.Algorithm == throttle.FixedWindow || l.Stepped:
		return amount * float64(int(periods)+2)
	case l.Algorithm == throttle.LeakyBucket && l.Unit != "":
		return amount*periods + maxTokens
	case l.Algorithm == throttle.LeakyBucket:
		return amount*periods + 1
	}
	return amount*periods + float64(cmp.Or(l.Burst, l.Rate.N))
}

func (c *chaos) ratesHold() error {
	for _, l := range c.policy.Limits {
		if l.Concurrency > 0 {
			continue
		}
		for i, first := range c.calls {
			used := 0.0
			for _, last := range c.calls[i:] {
				if !shares(l, first.waiter, last.waiter) {
					continue
				}
				used += costOf(l, last.waiter)
				if used > most(l, last.started-first.started+lateBy) {
					return fmt.Errorf("quota: %v of %s went from %v to %v", used, l.Name, first.started, last.started)
				}
			}
		}
	}
	return nil
}

// wasAlone reports whether the fleet may have lost a call's process by a time. It has if the process was
// killed, if it alone was long away from Redis, or if it had to stop while it could not reach Redis.
func (c *chaos) wasAlone(made *call, until time.Duration) bool {
	var away time.Duration
	alone, stopped := false, false
	for _, i := range c.incidents {
		switch {
		case i.process != made.process && i.process != nil, i.from > until:
		case i.killed:
			return true
		case i.stopped:
			stopped = true
		case i.until >= made.pulled:
			away += i.until - i.from
			alone = alone || i.process != nil
		}
	}
	return alone && away >= takenForDead || stopped && away > 0
}

// slotsHold leaves out the calls of a process that alone was away, whose slots the fleet has given to others.
func (c *chaos) slotsHold() error {
	for _, l := range c.policy.Limits {
		for i, latest := range c.calls {
			inFlight := int64(1)
			for _, earlier := range c.calls[:i] {
				if shares(l, earlier.waiter, latest.waiter) && earlier.ended > latest.started && !c.wasAlone(earlier, latest.started) {
					inFlight++
				}
			}
			if l.Concurrency > 0 && inFlight > l.Concurrency {
				return fmt.Errorf("quota: #%d made %d in flight under %s at %v", latest.waiter.id, inFlight, l.Name, latest.started)
			}
		}
	}
	return nil
}

func (c *chaos) nothingIsLost() error {
	for _, w := range c.waiters {
		switch {
		case w.queue == unserved:
		case w.isCaller():
			if w.starts > 1 || w.starts == 0 && w.givesUp == 0 && !c.callerProcesses[w.process].Killed() {
				return fmt.Errorf("count: %v started %d times", w, w.starts)
			}
		default:
			if err := c.succeeded(w); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *chaos) succeeded(task *waiter) error {
	info := c.fleet.info(task.id, task.queue)
	switch {
	case info == nil:
		return fmt.Errorf("count: %v is not in Redis", task)
	case info.LastErr == broker.ErrCrashes.Error() && len(c.incidents) >= broker.MaxCrashes:
		return nil
	case info.State != asynq.TaskStateCompleted || info.Retried > 0 || task.starts == 0:
		return fmt.Errorf("count: %v is %s after %d calls and %d retries: %s", task, info.State, task.starts, info.Retried, info.LastErr)
	}
	return nil
}

// onlyCrashesRepeat allows a call to be repeated if its worker was lost before it could record the end.
func (c *chaos) onlyCrashesRepeat() error {
	for i, again := range c.calls {
		for _, before := range slices.Backward(c.calls[:i]) {
			if before.waiter != again.waiter {
				continue
			}
			if !c.wasAlone(before, c.recordedBy(before)) {
				return fmt.Errorf("count: the call of #%d at %v was repeated at %v", before.waiter.id, before.started, again.started)
			}
			break
		}
	}
	return nil
}

// recordedBy is when a call's end is surely in Redis, if its worker lives that long.
func (c *chaos) recordedBy(made *call) time.Duration {
	const retrying = 2 * time.Second
	by := made.ended + retrying
	for _, i := range c.incidents {
		if i.from <= by && (i.process == nil || i.process == made.process) {
			by = max(by, i.until+retrying)
		}
	}
	return by
}

// recovers checks that the work which the faults have left is done at the quota's pace.
func (c *chaos) recovers() error {
	if len(c.calls) == 0 {
		return nil
	}
	recovered := c.healed() + recovery
	for _, w := range c.waiters {
		// A task whose producer could not give it a place comes to the line by its delay.
		if !w.plain && !w.isCaller() {
			recovered = max(recovered, w.joined)
		}
	}
	last := c.calls[len(c.calls)-1].started
	if allowed := recovered + ideal(c.scenario, historyOf(c.waiters))*3/2; last > allowed {
		return fmt.Errorf("idle: the last call went after %v, and should have by %v", last, allowed)
	}
	return nil
}
