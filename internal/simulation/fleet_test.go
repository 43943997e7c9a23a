package simulation

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/memstore"
	"github.com/sluice/sluice/throttle"
)

// patience is how long a run may take on the virtual clock.
const patience = 2 * time.Minute

// fleet runs a scenario. Its workers do with the line what package dispatch does, without asynq.
type fleet struct {
	*scenario
	t     *testing.T
	ctx   context.Context
	store *store
	start time.Time
	// work counts the waiters that have yet to end, and everyone the goroutines.
	work, everyone sync.WaitGroup

	mu      sync.Mutex
	members []*member
}

// member is a running worker.
type member struct {
	worker
	index  int
	puller *line.Puller
	freed  chan struct{}
	busy   int
	active bool
}

func (f *fleet) ok(err error) {
	if err != nil && f.ctx.Err() == nil {
		f.t.Error(err)
	}
}

func (f *fleet) now() time.Duration { return time.Since(f.start) }

func (f *fleet) newProcess() *throttle.Limiter {
	limiter, err := throttle.New(f.store, f.policy)
	f.ok(err)
	return limiter
}

// run plays a scenario, and returns the keys that it left for good.
func run(t *testing.T, s *scenario, broken fault) (left []string) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	f := &fleet{scenario: s, t: t, ctx: ctx, start: time.Now()}
	f.store = &store{machine: memstore.New(), fault: broken, announced: func() {
		f.everyone.Go(func() {
			time.Sleep(60 * ms)
			for _, m := range f.members {
				m.puller.Grew()
			}
		})
	}}
	for i, k := range s.workers {
		f.members = append(f.members, &member{worker: k, index: i, puller: line.Of(f.newProcess()).NewPuller(), freed: make(chan struct{}, 1)})
	}
	for _, m := range f.members {
		f.everyone.Go(func() { f.pull(m) })
	}
	processes := []*throttle.Limiter{f.newProcess(), f.newProcess()}
	for _, at := range s.meddles {
		f.everyone.Go(func() { f.meddle(processes[0], at) })
	}
	var abandoned []line.TaskRef
	for _, w := range s.waiters {
		time.Sleep(w.arrives - f.now())
		if w.queue == unserved {
			abandoned = append(abandoned, taskOf(w).Ref)
		} else {
			f.work.Add(1)
		}
		f.arrive(processes[w.process], w)
	}
	f.awaitWork()
	f.ok(line.Of(processes[0]).Leave(ctx, abandoned...))
	time.Sleep(time.Second)
	cancel()
	f.everyone.Wait()
	return slices.DeleteFunc(f.store.machine.Lasting(), func(key string) bool { return key == "sluice:v1:{api}:rules" })
}

// awaitWork gives up, at the end of the fleet's patience, on the waiters that are still in line.
func (f *fleet) awaitWork() {
	defer context.AfterFunc(f.ctx, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		for _, w := range f.waiters {
			if w.starts == 0 && w.queue != "" && w.queue != unserved {
				w.starts = -1
				f.work.Done()
			}
		}
	})()
	f.work.Wait()
}

func taskOf(w *waiter) line.Task {
	return line.Task{Ref: line.TaskRef{Queue: w.queue, ID: strconv.Itoa(w.id)}, Type: "call", Request: limit.Request(w.request)}
}

func (f *fleet) arrive(process *throttle.Limiter, w *waiter) {
	switch {
	case w.queue == "":
		f.everyone.Go(func() { f.call(process, w) })
	case w.plain:
		m := f.members[slices.IndexFunc(f.members, func(m *member) bool { return m.serves(w) })]
		room := f.take(m, 1, true)
		turn, err := m.puller.Ask(f.ctx, line.Asking{Task: taskOf(w), Room: room == 1})
		if f.ok(err); turn.Permit != nil {
			f.handle(m, w, turn)
			return
		}
		f.release(m, room)
		f.setActive(m, true)
		m.puller.Grew()
	default:
		_, err := line.Of(process).Join(taskOf(w))
		f.ok(err)
	}
}

// meddle does what should cost the others nothing.
func (f *fleet) meddle(process *throttle.Limiter, at time.Duration) {
	time.Sleep(at)
	r := throttle.Request{Tenant: stranger, Keys: map[string]string{"model": stranger}, Cost: throttle.Cost{"tokens": maxTokens}}
	if permit, err := process.Reserve(f.ctx, r, time.Hour); err == nil {
		f.ok(permit.Cancel(f.ctx))
	}
	f.ok(process.Override(f.ctx, "user", stranger, throttle.Quota{Rate: throttle.PerSecond(1)}))
	f.ok(process.Cooldown(f.ctx, r, time.Second, "too fast"))
}

func (f *fleet) call(process *throttle.Limiter, w *waiter) {
	defer f.work.Done()
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	if w.givesUp > 0 {
		defer time.AfterFunc(w.givesUp-f.now(), cancel).Stop()
	}
	permit, err := process.Wait(ctx, w.request)
	if _, denied := errors.AsType[*throttle.DeniedError](err); err != nil {
		if !denied && ctx.Err() == nil {
			f.ok(err)
		}
		return
	}
	f.perform(w)
	f.ok(permit.Done(ctx))
}

// perform makes a waiter's call, unless the fleet has given up on it.
func (f *fleet) perform(w *waiter) bool {
	f.mu.Lock()
	wanted := w.starts >= 0
	if wanted {
		w.starts, w.started, w.ended = w.starts+1, f.now(), f.now()+w.takes
	}
	f.mu.Unlock()
	time.Sleep(w.takes)
	return wanted
}

// take gives a worker's free handlers, up to n. A newcomer gets none while the worker has a line.
func (f *fleet) take(m *member, n int, newcomer bool) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	if n = min(n, m.handlers-m.busy); newcomer && m.active {
		return 0
	}
	m.busy += n
	return n
}

func (f *fleet) release(m *member, n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if m.busy -= n; n > 0 && len(m.freed) == 0 {
		m.freed <- struct{}{}
	}
}

func (f *fleet) setActive(m *member, active bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	m.active = active
}

func (f *fleet) pull(m *member) {
	served := line.Served{Queues: map[string]int{}}
	for _, queue := range m.queues {
		served.Queues[queue] = 0
	}
	for f.ctx.Err() == nil {
		room := f.take(m, m.handlers, false)
		pulled, err := m.puller.Pull(served, room, 0)
		f.ok(err)
		for _, turn := range pulled.Turns {
			f.handle(m, f.waiters[slices.IndexFunc(f.waiters, func(w *waiter) bool { return strconv.Itoa(w.id) == turn.Ref.ID })], turn.Turn)
		}
		m.puller.Confirm()
		f.release(m, room-len(pulled.Turns))
		switch f.setActive(m, !pulled.Empty); {
		case pulled.Empty:
			m.puller.AwaitGrowth(f.ctx)
		case len(pulled.Turns) == room:
			select {
			case <-m.freed:
			case <-time.After(time.Second):
			}
		default:
			m.puller.Rest(f.ctx, pulled.Next)
		}
	}
}

func (f *fleet) handle(m *member, w *waiter, turn line.Turn) {
	w.worker, w.pulled = m.index, f.now()
	f.everyone.Go(func() {
		defer f.release(m, 1)
		turn, err := m.puller.Revise(f.ctx, taskOf(w), turn)
		if err == nil {
			// Nothing here voids a waiter's own keys, so no reservation may lapse.
			err = turn.Permit.Await(f.ctx)
		}
		if f.ok(err); err == nil && f.perform(w) {
			f.ok(turn.Permit.Done(f.ctx))
			f.work.Done()
		}
	})
}
