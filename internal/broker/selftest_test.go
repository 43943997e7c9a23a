package broker

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testredis"
)

// fork is an asynq that passes two keys of some scripts in the other order, and reads them so.
type fork struct {
	*Conn
	changed func(keys []string) bool
}

func (f fork) MakeRedisClient() any { return f }

func (f fork) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	if f.changed(keys) {
		return redis.NewCmdResult(nil, redis.ErrNoScript)
	}
	return f.Conn.EvalSha(ctx, sha, keys, args...)
}

func (f fork) Eval(ctx context.Context, source string, keys []string, args ...any) *redis.Cmd {
	if f.changed(keys) {
		keys = slices.Clone(keys)
		keys[1], keys[2] = keys[2], keys[1]
		source = strings.NewReplacer("KEYS[2]", "KEYS[3]", "KEYS[3]", "KEYS[2]").Replace(source)
	}
	return f.Conn.Eval(ctx, source, keys, args...)
}

func TestSelfTestRefusesAnAsynqThatHasChanged(t *testing.T) {
	for key, want := range map[string]string{"none": "", "archived": "cannot be deferred", "paused": "dequeues", "completed": "cannot end"} {
		t.Run(key, func(t *testing.T) {
			t.Parallel()
			rdb := testredis.AnyClient(t)
			err := runSelfTest(rdb, func(c *Conn) asynq.RedisConnOpt {
				return fork{c, func(keys []string) bool { return len(keys) > 3 && slices.Contains(keys, queueKey(scratchQueue, key)) }}
			})
			if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
				t.Fatalf("got %v, want %q", err, want)
			}
			if left := rdb.Keys(t.Context(), queueKey(scratchQueue, "t:*")).Val(); len(left) > 0 {
				t.Errorf("it left %v", left)
			}
		})
	}
}
