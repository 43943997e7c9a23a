package throttle_test

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
)

// unreliable is a Redis that can be down, or run each script twice as a client
// does after a lost reply.
type unreliable struct {
	redis.UniversalClient
	down, resends atomic.Bool
	tries         atomic.Int64
}

func (u *unreliable) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	u.tries.Add(1)
	if u.down.Load() {
		return redis.NewCmdResult(nil, io.ErrUnexpectedEOF)
	}
	if u.resends.Load() {
		u.UniversalClient.EvalSha(ctx, sha, keys, args...)
	}
	return u.UniversalClient.EvalSha(ctx, sha, keys, args...)
}

func onUnreliable(t *testing.T, test func(*world, *unreliable)) {
	testredis.OnBoth(t, func(t *testing.T, f *testredis.Frozen) {
		u := &unreliable{UniversalClient: f.Client}
		f.Client = u
		test(redisWorld(t, f), u)
	})
}

var hourly = throttle.Limit{Name: "hourly", Rate: throttle.Rate{N: 40, Period: time.Hour}, Algorithm: throttle.SlidingWindow}

func (w *world) recovers() {
	testredis.Eventually(w, time.Minute, "Redis answers again", func() bool {
		p, err := w.Peek(w.Context(), plain)
		return err == nil && p.Capacity == 40
	})
}

func TestOutageHoldsByDefaultAndSparesRedis(t *testing.T) {
	onUnreliable(t, func(w *world, u *unreliable) {
		w.limits(hourly)
		u.down.Store(true)
		for range 5000 {
			if _, err := w.Allow(w.Context(), plain); !errors.Is(err, throttle.ErrUnavailable) {
				w.Fatalf("got %v, want ErrUnavailable", err)
			}
		}
		if tries := u.tries.Load(); tries > 50 {
			w.Errorf("%d of 5000 calls went to a Redis that is down", tries)
		}
		u.down.Store(false)
		w.recovers()
		w.hasLeft(40, plain)
	})
}

func TestOutageFallsBackAndThenChargesWhatWasSpent(t *testing.T) {
	for mode, admitted := range map[throttle.OutageMode]int64{throttle.OutageLocal: 10, throttle.OutageAllow: 25} {
		onUnreliable(t, func(w *world, u *unreliable) {
			w.policy(throttle.Policy{Name: "api", Limits: []throttle.Limit{hourly}, Outage: mode, FleetSize: 4})
			u.down.Store(true)
			var got int64
			for range 25 {
				if w.try(plain).Allowed {
					got++
				}
			}
			if got != admitted {
				w.Errorf("%s admitted %d of 25, want %d", mode, got, admitted)
			}
			u.down.Store(false)
			w.recovers()
			w.hasLeft(40-admitted, plain)
		})
	}
}

func TestResentScriptNeitherRefundsTwiceNorLeaksASlot(t *testing.T) {
	onUnreliable(t, func(w *world, u *unreliable) {
		w.limits(throttle.Limit{Name: "tokens", Rate: throttle.PerMinute(1000), Unit: "tokens"})
		w.allows(1, tokens(400))
		settled, cancelled := w.reserves(tokens(300), 0), w.reserves(tokens(100), 0)
		u.resends.Store(true)
		w.settles(settled, 200)
		w.ok(cancelled.Cancel(w.Context()))
		w.hasLeft(400, tokens(1))

		w.limits(throttle.Limit{Name: "slots", Concurrency: 1})
		for range 2 {
			w.ok(w.reserves(plain, 0).Done(w.Context()))
		}
		w.hasLeft(1, plain)
	})
}

func TestCallsThatAStandInAdmittedAreChargedToTheirOwnBudgets(t *testing.T) {
	for _, mode := range []throttle.OutageMode{throttle.OutageLocal, throttle.OutageAllow} {
		onUnreliable(t, func(w *world, u *unreliable) {
			budget := throttle.Limit{Name: "budget", Per: "user", Spend: throttle.Budget{Amount: 1000, Period: throttle.Month}}
			w.policy(throttle.Policy{Name: "api", Limits: []throttle.Limit{budget}, Outage: mode, FleetSize: 1})
			u.down.Store(true)
			permit := w.reserves(throttle.Request{Keys: map[string]string{"user": "a"}, Cost: throttle.Cost{throttle.Spend: 900}}, 0)
			permit.Settle(throttle.Cost{throttle.Spend: 7})
			w.ok(permit.Done(w.Context()))
			u.down.Store(false)
			testredis.Eventually(w, time.Minute, "the budget has the call's cost", func() bool {
				level, err := w.Level(w.Context(), "budget", "a")
				return err == nil && level.Remaining == 993
			})
		})
	}
}

func TestSettlementThatMeetsAnOutageIsAppliedOnceAfterIt(t *testing.T) {
	onUnreliable(t, func(w *world, u *unreliable) {
		w.limits(throttle.Limit{Name: "daily", Unit: "tokens", Rate: throttle.Rate{N: 1000, Period: throttle.Day}, Algorithm: throttle.FixedWindow})
		w.allows(1, tokens(500))
		permit := w.reserves(tokens(300), 0)
		permit.Settle(throttle.Cost{"tokens": 100})
		u.down.Store(true)
		if permit.Done(w.Context()) == nil {
			w.Fatal("Done did not meet the outage")
		}
		u.resends.Store(true)
		u.down.Store(false)
		testredis.Eventually(w, time.Minute, "the refund has come", func() bool {
			level, err := w.Level(w.Context(), "daily", "")
			return err == nil && level.Remaining == 400
		})
	})
}

func TestAPauseThatAProcessHasSeenHoldsThroughAnOutage(t *testing.T) {
	pause := func(w *world) { w.ok(w.Pause(w.Context(), "")) }
	waits := func(w *world) error {
		ctx, cancel := context.WithTimeout(w.Context(), 300*time.Millisecond)
		defer cancel()
		_, err := w.Wait(ctx, plain)
		return err
	}
	t.Run("seen by a question", func(t *testing.T) {
		onUnreliable(t, func(w *world, u *unreliable) {
			w.policy(throttle.Policy{Name: "api", Limits: []throttle.Limit{hourly}, Outage: throttle.OutageAllow})
			pause(w)
			w.denies(plain, "@paused", time.Second)
			u.down.Store(true)
			if waits(w) == nil {
				w.Error("a call was admitted")
			}
		})
	})
	t.Run("seen by a pull", func(t *testing.T) {
		onUnreliable(t, func(w *world, u *unreliable) {
			w.policy(throttle.Policy{Name: "api", Limits: []throttle.Limit{{Name: "one", Concurrency: 1}}, Outage: throttle.OutageAllow})
			w.reserves(plain, 0)
			triesReach := func(more int64) {
				n := u.tries.Load() + more
				testredis.Eventually(w, time.Minute, "the caller's process pulls", func() bool { return u.tries.Load() >= n })
			}
			ctx, giveUp := context.WithCancel(w.Context())
			waited := make(chan error)
			go func() {
				_, err := w.Wait(ctx, plain)
				waited <- err
			}()
			triesReach(3)
			pause(w)
			triesReach(3)
			u.down.Store(true)
			triesReach(3)
			giveUp()
			if <-waited == nil {
				w.Error("a call was admitted")
			}
		})
	})
}
