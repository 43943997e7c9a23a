package throttle

import (
	"cmp"
	"fmt"

	"github.com/sluice/sluice/internal/engine"
)

// LeakyBucket spaces calls evenly, with no burst, and bounds how many may wait.
const LeakyBucket Algorithm = "leaky-bucket"

var leakyBucket = algorithm{
	options: []string{"queue"},
	compile: func(l Limit, out *engine.Limit) *PolicyError {
		if l.Queue < 0 || l.Queue > engine.MostUnits {
			return invalid("queue", fmt.Sprintf("must be between 1 and %d", int64(engine.MostUnits)))
		}
		queue := int64(10_000)
		if out.Unit != engine.UnitRequests {
			queue = min(100*l.Rate.N, engine.MostUnits)
		}
		out.Kind, out.Param = engine.KindLeaky, cmp.Or(l.Queue, queue)
		return nil
	},
}
