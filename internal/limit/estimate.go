package limit

import (
	"math"
	"time"
)

// QuotaOf returns the configured numbers for one value of the limit's key.
func (l *Limit) QuotaOf(value string) Quota {
	if q, own := l.Values[value]; own {
		return q
	}
	parts := PartsOf(l.Per, value)
	for n := len(parts) - 1; n > 0; n-- {
		if q, own := l.Values[joinParts(parts[:n])]; own {
			return q
		}
	}
	return l.Quota
}

// IsTooSmallFor reports whether a request can never fit the limit's configured numbers.
func (l *Limit) IsTooSmallFor(r Request) bool {
	return l.Kind != KindLeaky && l.Applies(r) && CostOf(r.Cost, l.Unit) > l.QuotaOf(r.Value(l.Per)).Burst
}

// PerSecond is a quota's rate, or 0 for a concurrency.
func PerSecond(q Quota) float64 {
	if q.Period == 0 {
		return 0
	}
	return float64(q.Amount) / q.Period.Seconds()
}

// TimeFor is about how long a full limit takes to admit a total. It is 0 for a
// concurrency, where that depends on the API.
func (l *Limit) TimeFor(value string, total float64) time.Duration {
	q := l.QuotaOf(value)
	if l.Kind == KindSlots || total <= float64(q.Burst) {
		return 0
	}
	periods := (total - float64(q.Burst)) / float64(q.Amount)
	if l.Kind == KindSliding || l.Kind == KindFixed || l.Kind == KindStepped {
		periods = math.Ceil(periods)
	}
	return time.Duration(min(periods*float64(q.Period), float64(Forever)))
}
