package upstream

import (
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/prompt"
	"github.com/sluice/sluice/throttle"
)

func tokenCost(total, input, output int64) throttle.Cost {
	return throttle.Cost{Tokens: min(total, limit.MaxUnits), InputTokens: input, OutputTokens: output}
}

// estimator has charge turn a body's prompt, and the output that it allows, into a cost.
func estimator(charge func(input, output int64) throttle.Cost) func([]byte) throttle.Cost {
	return func(body []byte) throttle.Cost {
		size := prompt.Measure(body)
		return charge(size.Input, size.Cap*size.Answers)
	}
}
