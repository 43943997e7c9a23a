package throttle

import (
	"cmp"
	"fmt"

	"github.com/sluice/sluice/internal/limit"
)

// LeakyBucket spaces calls evenly, with no burst, and bounds how many may wait.
const LeakyBucket Algorithm = "leaky-bucket"

var leakyBucket = algorithm{
	options: []string{"queue"},
	compile: func(l Limit, out *limit.Limit) *PolicyError {
		if l.Queue < 0 || l.Queue > limit.MaxUnits {
			return invalid("queue", fmt.Sprintf("must be between 1 and %d", int64(limit.MaxUnits)))
		}
		queue := int64(10_000)
		if out.Unit != limit.UnitRequests {
			queue = min(100*l.Rate.N, limit.MaxUnits)
		}
		out.Kind, out.Param = limit.KindLeaky, cmp.Or(l.Queue, queue)
		return nil
	},
}
