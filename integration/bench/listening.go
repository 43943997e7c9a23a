package main

import (
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
)

var listening = []scenario{
	{"refusals", "the config says 200/s; the API allows 50/s (burst 50) and sends only 429 with `Retry-After`; 1,500 tasks, 4 workers", 3, refusals},
	{"headers", "the same, with OpenAI's headers", 3, headers},
	{"rival", "another client takes half of 100/s for 20 s, then leaves", 3, rival},
	{"random-429s", "5% of calls get 429 at random, at 50/s; tasks with no retries, 2 workers", 3, randomRefusals},
	accountsScenario,
}

const tooFast = "limits: [{name: requests, rate: 200/s}]"

var realQuota = mockapi.Quota{Rate: 50, Burst: 50}

func refusals(t *trial) {
	t.part(func(t *trial) {
		record, _ := t.drain(t.fleet(4, realQuota, tooFast), rig.Tasks{N: 1500, Plain: true})
		t.count("refusals", record.Refused).atMost(30)
		t.percent("use of the real quota", record.Use(50, 50)).atLeast(85)
	})
	t.beside(func(t *trial) {
		f := t.fleet(0, realQuota, tooFast)
		t.baseline(f, 4, 200, 200, false)
		record, _ := t.drain(f, rig.Tasks{N: 1500, Plain: true})
		t.count("baseline: refusals", record.Refused)
	})
	if hasBullMQ() {
		f := t.fleet(0, realQuota, tooFast)
		t.bullWorkers(f, 200, 1000)
		t.bullEnqueue(f, 1500, "")
		t.count("BullMQ: refusals", f.AwaitCalls(1500, 5*time.Minute).Refused)
	}
}

func headers(t *trial) {
	quota := realQuota
	quota.Headers = true
	record, _ := t.drain(t.fleet(4, quota, "dialect: openai, "+tooFast), rig.Tasks{N: 1500, Plain: true})
	t.count("refusals", record.Refused).atMost(5)
	t.percent("use of the real quota", record.Use(50, 50)).atLeast(95)
}

func rival(t *trial) {
	f := t.bucketFleet(4, 100, 20)
	f.Enqueue(rig.Tasks{N: 8000})
	time.Sleep(3 * time.Second)
	start := time.Now()
	for i := range 1000 {
		time.Sleep(time.Until(start.Add(time.Duration(i) * 20 * time.Millisecond)))
		f.API.Take()
	}
	left := time.Now()
	const span = 3 * time.Second
	for time.Since(left) < time.Minute && len(f.API.Record().Between(time.Now().Add(-span), span).Calls) < 270 {
		time.Sleep(100 * time.Millisecond)
	}
	t.note("above 90% over 3 s, after", time.Since(left).Seconds(), " s").atMost(30)
	t.count("refusals", f.API.Record().Refused)
}

func randomRefusals(t *trial) {
	f, random := t.bucketFleet(2, 50, 5), rand.New(rand.NewPCG(1, 23))
	f.API.Misbehave(func(mockapi.Body) int {
		if random.IntN(20) == 0 {
			return http.StatusTooManyRequests
		}
		return 0
	})
	const span = 30 * time.Second
	f.Enqueue(rig.Tasks{N: 2000, Options: oneAttempt})
	start := f.AwaitCalls(1, time.Minute).Calls[0].At
	time.Sleep(time.Until(start.Add(span)))
	t.percent("use of the quota in the first 30 s", float64(len(f.API.Record().Between(start, span).Calls))/(50*span.Seconds())).atLeast(80)
	t.count("failed tasks", t.failed(f)).atMost(0)
}
