package main

import (
	"syscall"
	"time"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

var production = []scenario{
	{"cluster", "a three-master Cluster; 200/s shared, 20/s for each of 20 tenants, 32 in flight; 4,000 calls of 50 ms", 3, cluster},
	{"restart", "4 workers restarted in turn at 100/s, with one call in 200 lasting 20 s", 3, rollingRestart},
}

func cluster(t *trial) {
	f := rig.NewFleet(t, testredis.StartCluster(t).URL(), mockapi.Quota{Rate: 200, Burst: 20, TenantRate: 20, TenantBurst: 20},
		"limits: [{name: requests, rate: 200/s, burst: 20}, {name: per-user, rate: 20/s, per: tenant}, {name: in-flight, concurrency: 32}]")
	f.AddWorkers(4)
	f.Enqueue(rig.Tasks{N: 4000, Plain: true, Body: mockapi.Body{Millis: 50}, Vary: among(20)})
	record := f.Drain(5 * time.Minute)
	t.percent("quota use", record.Use(200, 20)).atLeast(95)
	t.count("most in flight", record.MostInFlight).atMost(32)
	t.exactly(record)
}

func rollingRestart(t *trial) {
	f := t.bucketFleet(4, 100, 10)
	f.Enqueue(rig.Tasks{N: 4000, Plain: true, Vary: func(i int, body *mockapi.Body) {
		if i%200 == 0 && i < 2000 {
			body.Millis = 20_000
		}
	}})
	old := f.Workers
	for _, w := range old {
		time.Sleep(4 * time.Second)
		w.Signal(syscall.SIGTERM)
		f.AddWorkers(1)
	}
	f.Drain(5 * time.Minute)
	for _, w := range old {
		w.Wait()
	}
	t.percent("quota use", f.API.Record().Use(100, 10)).atLeast(95)
	t.exactly(f.API.Record())
}
