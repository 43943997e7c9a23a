package script

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

var quickScript = sync.OnceValue(func() *redis.Script { return redis.NewScript(readLua("lua/quick.lua")) })

// afterDecline is how many runs go straight to the main script once quick.lua has declined.
const afterDecline = 16

// Quick is a policy's only limit, a plain token bucket, as lua/quick.lua takes it.
type Quick struct {
	name, per string
	burst     int64
	header    values
	// bucketKey opens the key of each value's bucket.
	bucketKey string
	skips     atomic.Int64
}

// NewQuick returns nil for a bucket too large for that script's arithmetic.
func NewQuick(policy, name, per string, amount int64, period time.Duration, burst int64) *Quick {
	micros := period.Microseconds()
	if burst > 1<<51/micros {
		return nil
	}
	return &Quick{
		name: name, per: per, burst: burst, bucketKey: LimitsPrefix(policy) + name + ":bucket:",
		header: values{name + ":bucket", name + ":floor", fmt.Sprintf(" %d %d", amount, micros), amount, micros, burst},
	}
}

// runQuick answers the calls with lua/quick.lua, where that gives the main script's answer.
func (r *Runner) runQuick(ctx context.Context, calls []*Call) (answered bool, err error) {
	q := r.options.Quick
	if q == nil || len(calls) == 0 || q.skips.Add(-1) >= 0 {
		return false, nil
	}
	args := append(make(values, 0, len(q.header)+3*len(calls)), q.header...)
	for _, c := range calls {
		a, key := c.allow, ""
		if a == nil || a.asked.Wanted == 0 || a.units < 1 || a.units > q.burst {
			return false, nil
		}
		if q.per != "" {
			_, rest, _ := strings.Cut(a.asked.Keys, "&"+q.per+"=")
			value, _, _ := strings.Cut(rest, "&")
			key = q.bucketKey + value
		}
		args = append(args, key, a.units, a.asked.Wanted)
	}
	answers, err := quickScript().Run(ctx, r.rdb, r.keys, args...).Int64Slice()
	if err != nil || len(answers) == 0 {
		q.skips.Store(afterDecline)
		return false, err
	}
	for _, c := range calls {
		granted, wait, remaining, untilFull := answers[0], answers[1], answers[2], answers[3]
		// Allow changes the verdict for those that were admitted.
		c.allow.answered = allowReply{Granted: granted, Probe: Probe{
			Verdict: Denied, Wait: time.Duration(wait) * time.Microsecond, Remaining: remaining,
			ResetAfter: time.Duration(untilFull) * time.Microsecond, Capacity: q.burst, Limit: q.name,
		}}
		answers = answers[4:]
	}
	return true, nil
}
