package simulation

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/throttle"
)

const (
	// prompt is the promise: a waiter that can go starts within this.
	prompt = 250 * ms
	// together is the span within which calls are booked together, in no fixed order.
	together = 200 * ms
	sample   = 25 * ms
	// retake is how late a task starts that was pulled while its deferral was still on its way to Redis.
	retake = ms
)

// judge looks at what a run did.
type judge struct {
	*scenario
	history
	// booked also has the calls that were booked and then given up. Later bookings keep
	// their times, so the quota of such a call may be lost.
	booked history
}

// check returns the first promise that a run broke.
func check(s *scenario, left []string) error {
	booked := slices.Clone(s.waiters)
	for _, w := range s.waiters {
		if w.cancelled > 0 {
			booked = append(booked, &waiter{request: w.request, starts: 1, started: w.cancelled, ended: w.cancelled})
		}
	}
	j := judge{s, historyOf(s.waiters), historyOf(booked)}
	for _, promise := range []func() error{j.quotaHolds, j.eachRanOnce, j.tasksReachTheLine, j.noQuotaIdled, j.orderHolds, j.turnsAreEven, j.keptUpWithTheIdeal} {
		if err := promise(); err != nil {
			return err
		}
	}
	return leavesNothing(left)
}

func leavesNothing(left []string) error {
	if len(left) > 0 {
		return fmt.Errorf("leftovers: %v never expire", left)
	}
	return nil
}

func (j judge) quotaHolds() error {
	for i, w := range j.history {
		for _, l := range j.policy.Limits {
			if !j.history[:i].fits(l, w, w.started, false) && (l.Concurrency > 0 || !j.history[:i].fits(l, w, w.started+retake, false)) {
				return fmt.Errorf("quota: %v passed %s", w, l.Name)
			}
		}
	}
	return nil
}

func (j judge) eachRanOnce() error {
	for _, w := range j.waiters {
		if w.starts > 1 || w.starts < 1 && w.givesUp == 0 && w.queue != unserved {
			return fmt.Errorf("count: %v started %d times", w, w.starts)
		}
	}
	return nil
}

// tasksReachTheLine is about a plain client's tasks, which a worker must first find.
func (j judge) tasksReachTheLine() error {
	for _, w := range j.waiters {
		if w.joined-w.arrives > 2*prompt {
			return fmt.Errorf("idle: %v came at %v", w, w.arrives)
		}
	}
	return nil
}

func (w *waiter) waitsAt(t time.Duration) bool {
	return w.joined <= t && (w.starts > 0 && t < w.started || w.starts < 1 && t < w.givesUp)
}

func (j judge) startable(w *waiter, t time.Duration) bool {
	return w.waitsAt(t) && j.freeWorker(j.workers, w, t) >= 0
}

// hasOwnHandler reports whether a worker could start a waiter at a time, and all those before it in its queue.
// The line keeps quota for only as many as the worker last said that it had room for.
func (j judge) hasOwnHandler(w *waiter, t time.Duration) bool {
	var before history
	for _, other := range j.history {
		unpulled := other.queue == w.queue && other.place < w.place && t < other.pulled
		if unpulled {
			other = &waiter{queue: other.queue, worker: other.worker, ended: other.ended}
		}
		before = append(before, other)
	}
	return before.freeWorker(j.workers, w, t) >= 0
}

// savedFor reports whether quota that w could use may be being saved for another.
// That one lacks a bucket which they share; or it lacks one key's and keeps its
// claim on another's. A tenant or model that is only at its own limit excuses nothing.
func (j judge) savedFor(w *waiter, t time.Duration) bool {
	return slices.ContainsFunc(j.waiters, func(x *waiter) bool {
		// One that has been pulled holds its quota, whether or not another handler is free.
		booked := x.starts > 0 && x.waitsAt(t) && x.started-t <= prompt
		if x == w || !booked && (x.request.Priority < w.request.Priority || !j.startable(x, t)) {
			return false
		}
		return slices.ContainsFunc(j.booked.lacking(j.policy.Limits, x, t), func(lacks throttle.Limit) bool {
			return shares(lacks, x, w) || slices.ContainsFunc(j.policy.Limits, func(l throttle.Limit) bool {
				claimed := l.Per != "" && l.Per != "user" && lacks.Per != "" && l.Per != lacks.Per
				return shares(l, x, w) && (claimed || booked && l.Per != "user")
			})
		})
	})
}

// noQuotaIdled also shows that nobody waits for a stranger, or for one that gave up.
func (j judge) noQuotaIdled() error {
	for _, w := range j.waiters {
		since := w.joined
		for t := w.joined; w.waitsAt(t); t += sample {
			if !j.startable(w, t) || len(j.booked.lacking(j.policy.Limits, w, t)) > 0 || j.savedFor(w, t) {
				since = t + sample
			} else if t-since > prompt {
				return fmt.Errorf("idle: %v could have gone from %v to %v", w, since, t)
			}
		}
	}
	return nil
}

// ready reports whether, for a while before b went, only what b also needed kept a from going.
func (j judge) ready(a, b *waiter) bool {
	sameQueue := a.queue == b.queue && a.queue != ""
	for t := b.started - 2*prompt; t <= b.started+together; t += sample {
		if !a.waitsAt(t) || !sameQueue && !j.hasOwnHandler(a, t) {
			return false
		}
		for _, l := range j.policy.Limits {
			if l.Per != "" && l.Per != "user" && (!shares(l, a, b) || !j.oneKey()) {
				return false
			}
		}
	}
	return true
}

// oneKey reports whether all the limits that can bind on a key have the same one.
func (j judge) oneKey() bool {
	keys := map[string]bool{}
	for _, l := range j.policy.Limits {
		keys[l.Per] = true
	}
	return !keys["tenant"] || !keys["model"]
}

func (j judge) orderHolds() error {
	for _, b := range j.history {
		for _, a := range j.waiters {
			r, other := a.request, b.request
			sameLane := a.queue == b.queue && (a.queue != "" || a.process == b.process) && r.Tenant == other.Tenant && maps.Equal(r.Keys, other.Keys)
			if sameLane && r.Priority == other.Priority && a.place < b.place && a.waitsAt(b.started+together) {
				return fmt.Errorf("order: %v went before the earlier %v", b, a)
			}
			if r.Priority > other.Priority && j.ready(a, b) {
				return fmt.Errorf("order: %v went before the higher %v", b, a)
			}
		}
	}
	return nil
}

// turnsAreEven counts how many of another tenant's go while one is ready and gets no turn.
func (j judge) turnsAreEven() error {
	const tolerated = 3
	for _, a := range j.waiters {
		passed := map[string][]time.Duration{}
		for _, b := range j.history {
			tenant := b.request.Tenant
			if tenant == a.request.Tenant {
				clear(passed)
			} else if a.request.Priority == b.request.Priority && j.ready(a, b) {
				passed[tenant] = append(passed[tenant], b.started)
			}
			if times := passed[tenant]; len(times) > tolerated && times[len(times)-1]-times[tolerated-1] > together {
				return fmt.Errorf("turns: %s had %d turns in a row while %v was ready", tenant, len(times), a)
			}
		}
	}
	return nil
}

// keptUpWithTheIdeal allows for a different order, which can pack the same work less tightly.
func (j judge) keptUpWithTheIdeal() error {
	if len(j.history) == 0 {
		return nil
	}
	if took, best := j.history[len(j.history)-1].started, ideal(j.scenario, j.history); took > best*3/2+time.Second {
		return fmt.Errorf("idle: the last call went after %v, and ideally after %v", took, best)
	}
	return nil
}
