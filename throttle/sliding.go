package throttle

import (
	"github.com/sluice/sluice/internal/limit"
)

// SlidingWindow admits at most N in any span of one period, and all N at once.
const SlidingWindow Algorithm = "sliding-window"

var slidingWindow = algorithm{
	compile: func(_ Limit, out *limit.Limit) *PolicyError {
		out.Kind = limit.KindSliding
		return nil
	},
}
