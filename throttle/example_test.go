package throttle_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/sluice/sluice/throttle"
)

// local stands in for throttle.New, which takes a Redis client and answers alike.
func local(limits ...throttle.Limit) *throttle.Limiter {
	limiter, err := throttle.NewLocal(throttle.Policy{Name: "api", Limits: limits})
	if err != nil {
		log.Fatal(err)
	}
	return limiter
}

func ExampleLimiter_Allow() {
	limiter := local(throttle.Limit{Name: "per-user", Rate: throttle.PerMinute(1), Burst: 2, Per: throttle.PerTenant})
	for _, user := range []string{"acme", "acme", "acme", "globex"} {
		probe, err := limiter.Allow(context.Background(), throttle.Request{Tenant: user})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(user, probe.Allowed, probe.Remaining, probe.RetryAfter.Round(time.Minute))
	}
	// Output:
	// acme true 1 0s
	// acme true 0 0s
	// acme false 0 1m0s
	// globex true 1 0s
}

func ExampleLimiter_Wait() {
	ctx := context.Background()
	limiter := local(
		throttle.Limit{Name: "tokens", Rate: throttle.Rate{N: 10_000, Period: throttle.Day}, Unit: "tokens"},
		throttle.Limit{Name: "in-flight", Concurrency: 8},
	)
	permit, err := limiter.Wait(ctx, throttle.Request{Cost: throttle.Cost{"tokens": 4000}})
	if err != nil {
		log.Fatal(err)
	}
	// The call goes here, with permit.Context(ctx). It turns out to use 500 tokens.
	permit.Settle(throttle.Cost{"tokens": 500})
	if err := permit.Done(ctx); err != nil {
		log.Fatal(err)
	}

	probe, err := limiter.Peek(ctx, throttle.Request{Cost: throttle.Cost{"tokens": 4000}})
	fmt.Println(probe.Remaining, probe.Limit, err)
	// Output: 9500 tokens <nil>
}

func ExampleLimiter_Reserve() {
	ctx := context.Background()
	limiter := local(throttle.Limit{Name: "requests", Rate: throttle.PerMinute(1)})
	for range 3 {
		permit, err := limiter.Reserve(ctx, throttle.Request{}, 90*time.Second)
		if denied, ok := errors.AsType[*throttle.DeniedError](err); ok {
			fmt.Println("too far off:", denied.Probe.RetryAfter.Round(time.Minute))
		} else if err == nil {
			fmt.Println("booked in", permit.Delay().Round(time.Minute))
		}
	}
	// Output:
	// booked in 0s
	// booked in 1m0s
	// too far off: 2m0s
}

func ExampleLimiter_Override() {
	ctx := context.Background()
	limiter := local(throttle.Limit{Name: "per-user", Rate: throttle.PerSecond(2), Per: throttle.PerTenant})
	if err := limiter.Override(ctx, "per-user", "acme", throttle.Quota{Rate: throttle.PerSecond(50)}); err != nil {
		log.Fatal(err)
	}
	for _, user := range []string{"acme", "globex"} {
		probe, err := limiter.Peek(ctx, throttle.Request{Tenant: user})
		fmt.Println(user, probe.Capacity, err)
	}
	// Output:
	// acme 50 <nil>
	// globex 2 <nil>
}

func ExamplePriceExtras() {
	perImage, _ := throttle.ParseMoney("0.04")
	budget, _ := throttle.ParseBudget("1.00/month")
	limiter, _ := throttle.NewLocal(throttle.Policy{
		Name: "images", Limits: []throttle.Limit{{Name: "budget", Spend: budget}},
		Prices: map[string]throttle.Price{"painter": {Extras: &throttle.PriceExtras{Each: map[string]throttle.Money{"images": perImage}}}},
	})
	ctx := context.Background()
	left := func() throttle.Money {
		level, _ := limiter.Level(ctx, "budget", "")
		return throttle.Money(level.Remaining)
	}

	permit, _ := limiter.Wait(ctx, throttle.Request{Keys: map[string]string{"model": "painter"}, Cost: throttle.Cost{"images": 4}})
	fmt.Println("with four reserved:", left())
	permit.Settle(throttle.Cost{"images": 3})
	_ = permit.Done(ctx)
	fmt.Println("with three made:", left())
	// Output:
	// with four reserved: 0.84
	// with three made: 0.88
}
