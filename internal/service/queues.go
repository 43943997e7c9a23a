package service

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/script"
)

// When a reload gives an API another queue, tasks may be left in the one before. The worker goes on serving
// that queue, and notes the move in Redis for the workers that start later, and for the other gateways.

// moves has, by API, the queues that reloads have moved the API from or to.
type moves map[string][]string

// movesKey names a sorted set of an API's such queues, by when each was noted.
func movesKey(api string) string { return script.RecordsPrefix(api) + "queues" }

// movedFor is how long a queue with no task to run stays noted. A gateway keeps results for a day.
const movedFor = 25 * time.Hour

func (m moves) add(api string, queues ...string) {
	m[api] = slices.Compact(slices.Sorted(slices.Values(slices.Concat(m[api], queues))))
}

// after returns the moves that there are once one config has followed another.
func (m moves) after(old, next *config.Config) moves {
	all := maps.Clone(m)
	for _, api := range next.APIs {
		if before, err := old.API(api.Policy.Name); err == nil && before.Queue != api.Queue {
			all.add(api.Policy.Name, before.Queue, api.Queue)
		}
	}
	return all
}

// queuesToServe returns a config's queues, and those that its APIs have been moved from.
func (m moves) queuesToServe(c *config.Config) map[string]int {
	queues := maps.Clone(c.Queues)
	for _, api := range c.APIs {
		for _, queue := range m[api.Policy.Name] {
			queues[queue] = max(queues[queue], 1)
		}
	}
	return queues
}

// share notes the moves in Redis, unless they are there.
func (m moves) share(ctx context.Context, rdb redis.UniversalClient) error {
	trip := rdb.Pipeline()
	for api, queues := range m {
		for _, queue := range queues {
			trip.ZAddNX(ctx, movesKey(api), redis.Z{Member: queue, Score: float64(time.Now().Unix())})
		}
	}
	_, err := trip.Exec(ctx)
	return err
}

// recallMoves reads the moves of a config's APIs, and forgets the old ones that have left no task to run.
func recallMoves(ctx context.Context, rdb redis.UniversalClient, c *config.Config) (moves, error) {
	all := moves{}
	for _, api := range c.APIs {
		name := api.Policy.Name
		noted, err := rdb.ZRangeWithScores(ctx, movesKey(name), 0, -1).Result()
		if err != nil {
			return all, err
		}
		for _, entry := range noted {
			queue, _ := entry.Member.(string)
			busy, err := broker.HasWork(ctx, rdb, queue)
			if busy || err != nil || time.Since(time.Unix(int64(entry.Score), 0)) < movedFor {
				all.add(name, queue)
			} else if err := rdb.ZRem(ctx, movesKey(name), queue).Err(); err != nil {
				return all, err
			}
		}
	}
	return all, nil
}

// OtherQueues lists the queues, besides its own, in which an API may have tasks because a reload has moved it.
func (s *Service) OtherQueues(ctx context.Context, api, own string) ([]string, error) {
	noted, err := s.rdb.ZRange(ctx, movesKey(api), 0, -1).Result()
	all := moves{api: noted}
	all.add(api, s.Current().moves[api]...)
	return slices.DeleteFunc(all[api], func(queue string) bool { return queue == own }), err
}
