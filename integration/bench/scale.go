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
	{"million", "100,000 tasks of 10,000 tenants waiting at 200/s, and 1,000,000 of 100,000", 3, million},
	{"status", "1,000 tasks of 100 tenants waiting, and 1,000,000 of 100,000", 3, statusCost},
	{"idle", "an idle worker", 3, idle},
}

func quietTenant(t *trial) {
	f := t.bucketFleet(4, 200, 20)
	f.Enqueue(rig.Tasks{N: 100_000, Body: mockapi.Body{Tenant: "busy"}})
	start := time.Now()
	f.Enqueue(rig.Tasks{N: 1, Body: mockapi.Body{Tenant: "quiet"}})
	t.note("starts after", t.awaitTenant(f, "quiet", 1, start), " s").atMost(1)
}

// million drains both lines at once, so that the machine's noise falls on both.
func million(t *trial) {
	bare, named := t.scheduledBytes(true), t.scheduledBytes(false)
	large, largeBytes := t.longLine(1_000_000, 100_000)
	small, smallBytes := t.longLine(100_000, 10_000)

	const span = 40 * time.Second
	var before [2]load
	var cpu [2]float64
	var slowest time.Duration
	fleets := [2]*rig.Fleet{small, large}
	for i, f := range fleets {
		testredis.Do(t, f.Redis, "CONFIG", "SET", "slowlog-log-slower-than", "500", "slowlog-max-len", "100000")
		testredis.Do(t, f.Redis, "SLOWLOG", "RESET")
		before[i] = t.load(f.Redis)
	}
	time.Sleep(span)
	for i, f := range fleets {
		used, _ := t.since(f.Redis, before[i])
		cpu[i] = used.cpu / float64(len(f.API.Record().Between(before[i].at, span).Calls))
		for _, entry := range f.Redis.SlowLogGet(context.Background(), -1).Val() {
			if strings.HasPrefix(entry.Args[0], "eval") {
				slowest = max(slowest, entry.Duration)
			}
		}
	}
	t.note("Redis CPU a task, larger against smaller", cpu[1]/cpu[0], "×").atMost(1.3)
	t.note("bytes of a scheduled task in asynq alone", bare, "")
	t.note("bytes a waiting task beyond that", max(smallBytes, largeBytes)-bare, "").atMost(350)
	t.note("of those, the header that names its tenant", named-bare, "")
	t.note("the slowest script while draining", slowest.Seconds()*1000, " ms").atMost(10)
}

// scheduledBytes is the memory of a task that is scheduled, and in no line.
func (t *trial) scheduledBytes(plain bool) (bytes float64) {
	t.part(func(t *trial) {
		f := t.fleet(0, mockapi.Quota{}, "")
		before := t.load(f.Redis)
		f.Enqueue(rig.Tasks{N: 100_000, Plain: plain, Vary: among(10_000), Options: []asynq.Option{asynq.ProcessIn(time.Hour)}})
		used, _ := t.since(f.Redis, before)
		bytes = used.memory / 100_000
	})
	return bytes
}

// longLine starts a fleet with tasks in line, and returns the memory of each.
func (t *trial) longLine(tasks, tenants int) (*rig.Fleet, float64) {
	f := t.fleet(4, mockapi.Quota{Rate: 200, Burst: 20}, "limits: [{name: requests, rate: 200/s, burst: 20}, {name: per-user, rate: 10/s, per: tenant}]")
	before := t.load(f.Redis)
	f.Enqueue(rig.Tasks{N: tasks, Vary: among(tenants)})
	time.Sleep(2 * time.Second)
	used, _ := t.since(f.Redis, before)
	return f, used.memory / float64(f.Waiting())
}

// statusCost reads the two lines in turns, so that the machine's noise falls on both.
func statusCost(t *trial) {
	var fleets [2]*rig.Fleet
	for i, tasks := range []int{1000, 1_000_000} {
		f := t.bucketFleet(1, 200, 20)
		f.Run("worker", "pause", "api")
		f.Enqueue(rig.Tasks{N: tasks, Vary: among(tasks / 10)})
		f.Workers[0].Stop()
		fleets[i] = f
	}
	var whole, line [2]float64
	for range 10 {
		for i, f := range fleets {
			limiter := f.Limiter()
			whole[i] += t.cpuOf(f, 20, func() { f.Run("worker", "status", "--json") })
			line[i] += t.cpuOf(f, 500, func() {
				_, err := limiter.Survey(context.Background())
				rig.Must(t, err)
			})
		}
	}
	t.note("Redis CPU for `worker status`, larger against smaller", whole[1]/whole[0], "×")
	t.note("the same for its script that surveys the line", line[1]/line[0], "×")
}

// cpuOf is the CPU that a fleet's Redis spends while something is done n times.
func (t *trial) cpuOf(f *rig.Fleet, n int, do func()) float64 {
	before := t.load(f.Redis)
	for range n {
		do()
	}
	used, _ := t.since(f.Redis, before)
	return used.cpu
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
