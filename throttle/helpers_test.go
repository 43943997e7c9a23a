package throttle_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
)

const ms = time.Millisecond

// world is a limiter's surroundings: a store, and a clock that the test moves.
type world struct {
	*testing.T
	build   func(throttle.Policy) (*throttle.Limiter, error)
	now     func() time.Time
	advance func(time.Duration)
	*throttle.Limiter
}

// onRedis runs a test on miniredis and on a real Redis.
func onRedis(t *testing.T, test func(*world)) {
	testredis.OnBoth(t, func(t *testing.T, f *testredis.Frozen) { test(redisWorld(t, f)) })
}

func redisWorld(t *testing.T, f *testredis.Frozen) *world {
	build := func(p throttle.Policy) (*throttle.Limiter, error) { return throttle.New(f.Client, p) }
	return &world{T: t, now: f.Now, advance: f.Advance, build: build}
}

// everywhere also runs it on the in-process limiter.
func everywhere(t *testing.T, test func(*world)) {
	onRedis(t, test)
	t.Run("local", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			test(&world{T: t, build: throttle.NewLocal, now: time.Now, advance: time.Sleep})
		})
	})
}

func (w *world) limits(limits ...throttle.Limit) {
	w.policy(throttle.Policy{Name: "api", Limits: limits})
}

func (w *world) policy(p throttle.Policy) {
	w.Helper()
	var err error
	w.Limiter, err = w.build(p)
	w.ok(err)
}

func (w *world) ok(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

var plain throttle.Request

func tokens(n int64) throttle.Request { return throttle.Request{Cost: throttle.Cost{"tokens": n}} }

func tenant(name string) throttle.Request { return throttle.Request{Tenant: name} }

func (w *world) try(r throttle.Request) throttle.Probe {
	w.Helper()
	p, err := w.Allow(w.Context(), r)
	w.ok(err)
	return p
}

func (w *world) allows(n int, r throttle.Request) {
	w.Helper()
	for i := range n {
		if p := w.try(r); !p.Allowed {
			w.Fatalf("request %d of %d was denied: %+v", i+1, n, p)
		}
	}
}

func (w *world) denies(r throttle.Request, limit string, retryAfter time.Duration) {
	w.Helper()
	if p := w.try(r); p.Allowed || p.Limit != limit || p.RetryAfter != retryAfter {
		w.Fatalf("got %+v, want a denial by %s for %v", p, limit, retryAfter)
	}
}

func (w *world) hasLeft(n int64, r throttle.Request) {
	w.Helper()
	p, err := w.Peek(w.Context(), r)
	w.ok(err)
	if p.Remaining != n {
		w.Fatalf("got %+v, want %d remaining", p, n)
	}
}

func (w *world) reserves(r throttle.Request, wait time.Duration) *throttle.Permit {
	w.Helper()
	permit, err := w.Reserve(w.Context(), r, time.Hour)
	w.ok(err)
	w.Cleanup(func() { _ = permit.Done(w.Context()) })
	if got := permit.Probe().RetryAfter; got != wait {
		w.Fatalf("reserved after %v, want %v", got, wait)
	}
	return permit
}

func (w *world) cannotReserve(r throttle.Request, limit string) {
	w.Helper()
	_, err := w.Reserve(w.Context(), r, time.Hour)
	if denied, ok := errors.AsType[*throttle.DeniedError](err); !ok || denied.Probe.Limit != limit {
		w.Fatalf("got %v, want a denial by %s", err, limit)
	}
}

func (w *world) settles(permit *throttle.Permit, used int64) {
	w.Helper()
	permit.Settle(throttle.Cost{"tokens": used})
	w.ok(permit.Done(w.Context()))
}
