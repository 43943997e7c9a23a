package main

import (
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

var limits = []scenario{
	{"window", "a sliding window of 100 in 2 s, 800 tasks, 4 workers", 3, slidingWindow},
	{"in-flight", "8 in flight, 200 ms calls, 400 tasks, 4 workers", 3, inFlight},
	{"fair", "a shared 50/s with 5,000 of one tenant's tasks in line; another sends 10", 3, fair},
	{"tenants", "100 tenants at 2/s each, 22 tasks each", 3, manyTenants},
	{"tokens", "10,000 tokens/s; 1,000 calls estimated at 1,000 that use 200", 3, settledTokens},
}

func slidingWindow(t *trial) {
	f := t.fleet(4, mockapi.Quota{Window: 100, WindowSpan: 2 * time.Second}, "limits: [{name: rolling, rate: 100/2s, algorithm: sliding-window}]")
	record, _ := t.drain(f, rig.Tasks{N: 800, Plain: true})
	t.percent("quota use", record.Use(50, 100)).atLeast(95)
	t.exactly(record)
}

func inFlight(t *trial) {
	f := t.fleet(4, mockapi.Quota{}, "limits: [{name: in-flight, concurrency: 8}]")
	record, _ := t.drain(f, rig.Tasks{N: 400, Plain: true, Body: mockapi.Body{Millis: 200}})
	t.count("most in flight", record.MostInFlight).atMost(8)
	t.percent("slots busy", 400*0.2/8/(record.Span().Seconds()+0.2)).atLeast(90)
}

func ofTenant(name string) func(mockapi.Call) bool {
	return func(c mockapi.Call) bool { return c.Tenant == name }
}

// awaitTenant waits for n of a tenant's calls, and returns the seconds from start to the last.
func (t *trial) awaitTenant(f *rig.Fleet, name string, n int, start time.Time) float64 {
	var calls []mockapi.Call
	testredis.Eventually(t, 5*time.Minute, "the quiet tenant is served", func() bool {
		calls = f.API.Record().Where(ofTenant(name)).Calls
		return len(calls) >= n
	})
	return calls[n-1].At.Sub(start).Seconds()
}

func fair(t *trial) {
	t.part(func(t *trial) {
		f := t.bucketFleet(4, 50, 5)
		f.Enqueue(rig.Tasks{N: 5000, Plain: true, Body: mockapi.Body{Tenant: "busy"}})
		time.Sleep(5 * time.Second)
		start := time.Now()
		f.Enqueue(rig.Tasks{N: 10, Plain: true, Body: mockapi.Body{Tenant: "quiet"}})
		t.note("the 10 are done after", t.awaitTenant(f, "quiet", 10, start), " s").atMost(2)
		time.Sleep(10 * time.Second)
		t.percent("quota use", f.API.Record().Use(50, 5)).atLeast(97)
		t.exactly(f.API.Record())
	})
	if hasTemporal() {
		t.part(temporalFair)
	}
	if hasBullMQ() {
		f := t.bucketFleet(0, 50, 5)
		t.bullWorkers(f, 5, 100)
		t.bullEnqueue(f, 5000, "busy")
		t.bullEnqueue(f, 10, "quiet")
		time.Sleep(15 * time.Second)
		t.count("BullMQ's free edition: done after 15 s", len(f.API.Record().Where(ofTenant("quiet")).Calls))
	}
}

// among spreads tasks over so many tenants.
func among(tenants int) func(int, *mockapi.Body) {
	return func(i int, body *mockapi.Body) { body.Tenant = "tenant-" + strconv.Itoa(i%tenants) }
}

func manyTenants(t *trial) {
	f := t.fleet(4, mockapi.Quota{TenantRate: 2, TenantBurst: 2}, "limits: [{name: per-user, rate: 2/s, per: tenant}]")
	record, _ := t.drain(f, rig.Tasks{N: 2200, Plain: true, Vary: among(100)})
	t.percent("quota use", record.Use(200, 200)).atLeast(85)
	t.exactly(record)
}

func settledTokens(t *trial) {
	f := t.fleet(4, mockapi.Quota{TokenRate: 10_000}, "dialect: openai, limits: [{name: tokens, rate: 10000/s, unit: tokens}]")
	record, _ := t.drain(f, rig.Tasks{N: 1000, Plain: true, Body: mockapi.Body{MaxTokens: 1000, Uses: 200, Millis: 20}})
	t.percent("token use", record.Use(50, 50)).atLeast(90)
	t.exactly(record)
}
