package throttle_test

import (
	"errors"
	"testing"
	"time"

	"github.com/sluice/sluice/throttle"
)

func TestOverrideGivesNoFreeRefill(t *testing.T) {
	for _, per := range []string{"", throttle.PerTenant} {
		everywhere(t, func(w *world) {
			w.limits(throttle.Limit{Name: "l", Rate: throttle.PerSecond(2), Per: per})
			w.allows(2, plain)
			w.advance(500 * ms)
			w.ok(w.Override(w.Context(), "l", "", throttle.Quota{Rate: throttle.PerSecond(100)}))
			w.allows(1, plain)
			w.denies(plain, "l", 10*ms)
			if per != "" {
				w.hasLeft(2, tenant("idle"))
			}
			w.advance(2 * time.Second)
			w.hasLeft(100, plain)
			w.ok(w.ClearOverride(w.Context(), "l", ""))
			w.hasLeft(2, plain)
		})
	}
}

func TestOverrideOfOneValueAndIfAbsent(t *testing.T) {
	everywhere(t, func(w *world) {
		w.limits(throttle.Limit{Name: "l", Concurrency: 1, Per: throttle.PerTenant})
		for i, n := range []int64{3, 9} {
			set, err := w.OverrideIfAbsent(w.Context(), "l", "a b", throttle.Quota{Concurrency: n})
			w.ok(err)
			if set != (i == 0) {
				w.Fatalf("override %d: set is %v", i, set)
			}
		}
		w.hasLeft(3, tenant("a b"))
		w.hasLeft(1, tenant("c"))
	})
}

func TestLoweringAWindowKeepsItsUse(t *testing.T) {
	everywhere(t, func(w *world) {
		w.limits(throttle.Limit{Name: "l", Rate: throttle.PerMinute(10), Algorithm: throttle.SlidingWindow})
		w.allows(4, plain)
		w.ok(w.Override(w.Context(), "l", "", throttle.Quota{Rate: throttle.PerMinute(5)}))
		w.allows(1, plain)
		w.denies(plain, "l", time.Minute)
	})
}

func TestOverrideAndPauseOutliveWorkersAndIdleTime(t *testing.T) {
	onRedis(t, func(w *world) {
		limit := throttle.Limit{Name: "l", Rate: throttle.PerSecond(10)}
		w.limits(limit)
		w.ok(w.Override(w.Context(), "l", "", throttle.Quota{Burst: 3}))
		w.ok(w.Pause(w.Context(), "maintenance"))
		w.advance(100 * throttle.Day)
		w.limits(limit)
		w.denies(plain, "@paused", time.Second)
		w.ok(w.Resume(w.Context()))
		w.hasLeft(3, plain)
	})
}

func TestWorkersWithDifferentConfigsShareOneLevel(t *testing.T) {
	onRedis(t, func(w *world) {
		w.limits(throttle.Limit{Name: "l", Rate: throttle.PerSecond(10)})
		old := w.Limiter
		w.limits(throttle.Limit{Name: "l", Rate: throttle.PerMinute(1200)})
		workers := []*throttle.Limiter{old, w.Limiter}
		allowed := 0
		for i := range 200 {
			w.Limiter = workers[i%2]
			if w.try(plain).Allowed {
				allowed++
			}
			w.advance(10 * ms)
		}
		if allowed != 29 {
			w.Fatalf("%d calls in 2 s; the slower config allows 10 and 19 more", allowed)
		}
	})
}

func TestAddAndReset(t *testing.T) {
	for _, algorithm := range []throttle.Algorithm{throttle.TokenBucket, throttle.SlidingWindow, throttle.FixedWindow} {
		for _, value := range []string{"", "a"} {
			everywhere(t, func(w *world) {
				l := throttle.Limit{Name: "l", Rate: throttle.PerSecond(5), Algorithm: algorithm}
				if value != "" {
					l.Per = throttle.PerTenant
				}
				w.limits(l)
				w.allows(5, tenant(value))
				w.ok(w.Add(w.Context(), "l", value, 2))
				w.hasLeft(2, tenant(value))
				w.ok(w.Reset(w.Context(), "l", value))
				w.allows(5, tenant(value))
				w.hasLeft(0, tenant(value))
			})
		}
	}
}

func TestWrongChangesAreNamed(t *testing.T) {
	w := &world{T: t, build: throttle.NewLocal}
	w.limits(throttle.Limit{Name: "daily", Rate: throttle.Rate{N: 9, Period: throttle.Day}, Algorithm: throttle.FixedWindow})
	for field, err := range map[string]error{
		"limits":      w.Reset(t.Context(), "weekly", ""),
		"per":         w.Reset(t.Context(), "daily", "acme"),
		"rate":        w.Override(t.Context(), "daily", "", throttle.Quota{Rate: throttle.PerSecond(1)}),
		"burst":       w.Override(t.Context(), "daily", "", throttle.Quota{Burst: 2}),
		"concurrency": w.Override(t.Context(), "daily", "", throttle.Quota{Concurrency: 2}),
	} {
		if got, ok := errors.AsType[*throttle.PolicyError](err); !ok || got.Field != field {
			t.Errorf("%s: got %v", field, err)
		}
	}
}

func TestCooldownForOneKey(t *testing.T) {
	everywhere(t, func(w *world) {
		w.policy(throttle.Policy{Name: "api", CooldownPer: throttle.PerTenant, MaxCooldown: time.Minute})
		w.ok(w.Cooldown(w.Context(), tenant("a"), time.Hour, "429"))
		w.denies(tenant("a"), "@cooldown", time.Minute)
		w.allows(3, tenant("b"))
		w.ok(w.Resume(w.Context()))
		w.allows(1, tenant("a"))
	})
}

func TestCooldownForOneMember(t *testing.T) {
	everywhere(t, func(w *world) {
		w.policy(throttle.Policy{Name: "api", NoLearning: true, Pool: []throttle.Member{{Name: "east"}, {Name: "west"}, {Name: "north"}}})
		w.ok(w.Cooldown(w.Context(), throttle.Request{Member: "east"}, time.Minute, "429"))
		atWest := w.reserves(throttle.Request{Member: "west"}, 0)
		w.ok(w.Cooldown(atWest.Context(w.Context()), plain, time.Minute, "429"))
		for range 3 {
			if member := w.reserves(plain, 0).Member(); member != "north" {
				w.Fatalf("a call went to %s", member)
			}
		}
		if w.Cooldown(w.Context(), throttle.Request{Member: "south"}, time.Minute, "") == nil {
			w.Error("a member that the pool lacks was accepted")
		}
	})
}
