package throttle_test

import (
	"errors"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
)

func TestBucketProbe(t *testing.T) {
	everywhere(t, func(w *world) {
		w.limits(throttle.Limit{Name: "rps", Rate: throttle.PerSecond(10), Burst: 3})
		want := throttle.Probe{Allowed: true, Limit: "rps", Remaining: 2, Capacity: 3, ResetAfter: 100 * ms}
		if got := w.try(plain); got != want {
			w.Fatalf("got %+v, want %+v", got, want)
		}
		w.hasLeft(2, plain)
		w.allows(2, plain)
		w.denies(plain, "rps", 100*ms)
		w.advance(99 * ms)
		w.denies(plain, "rps", ms)
		w.advance(ms)
		w.allows(1, plain)
		w.advance(time.Hour)
		w.hasLeft(3, plain)
	})
}

func TestBucketIsExactWithHugeNumbers(t *testing.T) {
	everywhere(t, func(w *world) {
		const n = 999_999_999_989 // a prime
		w.limits(throttle.Limit{Name: "daily", Rate: throttle.Rate{N: n, Period: throttle.Day}, Unit: "tokens"})
		w.allows(1, tokens(n))
		w.advance(12 * time.Hour)
		w.hasLeft(n/2, tokens(1))
		w.allows(1, tokens(n/2))
		w.advance(12 * time.Hour)
		w.hasLeft(n-n/2, tokens(1))
	})
}

func TestDefaultBurst(t *testing.T) {
	for want, l := range map[int64]throttle.Limit{
		1:    {Rate: throttle.PerMinute(10)},
		8:    {Rate: throttle.PerMinute(500)},
		9000: {Rate: throttle.PerMinute(9000), Unit: "tokens"},
		60:   {Rate: throttle.PerMinute(60), Algorithm: throttle.SlidingWindow},
	} {
		w := &world{T: t, build: throttle.NewLocal}
		l.Name = "l"
		w.limits(l)
		w.hasLeft(want, plain)
	}
}

func TestInitialLevel(t *testing.T) {
	everywhere(t, func(w *world) {
		w.limits(throttle.Limit{Name: "l", Rate: throttle.PerSecond(10), Initial: new(int64(0)), Per: throttle.PerTenant})
		w.denies(plain, "l", 100*ms)
		w.advance(time.Hour)
		w.allows(10, plain)
	})
}

func TestSteppedRefill(t *testing.T) {
	everywhere(t, func(w *world) {
		w.limits(throttle.Limit{Name: "l", Rate: throttle.PerMinute(5), Burst: 8, Stepped: true})
		w.allows(8, plain)
		w.advance(59 * time.Second)
		w.denies(plain, "l", time.Second)
		w.advance(11 * time.Second)
		w.allows(5, plain)
		w.denies(plain, "l", 50*time.Second)
	})
}

func TestWarmUpRampsAndCools(t *testing.T) {
	everywhere(t, func(w *world) {
		w.limits(throttle.Limit{Name: "l", Rate: throttle.PerSecond(10), WarmUp: 5 * time.Second})
		w.allows(1, plain)
		w.denies(plain, "l", 300*ms)
		var last time.Duration
		for start := w.now(); w.now().Sub(start) < 7*time.Second; {
			if p := w.try(plain); !p.Allowed {
				last = p.RetryAfter
				w.advance(last)
			}
		}
		if last != 100*ms {
			w.Fatalf("a warm bucket spaces calls by %v", last)
		}
		w.advance(7 * time.Second)
		w.allows(1, plain)
		w.denies(plain, "l", 300*ms)
	})
}

func TestSlidingWindowIsWeighted(t *testing.T) {
	everywhere(t, func(w *world) {
		w.limits(throttle.Limit{Name: "l", Rate: throttle.PerMinute(100), Algorithm: throttle.SlidingWindow, Unit: "tokens"})
		w.allows(1, tokens(30))
		w.advance(20 * time.Second)
		w.allows(1, tokens(70))
		w.denies(tokens(30), "l", 40*time.Second)
		w.denies(tokens(31), "l", 60*time.Second)
		w.advance(40 * time.Second)
		w.hasLeft(30, tokens(1))
	})
}

