package worker

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/sched"
)

var errSlowRedis = errors.New("no answer from Redis within the task's timeout")

// hasEnded reports whether a task's attempt has timed out or been cancelled. asynq has then counted
// the attempt already, so a place in line would have the task blamed for it a second time.
func hasEnded(ctx context.Context) bool {
	deadline, timed := ctx.Deadline()
	return ctx.Err() != nil || timed && !time.Now().Before(deadline)
}

// beforeTimeout runs f, and gives up on it before the task's timeout, which asynq would
// count as a failure. An f that was given up on runs to its end, and late gets
// its result. A timeout that is further off than go-redis's own needs no guard.
func beforeTimeout[T any](ctx context.Context, s sched.Scheduler, f func() (T, error), late func(T)) (T, error) {
	deadline, ok := ctx.Deadline()
	if !ok || time.Until(deadline) > 5*time.Minute {
		return f()
	}
	await := func(done <-chan struct{}) { s.AwaitWithin(context.Background(), done, time.Until(deadline)*3/4) }
	value, inTime, err := sched.Detach(s, f, await, late)
	if !inTime {
		return value, errSlowRedis
	}
	return value, err
}
