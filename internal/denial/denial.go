// Package denial turns the line's refusals into the errors of package throttle.
package denial

import (
	"errors"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/throttle"
)

// Of is the error for a request that was not admitted.
func Of(spec *limit.Spec, r limit.Request, p script.Probe) error {
	switch p.Verdict {
	case script.TooLarge:
		return new(throttle.CostError(spec.Excess(r.Cost, p)))
	case script.Spent:
		return new(throttle.SpentError(spec.Shortfall(r, p)))
	case script.Overflow:
		return throttle.ErrQueueFull
	default:
		return &throttle.DeniedError{Probe: throttle.Probe{
			Limit: p.Limit, Remaining: p.Remaining, Capacity: p.Capacity, RetryAfter: p.Wait, ResetAfter: p.ResetAfter,
		}}
	}
}

// IsFinal reports whether an error is a refusal that no retry of its task would mend.
func IsFinal(err error) bool {
	return errors.As(err, new(*throttle.CostError)) || errors.As(err, new(*throttle.SpentError)) ||
		errors.Is(err, throttle.ErrNoPrice) || errors.Is(err, throttle.ErrNoMember) || errors.Is(err, throttle.ErrInvalidRequest) || errors.Is(err, limit.ErrUnknownTenant)
}
