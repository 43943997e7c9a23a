package throttle_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
)

var tokenLimit = throttle.Limit{Name: "tokens", Rate: throttle.PerSecond(1000), Unit: "tokens"}

func TestLimitsAreChargedAllOrNone(t *testing.T) {
	everywhere(t, func(w *world) {
		w.limits(throttle.Limit{Name: "requests", Rate: throttle.PerSecond(3)}, tokenLimit)
		w.allows(1, tokens(900))
		for range 5 {
			w.denies(tokens(200), "tokens", 100*ms)
		}
		w.allows(2, tokens(10))
		w.denies(tokens(10), "requests", 333334*time.Microsecond)
	})
}

func TestCostThatNeverFits(t *testing.T) {
	everywhere(t, func(w *world) {
		w.limits(tokenLimit)
		want := throttle.CostError{Limit: "tokens", Unit: "tokens", Cost: 1001, Capacity: 1000}
		_, allowErr := w.Allow(w.Context(), tokens(1001))
		_, waitErr := w.Wait(w.Context(), tokens(1001))
		for _, err := range []error{allowErr, waitErr} {
			if got, ok := errors.AsType[*throttle.CostError](err); !ok || *got != want {
				w.Fatalf("got %v", err)
			}
		}
		if _, err := w.Allow(w.Context(), tokens(-1)); err == nil {
			w.Fatal("a negative cost was taken")
		}
		w.allows(1, tokens(1000))
	})
}

func TestSettlementRefundsOnceAndOverrunIsDebt(t *testing.T) {
	for _, algorithm := range []throttle.Algorithm{throttle.TokenBucket, throttle.SlidingWindow, throttle.FixedWindow} {
		t.Run(string(algorithm), func(t *testing.T) {
			everywhere(t, func(w *world) {
				l := tokenLimit
				l.Algorithm = algorithm
				w.limits(l)
				permit := w.reserves(tokens(1000), 0)
				w.settles(permit, 200)
				w.settles(permit, 0)
				w.hasLeft(800, tokens(1))
				w.settles(w.reserves(tokens(100), 0), 1300)
				if w.try(tokens(0)).Allowed {
					w.Fatal("a call passed during a debt")
				}
				w.advance(time.Second)
				if algorithm != throttle.SlidingWindow {
					w.hasLeft(500, tokens(1))
				}
			})
		})
	}
}

func TestAnyStringIsItsOwnKey(t *testing.T) {
	long := strings.Repeat("x", 5000)
	everywhere(t, func(w *world) {
		w.limits(throttle.Limit{Name: "l", Rate: throttle.PerSecond(1), Per: throttle.PerTenant})
		names := []string{"", "a", "A", "a b", "a+b", "a%20b", "{a}", "a&tenant=b", "b", "a!1", "a:b", "\x00\xff\n", "-", long, long + "y"}
		for _, name := range names {
			w.allows(1, tenant(name))
		}
		for _, name := range names {
			w.denies(tenant(name), "l", time.Second)
		}
	})
}

func TestOneValueHasItsOwnRate(t *testing.T) {
	everywhere(t, func(w *world) {
		model := func(name string) throttle.Request { return throttle.Request{Keys: map[string]string{"model": name}} }
		w.limits(throttle.Limit{Name: "l", Rate: throttle.PerSecond(1), Per: "model", Values: map[string]throttle.Quota{
			"big one": {Rate: throttle.PerSecond(5)}, "big": {Burst: 2},
		}})
		w.hasLeft(5, model("big one"))
		w.hasLeft(2, model("big"))
		w.hasLeft(1, model("one"))
	})
}

func TestPerWorker(t *testing.T) {
	onRedis(t, func(w *world) {
		for range 2 {
			w.limits(throttle.Limit{Name: "own", Rate: throttle.PerSecond(2), Per: throttle.PerWorker},
				throttle.Limit{Name: "all", Rate: throttle.PerSecond(5)})
			w.allows(2, plain)
			w.denies(plain, "own", 500*ms)
		}
		w.limits(throttle.Limit{Name: "all", Rate: throttle.PerSecond(5)})
		w.hasLeft(1, plain)
	})
}