func TestFixedWindowsFollowTheCalendar(t *testing.T) {
	for _, c := range []struct {
		name, zone, at string
		period, left   time.Duration
	}{
		{"a minute", "UTC", "2026-03-08 00:00:45", time.Minute, 15 * time.Second},
		{"an hour at +05:30", "Asia/Kolkata", "2026-03-08 10:15:00", time.Hour, 45 * time.Minute},
		{"a 23-hour day", "America/Los_Angeles", "2026-03-08 00:00:00", throttle.Day, 23 * time.Hour},
		{"a 25-hour day", "America/Los_Angeles", "2026-11-01 00:00:00", throttle.Day, 25 * time.Hour},
		{"a day before no midnight", "America/Santiago", "2026-09-05 12:00:00", throttle.Day, 12 * time.Hour},
		{"six hours over a change", "Europe/Berlin", "2026-03-29 01:00:00", 6 * time.Hour, 4 * time.Hour},
		{"a week", "UTC", "2026-12-25 00:00:00", 7 * throttle.Day, 3 * throttle.Day},
		{"a leap February", "Asia/Tokyo", "2028-02-01 00:00:00", throttle.Month, 29 * throttle.Day},
	} {
		t.Run(c.name, func(t *testing.T) {
			everywhere(t, func(w *world) {
				zone, err := time.LoadLocation(c.zone)
				w.ok(err)
				at, err := time.ParseInLocation(time.DateTime, c.at, zone)
				w.ok(err)
				// The limiter is built with a clock that is years off the store's.
				w.limits(throttle.Limit{Name: "l", Rate: throttle.Rate{N: 2, Period: c.period}, Algorithm: throttle.FixedWindow, Location: zone})
				w.advance(at.Sub(w.now()))
				w.allows(2, plain)
				w.denies(plain, "l", c.left)
				w.advance(c.left - ms)
				w.denies(plain, "l", ms)
				w.advance(ms)
				w.allows(2, plain)
			})
		})
	}
}

func TestLeakyBucketSpacesAndOverflows(t *testing.T) {
	everywhere(t, func(w *world) {
		w.limits(throttle.Limit{Name: "l", Rate: throttle.PerSecond(10), Algorithm: throttle.LeakyBucket, Queue: 2})
		w.reserves(plain, 0)
		w.reserves(plain, 100*ms)
		w.reserves(plain, 200*ms)
		if _, err := w.Wait(w.Context(), plain); !errors.Is(err, throttle.ErrQueueFull) {
			w.Fatalf("the third in the queue got %v", err)
		}
		w.advance(time.Hour)
		w.allows(1, plain)
		w.denies(plain, "l", 100*ms)
	})
}

func TestSlotsAreHeldUntilDone(t *testing.T) {
	everywhere(t, func(w *world) {
		w.limits(throttle.Limit{Name: "slots", Concurrency: 2})
		first := w.reserves(plain, 0)
		w.reserves(plain, 0)
		w.cannotReserve(plain, "slots")
		w.ok(first.Done(w.Context()))
		w.ok(first.Done(w.Context()))
		w.reserves(plain, 0)
		w.cannotReserve(plain, "slots")
		if _, err := w.Allow(w.Context(), plain); !errors.Is(err, throttle.ErrNeedsPermit) {
			w.Fatalf("Allow gave %v", err)
		}
	})
}

func TestClockSteppingBackNeitherStallsNorRefills(t *testing.T) {
	for _, algorithm := range []throttle.Algorithm{throttle.TokenBucket, throttle.SlidingWindow, throttle.FixedWindow, throttle.LeakyBucket} {
		t.Run(string(algorithm), func(t *testing.T) {
			onRedis(t, func(w *world) {
				w.limits(throttle.Limit{Name: "l", Rate: throttle.PerSecond(1), Algorithm: algorithm})
				w.allows(1, plain)
				w.advance(-time.Hour)
				w.denies(plain, "l", time.Second)
				w.advance(time.Second)
				w.allows(1, plain)
				w.denies(plain, "l", time.Second)
			})
		})
	}
}

func TestKeysExpireOnlyOnceFull(t *testing.T) {
	f := testredis.FrozenMini(t)
	w := redisWorld(t, f)
	w.limits(throttle.Limit{Name: "l", Rate: throttle.Rate{N: 2, Period: 2 * time.Hour}, Burst: 2, Per: throttle.PerTenant})
	w.allows(2, tenant("a"))
	w.advance(2*time.Hour - time.Second)
	w.hasLeft(1, tenant("a"))
	w.advance(2 * time.Second)
	if keys := f.Client.Keys(t.Context(), "*").Val(); len(keys) != 0 {
		t.Fatalf("a full bucket leaves %q", keys)
	}
}
