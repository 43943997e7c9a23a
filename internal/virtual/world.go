// Package virtual runs a whole fleet inside one test, on a virtual clock: real
// workers, callers and asynq servers, on one Redis. Leases and outages take no real time.
//
// Only one goroutine runs at a time. Every goroutine of the core parks when it could
// run (see package sched), the world waits until all are parked or blocked, and then
// it releases the one that its seed picks. So one seed gives one history.
package virtual

import (
	"cmp"
	"fmt"
	mathrand "math/rand"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/cryptotest"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/sched"
)

// maxStepsAtOnce is how many steps may pass with the clock standing still before the play counts as spinning.
const maxStepsAtOnce = 200_000

// World is some processes, their Redis and their clock. Only the goroutine that runs may use it.
type World struct {
	// Random is the source of every choice that the seed makes.
	Random *rand.Rand
	// Redis is what all the processes share.
	Redis *Redis
	// BeforeStep, if set, is told whose goroutine is about to run. It may kill or freeze that process.
	BeforeStep func(*Process)

	t         *testing.T
	start     time.Time
	processes []*Process
	history   []string
	// woken is signalled whenever a goroutine parks.
	woken chan struct{}
	// running counts the goroutines that the world has started.
	running sync.WaitGroup

	mu      sync.Mutex
	parked  []*goroutine
	tickets int
	// driving is set during the step of a goroutine that keeps to package sched. Any
	// other goroutine is one of asynq's background loops, which run on their own timers.
	driving bool
	ended   bool
}

// goroutine is one that is parked.
type goroutine struct {
	process *Process
	// label and ticket order a process's goroutines in the same way in every play.
	label  string
	ticket int
	// background is set for one that does not keep to package sched.
	background bool
	release    chan struct{}
}

// Play runs a test in a new world. It seeds the global random numbers, so the test cannot be
// parallel, and its package needs the directive "//go:debug randseednop=0".
func Play(t *testing.T, seed uint64, test func(*testing.T, *World)) {
	cryptotest.SetGlobalRandom(t, seed)
	mathrand.Seed(int64(seed)) //nolint:staticcheck // the backoff library draws from the global source
	if mathrand.Int63() != mathrand.New(mathrand.NewSource(int64(seed))).Int63() {
		t.Fatal("math/rand cannot be seeded: add //go:debug randseednop=0 to a test file of this package")
	}
	synctest.Test(t, func(t *testing.T) {
		w := &World{Random: rand.New(rand.NewPCG(seed, 0)), t: t, start: time.Now(), woken: make(chan struct{}, 1)}
		w.Redis = newRedis(w)
		defer w.end()
		test(t, w)
	})
}

// Now is the time since the world began, in whole microseconds as Redis counts it.
func (w *World) Now() time.Duration { return time.Since(w.start).Truncate(time.Microsecond) }

// Note adds a line to the history.
func (w *World) Note(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.ended {
		w.history = append(w.history, fmt.Sprintf("%v ", w.Now())+fmt.Sprintf(format, args...))
	}
}

// History lists every call to Redis, every fault and every note, in order and with their times.
func (w *World) History() []string { return w.history }

// RunFor lets the processes run for a time.
func (w *World) RunFor(d time.Duration) { w.RunUntil(d, func() bool { return false }) }

// RunUntil lets the processes run until a condition holds, or a time has passed. It reports whether the condition holds.
func (w *World) RunUntil(within time.Duration, holds func() bool) bool {
	deadline := time.Now().Add(within)
	for {
		w.runWhileClockStands()
		if holds() {
			return true
		}
		if !time.Now().Before(deadline) {
			return false
		}
		sched.Scheduler{}.AwaitWithin(w.t.Context(), w.woken, time.Until(w.nextThaw(deadline)))
	}
}

// runWhileClockStands takes steps until every goroutine waits for time to pass.
func (w *World) runWhileClockStands() {
	for range maxStepsAtOnce {
		synctest.Wait()
		next := w.pick()
		if next == nil {
			return
		}
		if w.BeforeStep != nil {
			w.BeforeStep(next.process)
		}
		if next.process.canRun() {
			w.release(next)
		}
	}
	w.t.Fatalf("the fleet spins at %v: it took %d steps, and no time passed", w.Now(), maxStepsAtOnce)
}

// pick returns the goroutine that runs next, or nil if none can.
func (w *World) pick() *goroutine {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.driving = false
	ready := slices.DeleteFunc(slices.Clone(w.parked), func(g *goroutine) bool { return !g.process.canRun() })
	if len(ready) == 0 {
		return nil
	}
	slices.SortFunc(ready, func(a, b *goroutine) int {
		return cmp.Or(cmp.Compare(a.process.index, b.process.index), cmp.Compare(a.label, b.label), cmp.Compare(a.ticket, b.ticket))
	})
	// Background loops go first, since they would not have parked had their process not been frozen.
	if i := slices.IndexFunc(ready, func(g *goroutine) bool { return g.background }); i >= 0 {
		return ready[i]
	}
	return ready[w.Random.IntN(len(ready))]
}

func (w *World) release(g *goroutine) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.parked = slices.DeleteFunc(w.parked, func(other *goroutine) bool { return other == g })
	w.driving = !g.background
	close(g.release)
}

// nextThaw returns when the next frozen process may run again, or the deadline if that is sooner.
func (w *World) nextThaw(deadline time.Time) time.Time {
	next := deadline
	for _, p := range w.processes {
		if p.frozenUntil.After(time.Now()) && p.frozenUntil.Before(next) {
			next = p.frozenUntil
		}
	}
	return next
}

func (w *World) newTicket() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tickets++
	return w.tickets
}

// park blocks the calling goroutine until the world releases it.
func (w *World) park(g goroutine) {
	w.mu.Lock()
	if w.ended {
		w.mu.Unlock()
		return
	}
	g.release = make(chan struct{})
	w.parked = append(w.parked, &g)
	w.mu.Unlock()
	sched.Signal(w.woken)
	<-g.release
}

func (w *World) isDriving() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.driving
}

// Ended reports whether the test is over. Goroutines then run side by side, and must leave its records alone.
func (w *World) Ended() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.ended
}

// end lets every goroutine go, those of dead processes too, and waits for them. Redis no longer answers them.
func (w *World) end() {
	w.mu.Lock()
	w.ended = true
	for _, g := range w.parked {
		close(g.release)
	}
	w.mu.Unlock()
	for _, p := range w.processes {
		p.stop()
	}
	w.running.Wait()
	w.Redis.close()
	time.Sleep(time.Hour) // for goroutines that nobody waits for, such as the last pull for a process's callers
}