func TestCancelGivesTheReservationBack(t *testing.T) {
	for _, algorithm := range []throttle.Algorithm{throttle.TokenBucket, throttle.SlidingWindow, throttle.FixedWindow, throttle.LeakyBucket} {
		t.Run(string(algorithm), func(t *testing.T) {
			everywhere(t, func(w *world) {
				w.limits(throttle.Limit{Name: "l", Rate: throttle.PerSecond(1), Algorithm: algorithm})
				w.reserves(plain, 0)
				second := w.reserves(plain, time.Second)
				w.ok(second.Cancel(w.Context()))
				w.ok(second.Cancel(w.Context()))
				w.reserves(plain, time.Second)
				w.reserves(plain, 2*time.Second)
			})
		})
	}
}

func TestLateCancelDoesNotGiveALaterReservationsTimeToAnother(t *testing.T) {
	everywhere(t, func(w *world) {
		w.limits(throttle.Limit{Name: "l", Rate: throttle.PerSecond(1)})
		first := w.reserves(plain, 0)
		w.reserves(plain, time.Second)
		w.advance(10 * ms)
		w.ok(first.Cancel(w.Context()))
		w.reserves(plain, 1990*ms)
	})
}

func TestCancelDoesNotRefundTheCostOfACallThatAnotherLimitDelayed(t *testing.T) {
	everywhere(t, func(w *world) {
		w.limits(tokenLimit, throttle.Limit{Name: "images", Rate: throttle.PerSecond(2), Burst: 1, Unit: "images"})
		image := func(tokens int64) throttle.Request {
			return throttle.Request{Cost: throttle.Cost{"images": 1, "tokens": tokens}}
		}
		first := w.reserves(image(1000), 0)
		w.reserves(image(100), 500*ms)
		w.ok(first.Cancel(w.Context()))

		w.advance(500 * ms)
		if w.try(tokens(901)).Allowed {
			w.Fatal("1,001 tokens were spent at one moment, from a burst of 1,000")
		}
		w.allows(1, tokens(800))
	})
}

func TestCancelBeforeABrieflyDelayedCallLosesNoWholeToken(t *testing.T) {
	everywhere(t, func(w *world) {
		w.limits(throttle.Limit{Name: "slow", Rate: throttle.Rate{N: 3, Period: time.Hour}, Burst: 3},
			throttle.Limit{Name: "fast", Rate: throttle.PerSecond(100), Burst: 1})
		first := w.reserves(plain, 0)
		w.reserves(plain, 10*ms)
		w.ok(first.Cancel(w.Context()))
		for range 2 {
			w.advance(20 * ms)
			w.allows(1, plain)
		}
	})
}

func TestATenantCannotBookTheSharedLimitAhead(t *testing.T) {
	everywhere(t, func(w *world) {
		w.limits(throttle.Limit{Name: "all", Rate: throttle.PerSecond(5)},
			throttle.Limit{Name: "each", Rate: throttle.PerMinute(1), Per: throttle.PerTenant})
		w.reserves(tenant("a"), 0)
		w.cannotReserve(tenant("a"), "each")
		w.reserves(tenant("b"), 0)
	})
}

func TestWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, build: throttle.NewLocal}
		w.limits(throttle.Limit{Name: "l", Rate: throttle.PerSecond(1)})
		start := time.Now()
		for range 4 {
			_, err := w.Wait(t.Context(), plain)
			w.ok(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 900*ms)
		defer cancel()
		_, byDeadline := w.Wait(ctx, plain)
		_, byBound := w.WaitAtMost(t.Context(), plain, 900*ms)
		for _, err := range []error{byDeadline, byBound} {
			if _, ok := errors.AsType[*throttle.DeniedError](err); !ok {
				t.Fatalf("a wait past its bound gave %v", err)
			}
		}
		if took := time.Since(start); took != 3*time.Second {
			t.Fatalf("four calls and two refusals took %v", took)
		}

		ctx, cancel = context.WithCancel(t.Context())
		time.AfterFunc(10*ms, cancel)
		if _, err := w.Wait(ctx, plain); !errors.Is(err, context.Canceled) {
			t.Fatalf("a cancelled wait gave %v", err)
		}
		w.denies(plain, "l", 990*ms)
	})
}

