package batch

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/script"
)

// This file lets an operator's cancel reach a run that is still sending rows.

// markLasts is how long a run has to notice a cancel.
const markLasts = time.Hour

var (
	errCancelled = errors.New("the batch was cancelled")
	cancelledRow = httptask.Failed("cancelled", "an operator cancelled the work of this row's tenant")
)

func cancelledKey(batch string) string { return script.KeyPrefix + "cancelled:" + batch }

func cancelledTenantsKey(batch string) string {
	return script.KeyPrefix3 + "cancelled-tenants:" + batch
}

// MarkCancelled has a run that is feeding the batch stop.
func MarkCancelled(ctx context.Context, rdb redis.UniversalClient, batch string) error {
	return rdb.Set(ctx, cancelledKey(batch), "1", markLasts).Err()
}

// MarkTenantCancelled has a run that is feeding the batch fail a tenant's remaining rows, and go on with the others.
func MarkTenantCancelled(ctx context.Context, rdb redis.UniversalClient, batch, tenant string) error {
	key := cancelledTenantsKey(batch)
	return errors.Join(rdb.SAdd(ctx, key, tenant).Err(), rdb.Expire(ctx, key, markLasts).Err())
}

func (r *run) isCancelled(row *row) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return row != nil && r.cancelledTenants[row.Payload.Tenant]
}

// followCancels learns which tenants are cancelled, and cancels those of some tasks that are theirs, since the
// run may have sent them after the operator looked. It returns the tasks of those tenants that are gone.
func (r *run) followCancels(ctx context.Context, tasks []broker.Ref) (gone []broker.Ref, err error) {
	tenants, err := r.Redis.SMembers(ctx, cancelledTenantsKey(r.state.Batch)).Result()
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	for _, tenant := range tenants {
		r.cancelledTenants[tenant] = true
	}
	r.mu.Unlock()
	for _, task := range tasks {
		if !r.isCancelled(r.window.find(task.ID)) {
			continue
		}
		outcome, err := broker.CancelEvenRunning(ctx, r.Redis, task)
		if err != nil {
			return nil, err
		}
		if slices.Contains([]broker.Cancellation{broker.Deleted, broker.NoTask}, outcome) {
			gone = append(gone, task)
		}
	}
	if len(gone) == 0 {
		return nil, nil
	}
	return gone, line.Of(r.Limiter).Leave(ctx, gone...)
}
