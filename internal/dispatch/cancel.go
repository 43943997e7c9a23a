package dispatch

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/registry"
)

// Cancel is broker.Cancel for one who does not know the task's policy. It frees the place of a task that it deletes.
func Cancel(ctx context.Context, rdb redis.UniversalClient, task broker.Ref) (broker.Cancellation, error) {
	outcome, err := broker.Cancel(ctx, rdb, task)
	if outcome != broker.Deleted {
		return outcome, err
	}
	// A place that stays is dropped at its turn.
	specs, _ := registry.Published(ctx, rdb)
	for _, spec := range specs {
		_ = line.New(rdb, spec).Leave(ctx, task)
	}
	return outcome, nil
}
