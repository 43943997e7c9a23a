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

// Save reads a policy's levels and cooldowns, and the records of its calls in flight, all as of one moment.
// Of the keys saved last time, it keeps other policies', and gives the same value for one that is unchanged.
func Save(ctx context.Context, rdb redis.UniversalClient, policy string, last []Key) ([]Key, error) {
	var keys []Key
	expiries := map[string]time.Time{}
	for _, key := range last {
		if strings.Contains(key.Name, "{"+policy+"}") {
			expiries[key.Name] = key.Expires
		} else if time.Now().Before(key.Expires) {
			keys = append(keys, key)
		}
	}
	names, readings, err := readAll(ctx, rdb, policy)
	if err != nil {
		return nil, err
	}
	for i, name := range names {
		key, expires := readings[i].key(name)
		if known := expiries[name]; key.Expires.Sub(known).Abs() <= tick {
			key.Expires = known
		}
		if expires {
			keys = append(keys, key)
		}
	}
	return keys, ctx.Err()
}

// maxReads bounds how often the keys are read for one save, where new ones keep coming.
const maxReads = 4

// readAll reads a policy's keys in one transaction, which also lists them. If that shows a key that was not read, it reads again.
func readAll(ctx context.Context, rdb redis.UniversalClient, policy string) (names []string, readings []reading, err error) {
	const everyKey = "sluice:*"
	listed := rdb.Keys(ctx, everyKey)
	for range maxReads {
		names = namesToSave(listed.Val(), policy)
		readings = make([]reading, len(names))
		pipe := rdb.TxPipeline()
		for i, name := range names {
			readings[i] = startReading(ctx, pipe, name)
		}
		listed = pipe.Keys(ctx, everyKey)
		_, _ = pipe.Exec(ctx) // a key answers only the command for its own type
		if slices.Equal(names, namesToSave(listed.Val(), policy)) {
			break
		}
	}
	return names, readings, listed.Err()
}

// namesToSave leaves out the line, the ledger, the slots, the jobs and the marks of scripts already run.
func namesToSave(all []string, policy string) (names []string) {
	limits, line, records := script.LimitsPrefix(policy), script.LinePrefix(policy), script.RecordsPrefix(policy)
	wanted := []string{limits, line + "unsettled:", line + "reserved:", records + "calls", records + "leases", records + "means"}
	for _, name := range all {
		isWanted := slices.ContainsFunc(wanted, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
		if isWanted && !strings.HasPrefix(name, limits+"once:") && !strings.Contains(name, ":"+limit.KindSlots) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// reading is one key, read as each type that it may have.
type reading struct {
	ttl    *redis.DurationCmd
	text   *redis.StringCmd
	hash   *redis.MapStringStringCmd
	sorted *redis.ZSliceCmd
}

func startReading(ctx context.Context, pipe redis.Pipeliner, name string) reading {
	return reading{pipe.PTTL(ctx, name), pipe.Get(ctx, name), pipe.HGetAll(ctx, name), pipe.ZRangeWithScores(ctx, name, 0, -1)}
}

// key returns what was read. expires is false for a key that is gone, or is kept for good.
func (r reading) key(name string) (key Key, expires bool) {
	key = Key{Name: name, Expires: time.Now().Add(r.ttl.Val()), Text: r.text.Val(), Hash: r.hash.Val(), Sorted: map[string]float64{}}
	for _, z := range r.sorted.Val() {
		key.Sorted[z.Member.(string)] = z.Score
	}
	return key, r.ttl.Val() > 0
}

// Restore writes back the saved keys that have not expired. The calls that were in flight have ended with their process, so their leases have run out.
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
			if strings.HasSuffix(key.Name, "}:leases") {
				score = 0
			}
			pipe.ZAdd(ctx, key.Name, redis.Z{Member: member, Score: score})
		}
		pipe.PExpire(ctx, key.Name, ttl)
	}
	_, err := pipe.Exec(ctx)
	return err
}
