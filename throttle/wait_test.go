package throttle_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
)

func inProcess(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		test(&world{T: t, build: throttle.NewLocal, now: time.Now, advance: time.Sleep})
	})
}

func TestCallersGoByPriorityThenTenantsThenArrival(t *testing.T) {
	inProcess(t, func(w *world) {
		w.limits(throttle.Limit{Name: "l", Rate: throttle.PerSecond(1)})
		w.allows(1, plain)
		var order []string
		var mu sync.Mutex
		var callers sync.WaitGroup
		for _, name := range []string{"a1", "a2", "a3", "b1", "b2", "urgent"} {
			callers.Go(func() {
				_, err := w.Wait(w.Context(), throttle.Request{Tenant: name[:1], Priority: len(name) - 2})
				mu.Lock()
				defer mu.Unlock()
				order = append(order, name)
				if err != nil {
					w.Error(err)
				}
			})
			time.Sleep(ms)
		}
		callers.Wait()
		if got := strings.Join(order, " "); got != "urgent a1 b1 a2 b2 a3" || time.Since(testredis.Epoch) != 6*time.Second {
			w.Errorf("they went as %s in %v", got, time.Since(testredis.Epoch))
		}
	})
}

var everyKind = []throttle.Limit{
	{}, {Stepped: true}, {WarmUp: time.Second},
	{Algorithm: throttle.SlidingWindow}, {Algorithm: throttle.FixedWindow}, {Algorithm: throttle.LeakyBucket, Queue: 100_000},
}

var hourlyTokens = throttle.Limit{Name: "tokens", Rate: throttle.Rate{N: 1000, Period: time.Hour}, Unit: "tokens"}

func TestCancelledWaitOrReservationLeavesTheLimitsAsTheyWere(t *testing.T) {
	for _, requests := range everyKind {
		requests.Name, requests.Rate = "requests", throttle.PerSecond(10)
		inProcess(t, func(w *world) {
			w.limits(requests, hourlyTokens)
			w.allows(1, tokens(600))
			ctx, cancel := context.WithCancel(w.Context())
			time.AfterFunc(time.Second, cancel)
			if _, err := w.Wait(ctx, tokens(1000)); !errors.Is(err, context.Canceled) {
				w.Fatalf("got %v", err)
			}
			w.allows(1, tokens(1))
		})
		everywhere(t, func(w *world) {
			w.limits(requests, hourlyTokens)
			w.allows(1, tokens(600))
			first, second := w.reserves(tokens(700), 18*time.Minute), w.reserves(tokens(500), 48*time.Minute)
			w.advance(time.Second)
			w.ok(first.Cancel(w.Context()))
			w.ok(second.Cancel(w.Context()))
			w.allows(1, tokens(400))
			w.advance(time.Second)
			if w.try(tokens(2)).Allowed {
				w.Errorf("%+v: more was given back than was booked", requests)
			}
		})
	}
}

func TestCancelAfterAMomentGivesTheWholeCallBack(t *testing.T) {
	for _, l := range everyKind {
		l.Name, l.Rate = "l", throttle.Rate{N: 1, Period: time.Hour}
		everywhere(t, func(w *world) {
			w.limits(l)
			permit := w.reserves(plain, 0)
			w.advance(20 * ms)
			w.ok(permit.Cancel(w.Context()))
			w.allows(1, plain)
		})
	}
}

func TestChangeToOneTenantVoidsNoOthersReservation(t *testing.T) {
	for _, change := range []func(*world) error{
		func(w *world) error { return w.Cooldown(w.Context(), tenant("a"), time.Minute, "") },
		func(w *world) error {
			return w.Override(w.Context(), "l", "a", throttle.Quota{Rate: throttle.PerMinute(1)})
		},
	} {
		inProcess(t, func(w *world) {
			w.policy(throttle.Policy{Name: "api", CooldownPer: throttle.PerTenant, Limits: []throttle.Limit{
				{Name: "l", Rate: throttle.PerSecond(1), Per: throttle.PerTenant},
			}})
			w.allows(1, tenant("a"))
			w.allows(1, tenant("b"))
			changed, other := w.reserves(tenant("a"), time.Second), w.reserves(tenant("b"), time.Second)
			w.ok(change(w))
			if errs := [2]error{changed.Wait(w.Context()), other.Wait(w.Context())}; errs != [2]error{throttle.ErrLapsed, nil} {
				w.Errorf("got %v, want only the first to lapse", errs)
			}
		})
	}
}

// distant is a Redis whose replies take a while, and are lost to a context that ends meanwhile.
type distant struct{ redis.UniversalClient }

func (d distant) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	cmd := d.UniversalClient.EvalSha(ctx, sha, keys, args...)
	time.Sleep(20 * ms)
	if ctx.Err() != nil {
		return redis.NewCmdResult(nil, ctx.Err())
	}
	return cmd
}

func TestCallersThatGiveUpWhileRedisAnswersLeakNoSlot(t *testing.T) {
	testredis.OnBoth(t, func(t *testing.T, f *testredis.Frozen) {
		f.Client = distant{f.Client}
		w := redisWorld(t, f)
		w.limits(throttle.Limit{Name: "slots", Concurrency: 8})
		var callers sync.WaitGroup
		for i := range 60 {
			callers.Go(func() {
				time.Sleep(time.Duration(i) * 3 * ms)
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(10+i%30)*ms)
				defer cancel()
				get := map[bool]func(context.Context, throttle.Request, time.Duration) (*throttle.Permit, error){true: w.Reserve, false: w.WaitAtMost}
				if permit, err := get[i%2 == 0](ctx, plain, time.Second); err == nil {
					_ = permit.Done(ctx)
				}
			})
		}
		callers.Wait()
		// Redis's clock stands still, so no slot comes back by expiring.
		testredis.Eventually(t, time.Minute, "all the slots are free", func() bool {
			p, _ := w.Peek(t.Context(), plain)
			return p.Remaining == 8
		})
	})
}
