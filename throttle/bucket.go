package throttle

import (
	"time"

	"github.com/sluice/sluice/internal/limit"
)

// TokenBucket refills steadily and admits at most burst + rate × t in any span t.
// A bucket of 100 at 100 a minute lets about 200 through in its first minute,
// so it is no substitute for a [SlidingWindow].
const TokenBucket Algorithm = "token-bucket"

var tokenBucket = algorithm{
	options: []string{"burst", "initial", "stepped", "warm_up"},
	compile: func(l Limit, out *limit.Limit) *PolicyError {
		out.Kind, out.Param = limit.KindBucket, -1
		if l.Initial != nil {
			out.Param = *l.Initial
		}
		switch {
		case l.WarmUp != 0 && (l.Stepped || l.Initial != nil):
			return invalid("warm_up", "cannot be combined with stepped or initial")
		case l.WarmUp != 0 && (l.WarmUp < time.Millisecond || l.WarmUp > Day):
			return invalid("warm_up", "must be between 1ms and 24h")
		case l.WarmUp != 0:
			out.Kind, out.Param = limit.KindWarmUp, l.WarmUp.Microseconds()
		case l.Stepped:
			out.Kind = limit.KindStepped
		}
		return nil
	},
}

// defaultBurst is one second's worth, because providers enforce 60 a minute as
// one a second. Other units get the period's amount, so that a large call fits.
func defaultBurst(l *limit.Limit, r Rate) int64 {
	if l.Unit != limit.UnitRequests || l.Kind == limit.KindStepped {
		return r.N
	}
	return min(max(r.N*1000/r.Period.Milliseconds(), 1), limit.MaxUnits)
}
