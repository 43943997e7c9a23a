package line_test

import (
	"context"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/throttle"
)

// noisyAPI has a real quota, and also refuses a part of its calls at random.
type noisyAPI struct {
	configured, allowed, burst int
	noise                      float64
	retryAfter, span           time.Duration
}

// play calls the API flat out, on a clock of its own. It returns the part of the usable quota that was used, and the refusals that were not random.
func (a noisyAPI) play(t *testing.T) (use float64, refused int) {
	synctest.Test(t, func(t *testing.T) {
		limiter, err := throttle.NewLocal(throttle.Policy{Name: "api", Limits: perSecond(int64(a.configured), 1)})
		rig.Must(t, err)
		// Permits draw on what replies have taught only once some reply has been reported.
		rig.Must(t, limiter.Cooldown(t.Context(), throttle.Request{}, time.Millisecond, "start"))
		time.Sleep(20 * time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), a.span)
		defer cancel()
		quota, random, accepted := rate.NewLimiter(rate.Limit(a.allowed), a.burst), rand.New(rand.NewPCG(1, 1)), 0
		for {
			permit, err := limiter.Wait(ctx, throttle.Request{})
			if err != nil {
				break
			}
			var outcome error = &throttle.CooldownError{Wait: a.retryAfter}
			if isNoise := random.Float64() < a.noise; !isNoise && quota.Allow() {
				outcome, accepted = nil, accepted+1
			} else if !isNoise {
				refused++
			}
			time.AfterFunc(10*ms, func() { _ = permit.Report(t.Context(), outcome) })
		}
		time.Sleep(time.Second)
		use = float64(accepted) / a.span.Seconds() / float64(min(a.configured, a.allowed))
	})
	return use, refused
}

func TestRefusalsThatComeAtRandomStopSlowingTheCalls(t *testing.T) {
	t.Parallel()
	for _, api := range []noisyAPI{
		{configured: 10, allowed: 1000, burst: 100, noise: 0.05, span: time.Minute},
		{configured: 20, allowed: 1000, burst: 100, noise: 0.05, retryAfter: time.Second, span: 30 * time.Second},
		{configured: 100, allowed: 20, burst: 20, noise: 0.05, retryAfter: time.Second, span: 40 * time.Second},
	} {
		if use, _ := api.play(t); use < 0.8 {
			t.Errorf("%+v: %.0f%% of the quota was used", api, 100*use)
		}
	}
}

func TestRealLimitIsNotTakenForChance(t *testing.T) {
	t.Parallel()
	for _, api := range []noisyAPI{
		{configured: 80, allowed: 20, burst: 20, retryAfter: time.Second, span: 30 * time.Second},
		{configured: 20, allowed: 18, burst: 10, retryAfter: time.Second, span: 40 * time.Second},
		{configured: 50, allowed: 5, burst: 50, span: time.Minute},
	} {
		if use, refused := api.play(t); use < 0.85 || refused > 20 {
			t.Errorf("%+v: %.0f%% of the quota was used, with %d refusals", api, 100*use, refused)
		}
	}
}