func TestReservationLapses(t *testing.T) {
	for name, meanwhile := range map[string]func(w *world){
		"late":     func(*world) { time.Sleep(1060 * ms) },
		"paused":   func(w *world) { w.ok(w.Pause(w.Context(), "")) },
		"cooldown": func(w *world) { w.ok(w.Cooldown(w.Context(), plain, time.Minute, "")) },
		"lowered":  func(w *world) { w.ok(w.Override(w.Context(), "l", "", throttle.Quota{Rate: throttle.PerMinute(1)})) },
	} {
		synctest.Test(t, func(t *testing.T) {
			w := &world{T: t, build: throttle.NewLocal}
			w.limits(throttle.Limit{Name: "l", Rate: throttle.PerSecond(1)})
			w.reserves(plain, 0)
			permit := w.reserves(plain, time.Second)
			meanwhile(w)
			if err := permit.Wait(t.Context()); !errors.Is(err, throttle.ErrLapsed) {
				t.Errorf("%s: got %v", name, err)
			}
		})
	}
}

func TestLeaseIsRenewedWhileHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, build: throttle.NewLocal}
		w.limits(throttle.Limit{Name: "slots", Concurrency: 1})
		permit := w.reserves(plain, 0)
		ctx := permit.Context(t.Context())
		time.Sleep(time.Minute)
		w.ok(ctx.Err())
		w.cannotReserve(plain, "slots")
		time.AfterFunc(time.Second, func() { _ = permit.Done(ctx) })
		next, err := w.Wait(t.Context(), plain)
		w.ok(err)
		w.ok(next.Done(t.Context()))
	})
}

func TestAnExpiredLeaseFreesTheSlotAndCancelsItsHolder(t *testing.T) {
	t.Parallel()
	w := redisWorld(t, testredis.FrozenMini(t))
	w.limits(throttle.Limit{Name: "slots", Concurrency: 1})
	ctx := w.reserves(plain, 0).Context(t.Context())
	w.advance(11 * time.Second)
	w.reserves(plain, 0)
	testredis.Eventually(t, 8*time.Second, "the holder is cancelled", func() bool {
		return errors.Is(context.Cause(ctx), throttle.ErrLeaseLost)
	})
}

func TestMergedCallersGetExactlyTheBurst(t *testing.T) {
	everywhere(t, func(w *world) {
		w.limits(throttle.Limit{Name: "l", Rate: throttle.PerSecond(500)})
		var allowed, remainingSum atomic.Int64
		var callers sync.WaitGroup
		for range 64 {
			callers.Go(func() {
				for range 12 {
					if p, err := w.Allow(w.Context(), plain); err != nil {
						w.Error(err)
					} else if p.Allowed {
						allowed.Add(1)
						remainingSum.Add(p.Remaining)
					}
				}
			})
		}
		callers.Wait()
		if allowed.Load() != 500 || remainingSum.Load() != 499*500/2 {
			w.Fatalf("%d allowed, whose remaining counts add up to %d", allowed.Load(), remainingSum.Load())
		}
	})
}

func TestARequestsOwnFaultsHaveErrorsToMatch(t *testing.T) {
	limiter, err := throttle.NewLocal(throttle.Policy{Name: "api", Pool: []throttle.Member{{Name: "east"}}})
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		request throttle.Request
		want    error
	}{
		{throttle.Request{Member: "west"}, throttle.ErrNoMember},
		{throttle.Request{Cost: throttle.Cost{"tokens": -1}}, throttle.ErrInvalidRequest},
		{throttle.Request{Priority: 1_000_001}, throttle.ErrInvalidRequest},
	} {
		if _, err := limiter.Wait(t.Context(), c.request); err == nil || !errors.Is(err, c.want) {
			t.Errorf("%+v gave %v, want %v", c.request, err, c.want)
		}
	}
}
