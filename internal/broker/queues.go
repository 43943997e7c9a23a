package broker

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

// queuesKey is asynq's list of queues. A producer adds its queue only once, so a
// Redis that has restarted empty can hold tasks of queues that are not in it.
const queuesKey = "asynq:queues"

const (
	// ArchiveSize is how many failed tasks asynq keeps in a queue. It deletes the oldest of any more.
	ArchiveSize = 10_000
	// ArchiveNearlyFull is the number of failed tasks from which a worker warns.
	ArchiveNearlyFull = ArchiveSize * 9 / 10
)

// Relist puts a queue back in asynq's list, if it has tasks.
func Relist(ctx context.Context, rdb redis.UniversalClient, queue string) error {
	n, err := rdb.Exists(ctx, queueKeys(queue, "pending", "active", "scheduled", "retry", "archived", "completed")...).Result()
	if n == 0 {
		return err
	}
	return rdb.SAdd(ctx, queuesKey, queue).Err()
}

// HasWork reports whether a queue has a task that has not ended.
func HasWork(ctx context.Context, rdb redis.UniversalClient, queue string) (bool, error) {
	n, err := rdb.Exists(ctx, queueKeys(queue, "pending", "active", "scheduled", "retry")...).Result()
	return n > 0, err
}

// Queues lists the queues by name. Workers put their own back in the list within a minute; the default one is put back here.
func Queues(ctx context.Context, rdb redis.UniversalClient) ([]string, error) {
	names, err := rdb.SMembers(ctx, queuesKey).Result()
	if err == nil && !slices.Contains(names, "default") && Relist(ctx, rdb, "default") == nil {
		names, err = rdb.SMembers(ctx, queuesKey).Result()
	}
	slices.Sort(names)
	return names, err
}

// inspect makes a call of asynq's inspector, which denies a queue that is not in the list.
func inspect(ctx context.Context, rdb redis.UniversalClient, queue string, call func(*asynq.Inspector) error) error {
	inspector := asynq.NewInspectorFromRedisClient(rdb)
	if err := call(inspector); !errors.Is(err, asynq.ErrQueueNotFound) {
		return err
	}
	if err := Relist(ctx, rdb, queue); err != nil {
		return err
	}
	return call(inspector)
}

// Info reads a task.
func Info(ctx context.Context, rdb redis.UniversalClient, t Ref) (info *asynq.TaskInfo, err error) {
	err = inspect(ctx, rdb, t.Queue, func(i *asynq.Inspector) error {
		info, err = i.GetTaskInfo(t.Queue, t.ID)
		return err
	})
	return info, err
}

// Archived counts a queue's failed tasks.
func Archived(ctx context.Context, rdb redis.UniversalClient, queue string) (int64, error) {
	return rdb.ZCard(ctx, queueKey(queue, "archived")).Result()
}

// Newcomer is a pending task.
type Newcomer struct {
	Ref   Ref
	Type  string
	Since time.Time
}

// Oldest reads up to n of a queue's pending tasks, the oldest first.
func Oldest(ctx context.Context, rdb redis.UniversalClient, queue string, n int64) ([]Newcomer, error) {
	ids, err := rdb.LRange(ctx, PendingKey(queue), -n, -1).Result()
	if len(ids) == 0 {
		return nil, err
	}
	var refs []Ref
	for _, id := range slices.Backward(ids) {
		refs = append(refs, Ref{Queue: queue, ID: id})
	}
	types, err := Types(ctx, rdb, refs)
	if err != nil {
		return nil, err
	}
	times, err := readField(ctx, rdb, refs, "pending_since")
	var all []Newcomer
	for i, text := range times {
		if nanos, err := strconv.ParseInt(text, 10, 64); err == nil { // else it has just been taken
			all = append(all, Newcomer{refs[i], types[i], time.Unix(0, nanos)})
		}
	}
	return all, err
}
