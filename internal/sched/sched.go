// Package sched is how the core starts goroutines and blocks them.
//
// In a real process, each function here is the plain Go that its name suggests. In
// the simulation, a [Driver] lets only one goroutine run at a time, and the seed
// picks which. For a seed to replay exactly, the core keeps to three rules:
//
//   - It starts goroutines and blocks only through this package.
//   - It does not let the order of a map decide what it sends to Redis.
//   - It draws random numbers from math/rand and crypto/rand, which a test can seed. math/rand/v2 cannot be seeded.
package sched

import (
	"context"
	"math/rand"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// Driver decides when the goroutines of one process run.
type Driver interface {
	// Suspend is called just before a goroutine blocks or is started. Once that
	// goroutine could run, it calls resume, which returns when it may.
	// A goroutine that the driver has not let run must give a label that no other goroutine has.
	Suspend(label string) (resume func())
}

// Scheduler runs the goroutines of one process. The zero value leaves them to Go.
type Scheduler struct{ driver Driver }

// Of returns the scheduler of the process that owns a Redis client. Only the simulation's clients are drivers.
func Of(rdb redis.UniversalClient) Scheduler {
	driver, _ := rdb.(Driver)
	return Scheduler{driver}
}

func goOn() {}

// Suspend comes before a goroutine blocks in a way that this package has no function for. Resume follows the wait.
func (s Scheduler) Suspend() (resume func()) {
	if s.driver == nil {
		return goOn
	}
	return s.driver.Suspend("")
}

// Enter comes first where one of asynq's goroutines calls into the core. The label tells that goroutine from the others.
func (s Scheduler) Enter(label string) {
	if s.driver != nil {
		s.driver.Suspend(label)()
	}
}

// driven returns f in the form that a new goroutine runs.
func (s Scheduler) driven(f func()) func() {
	if s.driver == nil {
		return f
	}
	resume := s.Suspend()
	return func() {
		resume()
		f()
	}
}

// Go is the go statement.
func (s Scheduler) Go(f func()) { go s.driven(f)() }

// GoIn is [sync.WaitGroup.Go].
func (s Scheduler) GoIn(group *sync.WaitGroup, f func()) { group.Go(s.driven(f)) }

// Wait is [sync.WaitGroup.Wait].
func (s Scheduler) Wait(group *sync.WaitGroup) {
	defer s.Suspend()()
	group.Wait()
}

// AfterFunc is [time.AfterFunc].
func (s Scheduler) AfterFunc(d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, s.driven(f))
}

// Sleep waits for a time, or until the context ends.
func (s Scheduler) Sleep(ctx context.Context, d time.Duration) error {
	s.AwaitWithin(ctx, nil, d)
	return ctx.Err()
}

// Sleep is [Scheduler.Sleep] for code that the simulation does not run.
func Sleep(ctx context.Context, d time.Duration) error { return Scheduler{}.Sleep(ctx, d) }

// Await waits for a signal, or until the context ends. It reports whether the signal came.
func (s Scheduler) Await(ctx context.Context, signal <-chan struct{}) bool {
	return s.await(ctx, signal, nil)
}

// AwaitWithin is Await for no longer than a time.
func (s Scheduler) AwaitWithin(ctx context.Context, signal <-chan struct{}, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	return s.await(ctx, signal, timer.C)
}

func (s Scheduler) await(ctx context.Context, signal <-chan struct{}, timeout <-chan time.Time) bool {
	defer s.Suspend()()
	// A select picks at random among the cases that are ready, so a signal that has come is taken first.
	if Poll(signal) {
		return true
	}
	select {
	case <-signal:
		return true
	case <-timeout:
	case <-ctx.Done():
	}
	return false
}

// Between draws a random time from a range that includes both ends.
func Between(shortest, longest time.Duration) time.Duration {
	return shortest + time.Duration(rand.Int63n(int64(longest-shortest)+1))
}

// Signal wakes whoever waits on a channel with room for one signal, now or next. It never blocks.
func Signal(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// Poll takes a signal if one has come, and reports whether it had. It never blocks.
func Poll(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
