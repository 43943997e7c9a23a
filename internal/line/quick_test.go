package line_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/throttle"
)

// A twin policy with a value of its own never takes the quick script.
func TestQuickScriptAnswersAsTheMainOneDoes(t *testing.T) {
	for seed := range uint64(6) {
		random := rand.New(rand.NewPCG(seed, 1))
		rule := throttle.Limit{
			Name: "tokens", Unit: "tokens", Per: []string{"", "tenant"}[seed%2], Burst: 5 + random.Int64N(20),
			Rate: throttle.Rate{N: 1 + random.Int64N(50), Period: time.Duration(1+random.IntN(3000)) * ms},
		}
		withLimits(t, []throttle.Limit{rule}, func(f *fleet) {
			spec := *f.Spec()
			spec.Name, spec.Limits = "twin", []limit.Limit{spec.Limits[0]}
			spec.Limits[0].Values = map[string]limit.Quota{"unused": spec.Limits[0].Quota}
			twin := line.New(f.Client, spec)
			for step := range 300 {
				r := limit.Request{Tenant: fmt.Sprint(random.IntN(2)), Cost: limit.Cost{"tokens": random.Int64N(7)}}
				got, err := f.Allow(f.Context(), r, true)
				f.ok(err)
				want, err := twin.Allow(f.Context(), r, true)
				f.ok(err)
				if got != want {
					f.Fatalf("seed %d, step %d: got %+v, want %+v", seed, step, got, want)
				}
				f.Advance(time.Duration(random.Int64N(4*rule.Rate.Period.Microseconds()/rule.Rate.N)) * time.Microsecond)
			}
		})
	}
}

func TestTasksThatPassFreelyStillStopAtTheLimit(t *testing.T) {
	withLimits(t, perSecond(1, 40), func(f *fleet) {
		f.flood(50, of("a"))
		if len(f.ran) != 40 {
			f.Fatalf("%d were admitted of a burst of 40", len(f.ran))
		}
		f.servesInOrder(2500*ms, "a41 a42")
	})
}

func TestCallsOnTheBeatKeepToTheQuotaAndLoseNone(t *testing.T) {
	withLimits(t, perSecond(200, 20), func(f *fleet) {
		start := f.Now()
		for i := range 300 {
			f.joins(fmt.Sprint(i), of("a"))
		}
		f.serves(time.Minute)
		moments := map[time.Time]bool{}
		for i, a := range f.ran {
			earliest := time.Duration(max(i-19, 0)) * 5 * ms
			moments[a.at] = true
			if a.at.Sub(start) < earliest || a.at.Sub(start) > earliest+40*ms {
				f.Fatalf("call %d went after %v, want %v to 40ms more", i, a.at.Sub(start), earliest)
			}
		}
		if len(f.ran) != 300 || len(moments) > 60 {
			f.Errorf("%d calls went at %d moments", len(f.ran), len(moments))
		}
	})
}
