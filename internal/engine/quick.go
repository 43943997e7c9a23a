package engine

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

var quickScript = sync.OnceValue(func() *redis.Script { return redis.NewScript(readLua("lua/quick.lua")) })

// afterDecline is how many runs go straight to the main script once quick.lua has declined.
const afterDecline = 16

// quick runs lua/quick.lua for a policy that suits it.
type quick struct {
	limit  *Limit
	header []any
	// bucketKey opens the key of each value's bucket.
	bucketKey string
	skips     atomic.Int64
}

// newQuick returns nil for a policy that does not suit it.
func newQuick(spec *Spec) *quick {
	if len(spec.Limits) != 1 {
		return nil
	}
	l := &spec.Limits[0]
	if l.Kind != KindBucket || l.Param >= 0 || l.Per == PerWorker || len(l.Values) > 0 || l.Burst > 1<<51/l.Period.Microseconds() {
		return nil
	}
	header := []any{l.Name + ":bucket", l.Name + ":floor", " " + words(itoa(l.Amount), micros(l.Period)), l.Amount, l.Period.Microseconds(), l.Burst}
	return &quick{limit: l, header: header, bucketKey: PolicyPrefix(spec.Name) + l.Name + ":bucket:"}
}

// runQuick answers as the main script would, or with nil if that must.
func (l *Limiter) runQuick(ctx context.Context, groups [][]*op) (reply, error) {
	q := l.quick
	if q == nil || len(groups) == 0 || q.skips.Add(-1) >= 0 {
		return nil, nil
	}
	args := append(make([]any, 0, len(q.header)+3*len(groups)), q.header...)
	for _, group := range groups {
		o, key := group[0], ""
		if !o.allowsOne() || o.units < 1 || o.units > q.limit.Burst {
			return nil, nil
		}
		if q.limit.Per != "" {
			_, rest, _ := strings.Cut(o.keys, "&"+q.limit.Per+"=")
			value, _, _ := strings.Cut(rest, "&")
			key = q.bucketKey + value
		}
		args = append(args, key, o.units, len(group))
	}
	answers, err := quickScript().Run(ctx, l.rdb, []string{l.stateKey}, args...).Slice()
	if err != nil || len(answers) == 0 {
		q.skips.Store(afterDecline)
		return nil, err
	}
	values := make(reply, 0, 8*len(groups))
	for ; len(answers) > 0; answers = answers[4:] {
		// Allow changes the verdict for those that were admitted.
		values = append(values, int64(7), int64(Denied), answers[1], answers[2], answers[3], q.limit.Burst, q.limit.Name, answers[0])
	}
	return values, nil
}
