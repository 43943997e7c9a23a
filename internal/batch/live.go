package batch

import (
	"context"
	"sync"

	"github.com/sluice/sluice/internal/batch/input"
)

// runner is whoever makes a batch's live calls.
type runner interface {
	// prepare readies Redis, and says where tasks go and how many may be out.
	prepare(ctx context.Context, retried []input.Digest) (queue string, most int, err error)
	// recall takes back a task that an earlier run has left. It reports whether that is too late, since its call has begun.
	recall(ctx context.Context, sum input.Digest) (begun bool, err error)
	// collect passes the tasks that end to run.conclude, until the context ends.
	collect(ctx context.Context) error
	// finish is the route's. No row is being enqueued by then.
	finish(ctx context.Context, cause error) error
}

// live is the route on which each call is a task, paced by the API's limits.
type live struct {
	*run
	calls runner
}

func (l *live) prepare(ctx context.Context, retried []input.Digest) error {
	queue, most, err := l.calls.prepare(ctx, retried)
	l.queue, l.window = queue, newWindow(most, l.Input.HasTenants)
	if err != nil {
		return err
	}
	return l.Redis.Del(ctx, cancelledTenantsKey(l.state.Batch)).Err()
}

func (l *live) work(ctx context.Context) error {
	if err := l.takeUpJobs(ctx); err != nil {
		return err
	}
	var helpers sync.WaitGroup
	helpers.Go(func() { l.stop(l.feed(ctx, l.calls)) })
	helpers.Go(func() { l.watch(ctx) })
	err := l.calls.collect(ctx)
	l.stop(err)
	helpers.Wait()
	return err
}

func (l *live) finish(ctx context.Context, cause error) error { return l.calls.finish(ctx, cause) }
