package throttle_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/throttle"
)

// call is an admitted call: its time in microseconds, and its cost.
type call struct{ at, cost int64 }

func randomLimit(rng *rand.Rand, name string) throttle.Limit {
	l := throttle.Limit{Name: name, Unit: "tokens", Rate: throttle.Rate{N: 5 + rng.Int64N(40), Period: time.Duration(1+rng.IntN(7)) * 250 * ms}}
	switch rng.IntN(7) {
	case 0:
		l.Algorithm = throttle.SlidingWindow
	case 1:
		l.Algorithm = throttle.FixedWindow
	case 2:
		l.Algorithm = throttle.LeakyBucket
	case 3:
		l.Burst, l.Stepped = 5+rng.Int64N(40), true
	case 4:
		l.Burst, l.WarmUp = 5+rng.Int64N(40), time.Second
	default:
		l.Burst = 5 + rng.Int64N(40)
	}
	if rng.IntN(2) == 0 {
		l.Per = throttle.PerTenant
	}
	return l
}

// breach says how calls, in order of time, break a limit's promise.
func breach(l throttle.Limit, calls []call) error {
	period := l.Rate.Period.Microseconds()
	for i, first := range calls {
		var sum int64
		for _, last := range calls[i:] {
			sum += last.cost
			span := last.at - first.at
			var kept bool
			switch {
			case l.Algorithm == throttle.SlidingWindow:
				kept = span >= period || sum <= l.Rate.N
			case l.Algorithm == throttle.FixedWindow:
				kept = first.at/period != last.at/period || sum <= l.Rate.N
			case l.Algorithm == throttle.LeakyBucket:
				kept = (sum-last.cost)*period <= l.Rate.N*span
			case l.Stepped:
				kept = sum <= l.Burst+(span+period-1)/period*l.Rate.N
			default:
				kept = (sum-l.Burst)*period <= l.Rate.N*span
			}
			if !kept {
				return fmt.Errorf("%+v admitted %d in %d µs", l, sum, span)
			}
		}
	}
	return nil
}

// TestNoSpanHoldsMoreThanAnyLimitAllows mixes limits, reservations and
// cancellations. The three stores must also give the very same answers.
func TestNoSpanHoldsMoreThanAnyLimitAllows(t *testing.T) {
	var transcripts [][]call
	everywhere(t, func(w *world) {
		var transcript []call
		for seed := range uint64(24) {
			rng := rand.New(rand.NewPCG(seed, 1))
			limits := []throttle.Limit{randomLimit(rng, "a"), randomLimit(rng, "b")}[:1+seed%2]
			w.policy(throttle.Policy{Name: fmt.Sprint("seed", seed), Limits: limits})
			calls := randomCalls(w, rng)
			if len(calls) < 3 {
				w.Fatalf("seed %d admitted only %d calls to %+v", seed, len(calls), limits)
			}
			for _, l := range limits {
				if err := breach(l, calls); err != nil {
					w.Fatalf("seed %d: %v", seed, err)
				}
			}
			transcript = append(transcript, calls...)
		}
		transcripts = append(transcripts, transcript)
	})
	for _, other := range transcripts {
		if !slices.Equal(transcripts[0], other) {
			t.Fatal("the stores admitted different calls")
		}
	}
}

func randomCalls(w *world, rng *rand.Rand) (calls []call) {
	for range 100 {
		w.advance(time.Duration(rng.Int64N(1<<rng.IntN(20))) * time.Microsecond)
		cost := 1 + rng.Int64N(5)
		permit, err := w.Reserve(w.Context(), tokens(cost), time.Duration(rng.IntN(3))*400*ms)
		if _, denied := errors.AsType[*throttle.DeniedError](err); denied {
			continue
		}
		w.ok(err)
		if rng.IntN(6) == 0 {
			w.ok(permit.Cancel(w.Context()))
			continue
		}
		calls = append(calls, call{w.now().Add(permit.Probe().RetryAfter).UnixMicro(), cost})
	}
	slices.SortStableFunc(calls, func(a, b call) int { return int(a.at - b.at) })
	return calls
}

// TestBucketMatchesAModel shows that the bucket also denies nothing that it may admit.
func TestBucketMatchesAModel(t *testing.T) {
	everywhere(t, func(w *world) {
		for seed := range uint64(8) {
			rng := rand.New(rand.NewPCG(seed, 2))
			n, period, burst := 1+rng.Int64N(97), 1000*(1+rng.Int64N(3000)), 5+rng.Int64N(20)
			w.policy(throttle.Policy{Name: fmt.Sprint("seed", seed), Limits: []throttle.Limit{{
				Name: "l", Unit: "tokens", Burst: burst, Rate: throttle.Rate{N: n, Period: time.Duration(period) * time.Microsecond},
			}}})
			level := burst * period // in 1/period of a token
			for step := range 120 {
				elapsed, cost := rng.Int64N(1<<rng.IntN(19)), 1+rng.Int64N(5)
				w.advance(time.Duration(elapsed) * time.Microsecond)
				level = min(level+elapsed*n, burst*period)
				wait := max(cost*period-level+n-1, 0) / n
				if wait == 0 {
					level -= cost * period
				}
				p := w.try(tokens(cost))
				if p.Allowed != (wait == 0) || p.RetryAfter.Microseconds() != wait || p.Remaining != level/period {
					w.Fatalf("seed %d, step %d: got %+v, want a wait of %d µs and %d left", seed, step, p, wait, level/period)
				}
			}
		}
	})
}
