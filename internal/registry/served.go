package registry

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/script"
)

// servedFor is how long a worker's word holds. It gives it every minute.
const servedFor = 3 * time.Minute

// anyType stands for a server whose own mux decides. No task has an empty type.
const anyType = ""

// typesKey names a sorted set of the types that a queue's workers serve, by when that was last said.
func typesKey(queue string) string { return script.KeyPrefix2 + "queue:{" + queue + "}:types" }

// Serve says that a worker serves some types in a queue, or with nil any.
func Serve(ctx context.Context, rdb redis.UniversalClient, queue string, types []string) error {
	now, err := rdb.Time(ctx).Result()
	if err != nil {
		return err
	} else if types == nil {
		types = []string{anyType}
	}
	_, err = rdb.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.ZRemRangeByScore(ctx, typesKey(queue), "-inf", strconv.FormatInt(now.Add(-servedFor).Unix(), 10))
		for _, name := range types {
			pipe.ZAdd(ctx, typesKey(queue), redis.Z{Member: name, Score: float64(now.Unix())})
		}
		pipe.Expire(ctx, typesKey(queue), servedFor)
		return nil
	})
	return err
}

// Served is the types that a queue's workers have lately said that they serve.
type Served []string

// ServedIn reads those of a queue.
func ServedIn(ctx context.Context, rdb redis.UniversalClient, queue string) (Served, error) {
	return rdb.ZRange(ctx, typesKey(queue), 0, -1).Result()
}

// Has reports whether some worker would take a task of a type.
func (s Served) Has(taskType string) bool {
	return slices.Contains(s, taskType) || slices.Contains(s, anyType)
}
