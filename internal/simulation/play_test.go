package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/virtual"
	"github.com/sluice/sluice/throttle"
)

// patience is how long a play may take on the virtual clock.
const patience = 5 * time.Minute

// play is a scenario as a fleet runs it.
type play struct {
	*scenario
	fleet *fleet
	// workerProcesses has the process that now runs each of the scenario's workers.
	workerProcesses []*virtual.Process
	callerProcesses []*virtual.Process
	producer        producer
	// enqueued counts the waiters that the producer has dealt with.
	enqueued int
	// calls has every call that the API has had, in order.
	calls []*call
	// joins counts the waiters that have reached the line.
	joins int
	// errs has what went wrong for the callers and the operator, which only a fault excuses.
	errs []error
	// afterCall, if set, follows each call, in the call's context.
	afterCall func(context.Context, *waiter)
}

// call is one that the API has had.
type call struct {
	waiter  *waiter
	process *virtual.Process
	// pulled is when a task was given its handler, and else started.
	pulled, started, ended time.Duration
}

func startPlay(t *testing.T, world *virtual.World, s *scenario) *play {
	p := &play{scenario: s}
	p.fleet = &fleet{World: world, t: t, policy: s.policy, handle: p.handle}
	world.Redis.OnCommand = p.noteOperations
	for i, spec := range s.workers {
		p.workerProcesses = append(p.workerProcesses, p.fleet.startWorker(i, spec))
	}
	world.RunFor(0)
	p.startProducer()
	for i := range callerProcesses {
		p.startCallers(i)
	}
	operator := world.NewProcess("operator")
	limiter := p.fleet.newLimiter(operator)
	for _, at := range s.meddles {
		operator.Go(func() { p.meddle(operator, limiter, at) })
	}
	return p
}

// finish runs the play to its end, and returns the keys that it has left for good.
func (p *play) finish() (left []string) {
	f := p.fleet
	f.runUntil(patience, p.allEnded)
	var abandoned []line.TaskRef
	for _, w := range p.waiters {
		if w.queue == unserved {
			abandoned = append(abandoned, line.TaskRef{Queue: w.queue, ID: strconv.Itoa(w.id)})
		}
	}
	cleaner, err := throttle.New(f.Redis.Client, p.policy)
	p.note(errors.Join(err, line.Of(cleaner).Leave(f.t.Context(), abandoned...)))
	lasting := func() []string {
		return slices.DeleteFunc(f.Redis.Lasting("sluice:*"), func(key string) bool { return key == "sluice:v1:{api}:rules" })
	}
	f.runUntil(time.Minute, func() bool { return len(lasting()) == 0 })
	return lasting()
}

func (p *play) allEnded() bool {
	tasks := 0
	for _, w := range p.waiters {
		if w.isCaller() && !w.returned && !p.callerProcesses[w.process].Killed() {
			return false
		}
		if !w.isCaller() && w.queue != unserved {
			tasks++
		}
	}
	return p.enqueued == len(p.waiters) && p.fleet.finished("a", "b") == tasks
}

func (p *play) note(err error) {
	if err != nil && !p.fleet.Ended() {
		p.errs = append(p.errs, err)
	}
}

// startProducer starts one that goes on where the last one stopped.
func (p *play) startProducer() {
	producer := p.fleet.newProducer()
	p.producer = producer
	producer.Go(func() {
		for _, w := range p.waiters[p.enqueued:] {
			if !w.isCaller() && producer.Sleep(w.arrives-p.fleet.Now()) == nil {
				producer.enqueue(w.id, w.queue, w.policyName(p.policy), w.request)
			}
			if p.fleet.Ended() {
				return
			}
			p.enqueued++
		}
	})
}

