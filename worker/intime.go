package worker

import (
	"context"
	"errors"
	"time"
)

var errSlowRedis = errors.New("no answer from Redis within the task's timeout")

// inTime runs f, and gives up on it before the task's timeout, which asynq would
// count as a failure. An f that was given up on runs to its end, and late gets
// its result. A timeout that is further off than go-redis's own needs no guard.
func inTime[T any](ctx context.Context, f func() (T, error), late func(T)) (T, error) {
	deadline, ok := ctx.Deadline()
	if !ok || time.Until(deadline) > 5*time.Minute {
		return f()
	}
	type result struct {
		value T
		err   error
	}
	results, gaveUp := make(chan result), make(chan struct{})
	go func() {
		value, err := f()
		select {
		case results <- result{value, err}:
		case <-gaveUp:
			late(value)
		}
	}()
	select {
	case r := <-results:
		return r.value, r.err
	case <-time.After(time.Until(deadline) * 3 / 4):
		close(gaveUp)
		return *new(T), errSlowRedis
	}
}
