// Package backoff computes how long a task stays away: after the limiter has
// deferred it, and after it has failed. It does no I/O.
package backoff

import (
	"cmp"
	"math"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// Jitter is a random delay that doubles with each step, up to a cap.
type Jitter struct {
	// Initial is the middle of the first step's range, which is ±50%.
	// The default is 2 s.
	Initial time.Duration
	// Max caps the delay. The default is 5 minutes.
	Max time.Duration
}

// Deferral returns the delay for a task that has been deferred this many
// times, counting from 1: the probe's retry-after plus the jitter.
func (j Jitter) Deferral(retryAfter time.Duration, deferrals int) time.Duration {
	jitter := j.step(deferrals - 1)
	return min(max(retryAfter, 0), math.MaxInt64-jitter) + jitter
}

// Failure returns the delay for a task that has failed, and has been retried
// this many times before.
func (j Jitter) Failure(retried int) time.Duration { return j.step(retried) }

func (j Jitter) step(n int) time.Duration {
	ceiling := cmp.Or(max(j.Max, 0), 5*time.Minute)
	// The middle stops short of the cap, so that capped delays still differ.
	middle := ceiling / 3 * 2
	steps := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(min(cmp.Or(max(j.Initial, 0), 2*time.Second), middle)),
		backoff.WithMultiplier(2),
		backoff.WithRandomizationFactor(0.5),
		backoff.WithMaxInterval(middle),
		backoff.WithMaxElapsedTime(0),
	)
	for range min(n, 63) {
		steps.NextBackOff()
	}
	return min(max(steps.NextBackOff(), 0), ceiling)
}
