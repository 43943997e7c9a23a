package line

import (
	"context"
	"errors"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/script"
)

// A gateway's request must be answered in time even while Redis hangs. Its context then ends; see script.Runner.UntilHung.

// hangOf returns the error with which a context has ended because Redis hangs, or nil.
func hangOf(ctx context.Context) error {
	if cause := context.Cause(ctx); errors.Is(cause, script.ErrUnavailable) {
		return cause
	}
	return nil
}

// unlessEnded runs a step that needs Redis, and reports whether the step has finished.
// A gateway's request waits for it only until the request's context ends.
func (w *wait) unlessEnded(ctx context.Context, step func()) bool {
	if w.Gateway == nil {
		step()
		return true
	}
	done := make(chan struct{})
	w.line.Scheduler().Go(func() {
		defer close(done)
		step()
	})
	return w.line.Scheduler().Await(ctx, done)
}

// awaitBooking is the permit's AwaitOrKeep.
func (w *wait) awaitBooking(ctx context.Context, permit *feedback.Call) error {
	if permit.Grant().Wait == 0 {
		return permit.AwaitOrKeep(ctx)
	}
	var err error
	if w.unlessEnded(ctx, func() { err = permit.AwaitOrKeep(ctx) }) {
		return err
	}
	w.unlessEnded(ctx, func() { _ = permit.Cancel(ctx) }) // what is not given back is only lost quota
	if hangOf(ctx) != nil {
		return limit.ErrLapsed
	}
	return ctx.Err()
}
