package sched

import "sync/atomic"

// Detach runs f in a goroutine of its own, and waits for it with await, which may give up.
// An f that was given up on runs to its end, and late gets its result.
func Detach[T any](s Scheduler, f func() (T, error), await func(done <-chan struct{}), late func(T)) (_ T, inTime bool, _ error) {
	var value T
	var err error
	// decided is set by whichever comes first: the end of f, or giving up on it.
	var decided atomic.Bool
	done := make(chan struct{})
	s.Go(func() {
		defer close(done)
		value, err = f()
		if decided.Swap(true) {
			late(value)
		}
	})
	await(done)
	if !decided.Swap(true) {
		return *new(T), false, nil
	}
	return value, true, err
}
