package throttle

import "github.com/sluice/sluice/internal/engine"

// SlidingWindow admits at most N in any span of one period, and all N at once.
const SlidingWindow Algorithm = "sliding-window"

var slidingWindow = algorithm{
	compile: func(_ Limit, out *engine.Limit) *PolicyError {
		out.Kind = engine.KindSliding
		return nil
	},
}
