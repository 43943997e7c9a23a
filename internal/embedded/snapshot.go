package embedded

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/script"
)

// Key is one saved key. One of Text, Hash and Sorted is set.
type Key struct {
	Name    string             `json:"name"`
	Expires time.Time          `json:"expires"`
	Text    string             `json:"text,omitempty"`
	Hash    map[string]string  `json:"hash,omitempty"`
	Sorted  map[string]float64 `json:"sorted,omitempty"`
}

// Save reads a policy's levels and cooldowns. Those are its keys that expire,
// less the leases and the marks of scripts already run. Of the keys saved last
// time, it keeps other policies', and gives the same value for one that is unchanged.
func Save(ctx context.Context, rdb redis.UniversalClient, policy string, last []Key) ([]Key, error) {
	prefix := script.LimitsPrefix(policy)
	names, err := rdb.Keys(ctx, prefix+"*").Result()
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	var keys []Key
	expiries := map[string]time.Time{}
	for _, key := range last {
		if strings.HasPrefix(key.Name, prefix) {
			expiries[key.Name] = key.Expires
		} else if time.Now().Before(key.Expires) {
			keys = append(keys, key)
		}
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		return strings.HasPrefix(name, prefix+"once:") || strings.Contains(name, ":"+limit.KindSlots)
	})
	pipe := rdb.Pipeline()
	ttls, texts := make([]*redis.DurationCmd, len(names)), make([]*redis.StringCmd, len(names))
	for i, name := range names {
		ttls[i], texts[i] = pipe.PTTL(ctx, name), pipe.Get(ctx, name)
	}
	_, _ = pipe.Exec(ctx) // GET fails for the few keys of other types
	for i, name := range names {
		ttl := ttls[i].Val()
		if ttl <= 0 {
			continue
		}
		key := Key{Name: name, Expires: time.Now().Add(ttl)}
		if known := expiries[name]; key.Expires.Sub(known).Abs() <= tick {
			key.Expires = known
		}
		kind := "string"
		key.Text = texts[i].Val()
		if key.Text == "" {
			kind = rdb.Type(ctx, name).Val()
		}
		switch kind {
		case "hash":
			key.Hash = rdb.HGetAll(ctx, name).Val()
		case "zset":
			key.Sorted = map[string]float64{}
			for _, z := range rdb.ZRangeWithScores(ctx, name, 0, -1).Val() {
				key.Sorted[z.Member.(string)] = z.Score
			}
		}
		keys = append(keys, key)
	}
	return keys, ctx.Err()
}

// Restore writes back the saved keys that have not expired.
func Restore(ctx context.Context, rdb redis.UniversalClient, keys []Key) error {
	pipe := rdb.Pipeline()
	for _, key := range keys {
		ttl := time.Until(key.Expires)
		if ttl < time.Millisecond {
			continue
		}
		if key.Text != "" {
			pipe.Set(ctx, key.Name, key.Text, 0)
		}
		if len(key.Hash) > 0 {
			pipe.HSet(ctx, key.Name, key.Hash)
		}
		for member, score := range key.Sorted {
			pipe.ZAdd(ctx, key.Name, redis.Z{Member: member, Score: score})
		}
		pipe.PExpire(ctx, key.Name, ttl)
	}
	_, err := pipe.Exec(ctx)
	return err
}
