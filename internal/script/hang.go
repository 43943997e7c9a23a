package script

import (
	"context"
	"errors"
	"time"
)

// hungAfter is how long Redis may answer nothing before a caller whose time is up takes it to be down.
const hungAfter = time.Second

var errHung = errors.New("it has not answered for a second")

// UntilHung returns a context that also ends if Redis hangs past a deadline, and then has ErrUnavailable in its cause.
// A Redis that is only busy does not end it. Nothing but Redis may keep the context's user past that deadline.
func (r *Runner) UntilHung(ctx context.Context, deadline time.Time) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	var look func()
	look = func() {
		silence := time.Since(time.Unix(0, r.answeredAt.Load()))
		switch {
		case ctx.Err() != nil:
		case silence < hungAfter:
			r.sched.AfterFunc(hungAfter-silence, look)
		default:
			cancel(r.noteHealth(errHung))
		}
	}
	timer := r.sched.AfterFunc(time.Until(deadline)+hungAfter, look)
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}
