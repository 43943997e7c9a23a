package main

import (
	"context"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
)

var faults = []scenario{
	{"outage", "30 s of 500s at 30/s; tasks with no retries, 2 workers", 3, outage},
	{"overloaded", "2% of calls get 529, at 50/s, in the dialect `anthropic`", 3, overloaded},
	{"bad-row", "one task of 1,000 always gets 429, at 50/s", 3, badRow},
	{"crash", "a worker is killed with 8 calls in flight; tasks with no retries", 3, crash},
}

var oneAttempt = []asynq.Option{asynq.MaxRetry(0)}

func (t *trial) failed(f *rig.Fleet) int {
	n, err := broker.Archived(context.Background(), f.Redis, "default")
	rig.Must(t, err)
	return int(n)
}

func outage(t *trial) {
	f := t.bucketFleet(2, 30, 3)
	f.Enqueue(rig.Tasks{N: 1200, Options: oneAttempt})
	f.AwaitCalls(60, time.Minute)
	f.API.Misbehave(func(mockapi.Body) int { return http.StatusInternalServerError })
	time.Sleep(30 * time.Second)
	f.API.Misbehave(nil)
	const span = 10 * time.Second
	from := time.Now().Add(20 * time.Second)
	time.Sleep(time.Until(from.Add(span)))
	record := f.API.Record()
	t.count("failed tasks", t.failed(f)).atMost(0)
	t.count("calls into the outage", record.Faults).atMost(60)
	t.percent("use from 20 s after it", float64(len(record.Between(from, span).Calls))/30/span.Seconds()).atLeast(90)
}

func overloaded(t *trial) {
	f := t.fleet(2, mockapi.Quota{Rate: 50, Burst: 5}, "dialect: anthropic, limits: [{name: requests, rate: 50/s, burst: 5}]")
	random := rand.New(rand.NewPCG(1, 529))
	f.API.Misbehave(func(mockapi.Body) int {
		if random.IntN(50) == 0 {
			return 529
		}
		return 0
	})
	f.Enqueue(rig.Tasks{N: 1500, Options: oneAttempt})
	t.percent("use of the quota", f.AwaitCalls(1400, 5*time.Minute).Use(50, 5)).atLeast(90)
	t.count("failed tasks", t.failed(f)).atMost(0)
}

func badRow(t *trial) {
	f := t.bucketFleet(2, 50, 5)
	f.API.Misbehave(func(body mockapi.Body) int {
		if body.ID == "100" {
			return http.StatusTooManyRequests
		}
		return 0
	})
	f.Enqueue(rig.Tasks{N: 1000})
	t.percent("use of the quota", f.AwaitCalls(999, 5*time.Minute).Use(50, 5)).atLeast(85)
	for start := time.Now(); t.failed(f) == 0 && time.Since(start) < time.Minute; {
		time.Sleep(200 * time.Millisecond)
	}
	t.count("failed tasks", t.failed(f)).atLeast(1)
}

func crash(t *trial) {
	f := t.bucketFleet(1, 50, 10)
	f.Enqueue(rig.Tasks{N: 8, Body: mockapi.Body{Millis: 3000}, Options: oneAttempt})
	f.AwaitCalls(8, time.Minute)
	f.Workers[0].Kill()
	killed := time.Now()
	for f.AddWorkers(1); len(f.API.Record().Calls) < 16 && time.Since(killed) < 3*time.Minute; {
		time.Sleep(50 * time.Millisecond)
	}
	t.note("all run again after", time.Since(killed).Seconds(), " s").atMost(15)
	t.count("failed tasks", t.failed(f)).atMost(0)
}
