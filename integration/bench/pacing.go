package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

var pacing = []scenario{
	{"steady", "4 workers, 4,000 tasks, 200/s, burst 20", 3, steady},
	{"slow", "4 workers, 300 tasks, 20/s, burst 1", 3, slow},
	{"slow-calls", "one worker with the defaults; calls of 6 s at 25/s, 1,000 tasks", 3, slowCalls},
	{"two-apis", "one worker; one API's calls take 20 s, and another allows 20/s", 3, twoAPIs},
	{"backlog", "2 workers, 50,000 tasks behind 10/s", 3, backlog},
	{"no-retries", "4 workers, 14,000 tasks with `MaxRetry(0)`, 400/s", 3, noRetries},
}

// bucket is a quota, and the config that matches it.
func bucket(rate, burst int) (mockapi.Quota, string) {
	return mockapi.Quota{Rate: float64(rate), Burst: float64(burst)}, fmt.Sprintf("limits: [{name: requests, rate: %d/s, burst: %d}]", rate, burst)
}

func (t *trial) bucketFleet(workers, rate, burst int) *rig.Fleet {
	quota, settings := bucket(rate, burst)
	return t.fleet(workers, quota, settings)
}

// drain enqueues tasks, and returns what the API saw and what it all cost Redis.
func (t *trial) drain(f *rig.Fleet, tasks rig.Tasks) (mockapi.Record, load) {
	before := t.load(f.Redis)
	f.Enqueue(tasks)
	f.Drain(10 * time.Minute)
	used, _ := t.since(f.Redis, before)
	time.Sleep(time.Second) // a repeat would come late
	return f.API.Record(), used
}

func (t *trial) baselines(n, rate, burst int) {
	for _, jitter := range []bool{true, false} {
		t.beside(func(t *trial) {
			name := map[bool]string{true: "baseline with jitter: ", false: "baseline without: "}[jitter]
			f := t.bucketFleet(0, rate, burst)
			t.baseline(f, 4, rate, burst, jitter)
			record, used := t.drain(f, rig.Tasks{N: n, Plain: true})
			t.percent(name+"quota use", record.Use(float64(rate), float64(burst)))
			t.note(name+"scripts a task", used.scripts/float64(n), "")
		})
	}
}

func steady(t *trial) {
	t.part(func(t *trial) {
		record, used := t.drain(t.bucketFleet(4, 200, 20), rig.Tasks{N: 4000, Plain: true})
		t.percent("quota use", record.Use(200, 20)).atLeast(98)
		t.exactly(record)
		t.note("Redis scripts a task", used.scripts/4000, "").atMost(10)
	})
	t.baselines(4000, 200, 20)
}

func slow(t *trial) {
	t.part(func(t *trial) {
		record, _ := t.drain(t.bucketFleet(4, 20, 1), rig.Tasks{N: 300, Plain: true})
		t.percent("quota use", record.Use(20, 1)).atLeast(97)
		t.exactly(record)
	})
	t.baselines(300, 20, 1)
}

func slowCalls(t *trial) {
	record, _ := t.drain(t.bucketFleet(1, 25, 25), rig.Tasks{N: 1000, Body: mockapi.Body{Millis: 6000}})
	t.percent("quota use", record.Use(25, 25)).atLeast(95)
	t.exactly(record)
}

func twoAPIs(t *trial) {
	for _, concurrency := range []string{"", "concurrency: 32\n"} {
		t.part(func(t *trial) {
			quota, settings := bucket(20, 20)
			f := t.fleet(0, quota, settings)
			slow := mockapi.Start(mockapi.Quota{})
			t.Cleanup(slow.Close)
			f.Config = rig.WriteFile(t, "two.yaml", fmt.Sprintf("%sapis:\n  api: {base_url: %q, %s}\n  slow: {base_url: %q, %[3]s}\n",
				concurrency, f.API.URL, settings, slow.URL))
			f.AddWorkers(1)
			rows := strings.Repeat(string(rig.Payload(mockapi.Body{Millis: 20_000}))+"\n", 600)
			f.Run("enqueue", rig.WriteFile(t, "slow.jsonl", rows), "--api", "slow")
			time.Sleep(3 * time.Second)
			record, _ := t.drain(f, rig.Tasks{N: 600})
			t.percent("the other's quota use, with "+cmp.Or(strings.TrimSpace(concurrency), "the defaults"), record.Use(20, 20)).atLeast(90)
			f.Workers[0].Kill()
		})
	}
}

func backlog(t *trial) {
	const n = 50_000
	t.part(func(t *trial) {
		f := t.bucketFleet(0, 10, 10)
		f.Enqueue(rig.Tasks{N: n, Plain: true})
		start := time.Now()
		f.AddWorkers(2)
		testredis.Eventually(t, 5*time.Minute, "all are in line", func() bool { return f.Waiting()+len(f.API.Record().Calls) >= n-5 })
		t.note("all in line after", time.Since(start).Seconds(), " s").atMost(30)
		before := t.load(f.Redis)
		time.Sleep(20 * time.Second)
		used, seconds := t.since(f.Redis, before)
		t.percent("then, rate reached", float64(len(f.API.Record().Between(before.at, 20*time.Second).Calls))/200).atLeast(98)
		t.note("then, scripts a second", used.scripts/seconds, "").atMost(400)
		t.exactly(f.API.Record())
	})
	t.beside(func(t *trial) {
		f := t.bucketFleet(0, 10, 10)
		f.Enqueue(rig.Tasks{N: n, Plain: true})
		t.baseline(f, 2, 10, 10, false)
		before := t.load(f.Redis)
		time.Sleep(10 * time.Second)
		used, seconds := t.since(f.Redis, before)
		t.note("baseline: scripts a second", used.scripts/seconds, "")
	})
}

func noRetries(t *trial) {
	tasks := rig.Tasks{N: 14_000, Plain: true, Options: []asynq.Option{asynq.MaxRetry(0)}}
	t.part(func(t *trial) {
		record, _ := t.drain(t.bucketFleet(4, 400, 40), tasks)
		t.count("tasks run", record.Distinct()).atLeast(14_000)
		t.percent("quota use", record.Use(400, 40)).atLeast(90)
		t.exactly(record)
	})
	t.beside(func(t *trial) {
		f := t.bucketFleet(0, 400, 40)
		t.baseline(f, 4, 400, 40, true)
		f.Enqueue(tasks)
		testredis.Eventually(t, time.Minute, "the queue is empty", func() bool {
			info, err := asynq.NewInspectorFromRedisClient(f.Redis).GetQueueInfo("default")
			return err == nil && info.Size == info.Archived
		})
		t.count("baseline: tasks run", f.API.Record().Distinct())
	})
}
