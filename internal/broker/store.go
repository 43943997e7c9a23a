package broker

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// Store bounds what each owner of tasks keeps in Redis. It is safe for concurrent use.
type Store struct {
	rdb redis.UniversalClient

	mu sync.Mutex
	// free is what Redis had left of its maxmemory when it was last asked, or unbounded.
	free    int64
	askedAt time.Time
}

const unbounded = -1

// NewStore returns a store. It does not contact Redis.
func NewStore(rdb redis.UniversalClient) *Store { return &Store{rdb: rdb, free: unbounded} }

// ownPrefix opens the keys of format version 3 that Sluice keeps beside a queue.
func ownPrefix(queue string) string { return "sluice:v3:queue:{" + queue + "}:" }

// Count counts a task that is about to be enqueued, if its owner has room for it. Otherwise bound is the most
// that the owner may keep: the most that was given, or less in a Redis that is short of memory.
func (s *Store) Count(ctx context.Context, owner string, t Ref, bytes int, most int64) (fits bool, bound int64, err error) {
	prefix := ownPrefix(t.Queue)
	keys := []string{prefix + "sizes:" + owner, prefix + "measured:" + owner, queueKey(t.Queue, "archived")}
	bound, err = storeScript.Run(ctx, s.rdb, keys, queueKey(t.Queue, "t:"), t.ID, bytes, most, s.freeBytes(ctx)).Int64()
	return bound == 0, bound, err
}

// freeBytes asks Redis at most once a second. A Redis that will not say is taken to have no bound.
func (s *Store) freeBytes(ctx context.Context) int64 {
	s.mu.Lock()
	free, isStale := s.free, time.Since(s.askedAt) > time.Second
	if isStale {
		s.askedAt = time.Now()
	}
	s.mu.Unlock()
	if !isStale {
		return free
	}
	info := redis.NewInfoCmd(ctx, "info", "memory")
	_ = s.rdb.Process(ctx, info) // with no answer, both numbers are 0
	most, _ := strconv.ParseInt(info.Item("Memory", "maxmemory"), 10, 64)
	used, _ := strconv.ParseInt(info.Item("Memory", "used_memory"), 10, 64)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.free = unbounded
	if most > 0 {
		s.free = max(most-used, 0)
	}
	return s.free
}
