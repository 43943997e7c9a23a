package throttle

import (
	"fmt"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/timers"
)

const maxSlots = 1_000_000

var concurrency = algorithm{
	compile: func(_ Limit, out *limit.Limit) *PolicyError {
		out.Kind, out.Unit, out.Param = limit.KindSlots, limit.UnitSlots, timers.SlotLease.Microseconds()
		return nil
	},
}

func resolveConcurrency(q Quota) (limit.Quota, *PolicyError) {
	switch {
	case q.Rate != Rate{} || q.Burst != 0:
		return limit.Quota{}, invalid("rate", "does not apply to a concurrency limit")
	case q.Concurrency < 1 || q.Concurrency > maxSlots:
		return limit.Quota{}, invalid("concurrency", fmt.Sprintf("must be between 1 and %d", maxSlots))
	}
	return limit.Quota{Burst: q.Concurrency}, nil
}
