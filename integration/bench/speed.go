package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

var speed = []scenario{
	{"hot-key", "limiter decisions, 64 callers on one key", 5, decisions(64, 1, 4)},
	{"many-keys", "the same over 10,000 keys", 5, decisions(64, 10_000, 1.5)},
	{"one-caller", "the same with one caller", 5, decisions(1, 1, 0.85)},
	{"unbound", "4 × 10,000 empty tasks when no limit binds, 32 at once", 5, unbound},
	{"cpu", "Redis CPU a task, to enqueue and drain 4,000 at 200/s", 3, redisCPU},
	{"cpu-backlog", "Redis CPU a task, to drain at 200/s 4,000 that a plain asynq client sent beforehand, with calls of 5 to 150 ms", 3, backlogCPU},
	{"top-rate", "4 workers, a burst of 100 ms, 15 s of tasks in line", 3, topRate},
}

func decisions(callers, keys int, target float64) func(*trial) {
	return func(t *trial) {
		p := t.peer("decide", "-redis", testredis.Start(t).URL(), "-callers", fmt.Sprint(callers), "-keys", fmt.Sprint(keys))
		var ours, theirs float64
		var excess int
		p.Wait()
		if _, err := fmt.Sscan(p.Output(), &ours, &theirs, &excess); err != nil {
			t.Fatalf("%s", p.Output())
		}
		t.note("decisions a second", ours, "")
		t.note("against redis_rate", ours/theirs, "×").atLeast(target)
		t.count("admitted past the quota", excess).atMost(0)
	}
}

func unbound(t *trial) {
	var bare, paced float64
	for range 4 { // in turns, to meet the same noise
		t.part(func(t *trial) { bare += t.emptyTasks(false) / 4 })
		t.part(func(t *trial) { paced += t.emptyTasks(true) / 4 })
	}
	t.note("tasks a second", paced, "")
	t.percent("against bare asynq", paced/bare).atLeast(80)
}

// emptyTasks returns the tasks a second of one server in this process.
func (t *trial) emptyTasks(paced bool) float64 {
	const n = 10_000
	f := t.fleet(0, mockapi.Quota{}, "")
	f.Enqueue(rig.Tasks{N: n, Plain: true})
	var ran atomic.Int64
	done := make(chan struct{})
	var handler asynq.Handler = asynq.HandlerFunc(func(context.Context, *asynq.Task) error {
		if ran.Add(1) == n {
			close(done)
		}
		return nil
	})
	config := asynq.Config{Concurrency: 32, LogLevel: asynq.ErrorLevel}
	server := asynq.NewServerFromRedisClient(f.Redis, config)
	if paced {
		limiter, err := throttle.New(f.Redis, throttle.Policy{Name: "api", Limits: []throttle.Limit{{Name: "requests", Rate: throttle.PerSecond(1_000_000)}}})
		rig.Must(t, err)
		pacer := worker.NewPacer(f.Redis, worker.Options{Logger: zap.NewNop()})
		server, handler = asynq.NewServer(pacer.Adopt(config)), pacer.Wrap(limiter, handler)
	}
	start := time.Now()
	rig.Must(t, server.Start(handler))
	t.Cleanup(server.Shutdown)
	<-done
	return n / time.Since(start).Seconds()
}

func redisCPU(t *trial) {
	var ours, plain float64
	for cpu, tasks := range map[*float64]rig.Tasks{&ours: {N: 4000}, &plain: {N: 4000, Plain: true}} {
		t.part(func(t *trial) {
			_, used := t.drain(t.bucketFleet(4, 200, 20), tasks)
			*cpu = used.cpu / 4000
		})
	}
	t.note("from Sluice's client", ours, " µs")
	t.note("from a plain asynq client", plain, " µs")
	if hasBullMQ() {
		f := t.bucketFleet(0, 200, 20)
		t.bullWorkers(f, 20, 100)
		before := t.load(f.Redis)
		t.bullEnqueue(f, 4000, "")
		f.AwaitCalls(4000, 5*time.Minute)
		used, _ := t.since(f.Redis, before)
		t.note("BullMQ", used.cpu/4000, " µs")
		t.note("Sluice's client against BullMQ", ours*4000/used.cpu, "×").atMost(1.1)
		t.note("a plain client against BullMQ", plain*4000/used.cpu, "×").atMost(2.5)
	}
}

func backlogCPU(t *trial) {
	const tasks = 4000
	callMillis := []int{5, 50, 20, 150, 10, 80, 35}
	drain := func(t *trial, f *rig.Fleet, startWorkers func()) float64 {
		before := t.load(f.Redis)
		startWorkers()
		f.AwaitCalls(tasks, 5*time.Minute)
		used, _ := t.since(f.Redis, before)
		return used.cpu / tasks
	}
	var ours float64
	t.part(func(t *trial) {
		f := t.bucketFleet(0, 200, 20)
		f.Enqueue(rig.Tasks{N: tasks, Plain: true, Vary: func(i int, body *mockapi.Body) { body.Millis = callMillis[i%len(callMillis)] }})
		ours = drain(t, f, func() { f.AddWorkers(4) })
	})
	t.note("Sluice", ours, " µs")
	if hasBullMQ() {
		f := t.bucketFleet(0, 200, 20)
		t.bullEnqueue(f, tasks, "", callMillis...)
		theirs := drain(t, f, func() { t.bullWorkers(f, 20, 100) })
		t.note("BullMQ", theirs, " µs")
		t.note("against BullMQ", ours/theirs, "×").atMost(1.25)
	}
}

func topRate(t *trial) {
	best := 0
	for rate, held := 1000, true; held; rate += 1000 {
		t.part(func(t *trial) {
			f := t.bucketFleet(4, rate, rate/10)
			f.Run("worker", "pause", "api")
			f.Enqueue(rig.Tasks{N: 15 * rate})
			f.Run("worker", "resume", "api")
			record := f.Drain(5 * time.Minute)
			held = record.Use(float64(rate), float64(rate/10)) >= 0.98 && record.Refused == 0
			if held {
				best = rate
			}
		})
	}
	t.note("the highest rate paced at 98%, in steps of 1,000", float64(best), "/s").atLeast(2000)
}
