package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// store runs the script, in Redis or in this process.
type store interface {
	run(ctx context.Context, stateKey string, args []string) (reply, error)
	// epoch reads the state hash's epoch, which is cheaper than a script.
	epoch(ctx context.Context, stateKey string) (string, error)
}

// reply is a list of integers and strings, as go-redis delivers a script's result.
type reply []any

func (r reply) int(i int) int64 {
	n, _ := r[i].(int64)
	return n
}

func (r reply) duration(i int) time.Duration { return time.Duration(r.int(i)) * time.Microsecond }

func (r reply) text(i int) string {
	s, _ := r[i].(string)
	return s
}

var redisScript = sync.OnceValue(func() *redis.Script { return redis.NewScript(source()) })

type redisStore struct{ rdb redis.UniversalClient }

func (s redisStore) run(ctx context.Context, stateKey string, args []string) (reply, error) {
	values := make([]any, len(args))
	for i := range args {
		values[i] = &args[i] // go-redis writes a *string as it is, and a pointer needs no allocation
	}
	return redisScript().Run(ctx, s.rdb, []string{stateKey}, values...).Slice()
}

func (s redisStore) epoch(ctx context.Context, stateKey string) (string, error) {
	epoch, err := s.rdb.HGet(ctx, stateKey, "epoch").Result()
	if errors.Is(err, redis.Nil) {
		return "", nil
	}
	return epoch, err
}
