package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

var scale = []scenario{
	{"quiet", "a quiet tenant's task, just after another enqueued 100,000 at 200/s", 3, quietTenant},
	{"million", "100,000 tasks of 10,000 tenants waiting at 200/s, then 1,000,000 of 100,000", 1, million},
	{"idle", "an idle worker", 1, idle},
}

func quietTenant(t *trial) {
	f := t.bucketFleet(4, 200, 20)
	f.Enqueue(rig.Tasks{N: 100_000, Body: mockapi.Body{Tenant: "busy"}})
	start := time.Now()
	f.Enqueue(rig.Tasks{N: 1, Body: mockapi.Body{Tenant: "quiet"}})
	t.note("starts after", t.awaitTenant(f, "quiet", 1, start), " s").atMost(1)
}

type cost struct{ cpu, bytes, status, slowest float64 }

func million(t *trial) {
	var asynqBytes float64
	t.part(func(t *trial) {
		f := t.fleet(0, mockapi.Quota{}, "")
		before := t.load(f.Redis)
		f.Enqueue(rig.Tasks{N: 100_000, Plain: true, Vary: among(10_000), Options: []asynq.Option{asynq.ProcessIn(time.Hour)}})
		used, _ := t.since(f.Redis, before)
		asynqBytes = used.memory / 100_000
	})
	var small, large cost
	t.part(func(t *trial) { small = t.longLine(100_000, 10_000) })
	t.part(func(t *trial) { large = t.longLine(1_000_000, 100_000) })
	t.note("Redis CPU a task, larger against smaller", large.cpu/small.cpu, "×").atMost(1.3)
	t.note("Redis CPU for a status, larger against smaller", large.status/small.status, "×")
	t.note("bytes of a scheduled task in asynq alone", asynqBytes, "")
	t.note("bytes a waiting task beyond that", max(small.bytes, large.bytes)-asynqBytes, "").atMost(250)
	t.note("the slowest script while draining", max(small.slowest, large.slowest), " ms").atMost(10)
}

func (t *trial) longLine(tasks, tenants int) (c cost) {
	ctx := context.Background()
	f := t.fleet(4, mockapi.Quota{Rate: 200, Burst: 20}, "limits: [{name: requests, rate: 200/s, burst: 20}, {name: per-user, rate: 10/s, per: tenant}]")
	before := t.load(f.Redis)
	f.Enqueue(rig.Tasks{N: tasks, Vary: among(tenants)})
	time.Sleep(2 * time.Second)
	used, _ := t.since(f.Redis, before)
	c.bytes = used.memory / float64(f.Waiting())

	testredis.Do(t, f.Redis, "CONFIG", "SET", "slowlog-log-slower-than", "500", "slowlog-max-len", "100000")
	testredis.Do(t, f.Redis, "SLOWLOG", "RESET")
	before = t.load(f.Redis)
	time.Sleep(20 * time.Second)
	used, _ = t.since(f.Redis, before)
	c.cpu = used.cpu / float64(len(f.API.Record().Between(before.at, 20*time.Second).Calls))

	f.Run("worker", "pause", "api")
	limiter := f.Limiter()
	before = t.load(f.Redis)
	for range 2000 {
		_, err := limiter.Survey(ctx)
		rig.Must(t, err)
	}
	used, _ = t.since(f.Redis, before)
	c.status = used.cpu
	for _, entry := range f.Redis.SlowLogGet(ctx, -1).Val() {
		if strings.HasPrefix(entry.Args[0], "eval") {
			c.slowest = max(c.slowest, entry.Duration.Seconds()*1000)
		}
	}
	return c
}

func idle(t *trial) {
	for _, policies := range []int{1, 100} {
		t.part(func(t *trial) {
			f := t.bucketFleet(0, 10, 10)
			config := "apis:\n  api: &api {base_url: " + f.API.URL + ", limits: [{name: requests, rate: 10/s}]}\n"
			for i := 1; i < policies; i++ {
				config += fmt.Sprintf("  api%d: *api\n", i)
			}
			f.Config = rig.WriteFile(t, "many.yaml", config)
			f.AddWorkers(1)
			time.Sleep(2 * time.Second)
			before := t.load(f.Redis)
			time.Sleep(15 * time.Second)
			used, seconds := t.since(f.Redis, before)
			t.note(fmt.Sprintf("Redis commands a second, those inside scripts too; policies: %d", policies), used.commands/seconds, "").atMost(30)
		})
	}
}
