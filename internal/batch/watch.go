package batch

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/status"
)

// heldFor is how long a run that has had answers waits for the API to take calls again.
const heldFor = 25 * time.Second

// watch shows the progress, and stops the run if the API's key or credit is gone.
func (r *run) watch(ctx context.Context) {
	limiter := line.Of(r.Limiter)
	first := r.counts()
	shown := newProgress(r.Progress, r.Terminal, first)
	defer shown.end()
	atStart, _ := limiter.Status(ctx, limit.Request{}) // without it, any refusal counts as new
	open := time.Now()
	for limit.Sleep(ctx, 250*time.Millisecond) == nil {
		now := r.counts()
		limits, err := limiter.Status(ctx, limit.Request{})
		if err != nil {
			shown.show(now, "Redis")
			continue
		}
		gate := limits.Gates[0]
		if !gate.Held {
			open = time.Now()
		} else if limits.Refused > atStart.Refused && (now.Succeeded == first.Succeeded || time.Since(open) > heldFor) {
			r.stop(fmt.Errorf("stopped early: %s", gate.Reason))
		}
		if shown.due() {
			shown.show(now, r.waitingOn(ctx, limits))
		}
	}
}

func (r *run) counts() Summary {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.summary
}

func (r *run) waitingOn(ctx context.Context, limits limit.Status) string {
	if reason := status.Stoppage(limits); reason != "" {
		return reason
	}
	if r.Local == nil && status.Unserved(r.Redis, r.queue) {
		return "a worker for the queue " + status.Printable(r.queue)
	}
	if line, err := line.Of(r.Limiter).Survey(ctx); err == nil && line.Binding != "" {
		return status.Cause(line.Binding)
	}
	return "replies"
}
