package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/throttle"
)

const (
	perSecond = 5000
	turns     = 10
	turn      = 200 * time.Millisecond
)

// decide prints the decisions a second of Sluice and of redis_rate, and how many
// Sluice admitted past the quota. The two take short turns, to meet the same noise.
func decide(rdb *redis.Client) error {
	ctx := context.Background()
	limit := throttle.Limit{Name: "requests", Rate: throttle.PerSecond(perSecond)}
	if *keys > 1 {
		limit.Per = throttle.PerTenant
	}
	ours, err := throttle.New(rdb, throttle.Policy{Name: "api", Limits: []throttle.Limit{limit}})
	if err != nil {
		return err
	}
	theirs := redis_rate.NewLimiter(rdb)
	var admitted atomic.Int64
	var ourRate, theirRate float64
	start := time.Now()
	for range turns {
		theirRate += race(func(key string) error {
			_, err := theirs.Allow(ctx, key, redis_rate.PerSecond(perSecond))
			return err
		})
		ourRate += race(func(key string) error {
			probe, err := ours.Allow(ctx, throttle.Request{Tenant: key})
			if probe.Allowed {
				admitted.Add(1)
			}
			return err
		})
	}
	quota := int64(float64(*keys) * perSecond * (1 + time.Since(start).Seconds()))
	fmt.Println(ourRate/turns, theirRate/turns, max(admitted.Load()-quota, 0))
	return nil
}

func race(ask func(key string) error) float64 {
	var decided atomic.Int64
	var all sync.WaitGroup
	start := time.Now()
	for range *callers {
		all.Go(func() {
			for time.Since(start) < turn {
				if err := ask(strconv.Itoa(rand.IntN(*keys))); err != nil {
					log.Fatal(err)
				}
				decided.Add(1)
			}
		})
	}
	all.Wait()
	return float64(decided.Load()) / time.Since(start).Seconds()
}