// noteOperations reads from a run of the script what no process can see for itself.
func (p *play) noteOperations(args []string) {
	for i, arg := range args {
		switch arg {
		case "op ask", "op join":
			_, id, isTask := strings.Cut(args[i+1], ":")
			if n, err := strconv.Atoi(id); isTask && err == nil {
				p.noteJoin(p.waiter(n))
			}
		case "op finish":
			// The request opens with keys, cost, ID, time and the kind of ending.
			micros, _ := strconv.ParseInt(args[i+4], 10, 64)
			if args[i+5] == fmt.Sprint(script.Cancelled) {
				p.noteCancel(p.fleet.Now() + time.Until(time.UnixMicro(micros)))
			}
		}
	}
}

// noteCancel records the time that a caller had been booked for, if one has just given up.
func (p *play) noteCancel(booked time.Duration) {
	for _, w := range p.waiters {
		if w.givesUp == p.fleet.Now() {
			w.cancelled = booked
		}
	}
}

func (p *play) noteJoin(w *waiter) {
	if w.place == 0 {
		p.joins++
		w.place, w.joined = p.joins, p.fleet.Now()
	}
}

func (p *play) handle(ctx context.Context, a attempt) error {
	w := p.waiter(a.task)
	w.worker, w.pulled = a.worker, a.pulled
	return p.perform(ctx, a.process, w)
}

// perform makes a waiter's call. The API ends it early if its context ends.
func (p *play) perform(ctx context.Context, process *virtual.Process, w *waiter) error {
	now := p.fleet.Now()
	c := &call{waiter: w, process: process, pulled: cmp.Or(w.pulled, now), started: now, ended: now + w.takes}
	p.calls = append(p.calls, c)
	w.starts, w.started, w.ended = w.starts+1, c.started, c.ended
	p.fleet.Note("%s calls the API for #%d", process.Name, w.id)
	err := sched.Of(process).Sleep(ctx, w.takes)
	if !p.fleet.Ended() {
		c.ended = min(c.ended, p.fleet.Now())
	}
	if p.afterCall != nil {
		p.afterCall(ctx, w)
	}
	return err
}

func (p *play) startCallers(index int) {
	process := p.fleet.NewProcess(fmt.Sprint("callers", index))
	p.callerProcesses = append(p.callerProcesses, process)
	limiter := p.fleet.newLimiter(process)
	for _, w := range p.waiters {
		if w.isCaller() && w.process == index {
			process.Go(func() { p.call(process, limiter, w) })
		}
	}
}

func (p *play) call(process *virtual.Process, limiter *throttle.Limiter, w *waiter) {
	if process.Sleep(w.arrives-p.fleet.Now()) != nil {
		return
	}
	waiting, giveUp := context.WithCancel(process.Context())
	defer giveUp()
	if w.givesUp > 0 {
		defer sched.Of(process).AfterFunc(w.givesUp-p.fleet.Now(), giveUp).Stop()
	}
	p.noteJoin(w)
	permit, err := limiter.Wait(waiting, w.request)
	if err == nil && !p.fleet.Ended() {
		p.note(p.perform(permit.Context(process.Context()), process, w))
	}
	if err == nil {
		p.note(permit.Done(process.Context()))
	} else if waiting.Err() == nil {
		p.note(err)
	}
	if !p.fleet.Ended() {
		w.returned = true
	}
}

// meddle does what should cost the others nothing.
func (p *play) meddle(operator *virtual.Process, limiter *throttle.Limiter, at time.Duration) {
	ctx := operator.Context()
	if operator.Sleep(at) != nil {
		return
	}
	r := throttle.Request{Tenant: stranger, Keys: map[string]string{"model": stranger}, Cost: throttle.Cost{"tokens": maxTokens}}
	if permit, err := limiter.Reserve(ctx, r, time.Hour); err == nil {
		p.note(permit.Cancel(ctx))
	}
	p.note(limiter.Override(ctx, "user", stranger, throttle.Quota{Rate: throttle.PerSecond(1)}))
	p.note(limiter.Cooldown(ctx, r, time.Second, "too fast"))
}
