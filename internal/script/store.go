package script

import (
	"context"
	"sync"

	"github.com/redis/go-redis/v9"
)

// store runs the script, in Redis or in this process.
type store interface {
	run(ctx context.Context, keys, args []string) (values, error)
	// epoch reads the state hash's epoch, which is cheaper than a script.
	epoch(ctx context.Context, stateKey string) (Epochs, error)
}

var redisScript = sync.OnceValue(func() *redis.Script { return redis.NewScript(source()) })

type redisStore struct{ rdb redis.UniversalClient }

func (s redisStore) run(ctx context.Context, keys, args []string) (values, error) {
	pointers := make(values, len(args))
	for i := range args {
		pointers[i] = &args[i] // go-redis writes a *string as it is, and a pointer needs no allocation
	}
	return redisScript().Run(ctx, s.rdb, keys, pointers...).Slice()
}

func (s redisStore) epoch(ctx context.Context, stateKey string) (Epochs, error) {
	var fields struct {
		Epoch      int64 `redis:"epoch"`
		KeyedEpoch int64 `redis:"keyed_epoch"`
	}
	err := s.rdb.HMGet(ctx, stateKey, "epoch", "keyed_epoch").Scan(&fields)
	return Epochs(fields), err
}
