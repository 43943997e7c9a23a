package throttle

import (
	"fmt"

	"github.com/sluice/sluice/internal/engine"
)

const mostSlots = 1_000_000

var concurrency = algorithm{
	compile: func(_ Limit, out *engine.Limit) *PolicyError {
		out.Kind, out.Unit, out.Param = engine.KindSlots, engine.UnitSlots, engine.LeaseTime.Microseconds()
		return nil
	},
}

func resolveConcurrency(q Quota) (engine.Quota, *PolicyError) {
	switch {
	case q.Rate != Rate{} || q.Burst != 0:
		return engine.Quota{}, invalid("rate", "does not apply to a concurrency limit")
	case q.Concurrency < 1 || q.Concurrency > mostSlots:
		return engine.Quota{}, invalid("concurrency", fmt.Sprintf("must be between 1 and %d", mostSlots))
	}
	return engine.Quota{Burst: q.Concurrency}, nil
}
