package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/internal/timers"
)

var jobs = []scenario{
	{"jobs", "200 jobs of 2 to 4 s from 3 tenants, 5 at once, with 50 MB outputs; 2 workers, a rolling deploy and a kill", 3, generationJobs},
	{"jobs-waiting", "10,000 jobs that run at the provider, polled each minute by a worker with 4 handlers", 3, waitingJobs},
}

// span is a time in which the fleet has a fault.
type span struct{ from, until time.Time }

func generationJobs(t *trial) {
	const orders, slots, patience = 200, 5, 10 * time.Minute
	f := rig.NewJobFleet(t, testredis.Start(t).URL(), slots, fmt.Sprintf("limits: [{name: jobs, concurrency: %d}]", slots), "")
	f.AddWorkers(2)
	var all []mockapi.Order
	for i := range orders {
		all = append(all, mockapi.Order{Prompt: fmt.Sprint("scene-", i), Millis: 2000 + i*731%2000, Bytes: 50e6})
		f.Order(all[i], fmt.Sprint("tenant-", i*3/orders))
	}
	var peak float64
	var faults []span
	replace := func(i int, end func(*rig.Process), recovery time.Duration) {
		start := time.Now()
		peak = max(peak, peakMB(f.Workers[i]))
		end(f.Workers[i])
		f.AddWorkers(1)
		faults = append(faults, span{start, time.Now().Add(recovery)})
	}
	var wrong, unknown int
	for i, o := range all {
		// Each tenant's first tasks end early, so the faults go by the studio's count.
		for _, due := range []struct{ worker, jobs int }{{0, 50}, {1, 50}, {2, 120}} {
			if len(faults) == due.worker && len(f.Studio.Record().Jobs) >= due.jobs {
				if due.worker < 2 {
					replace(due.worker, (*rig.Process).Stop, 0)
				} else {
					replace(due.worker, (*rig.Process).Kill, timers.DeadAfter+2*timers.HeartbeatEvery)
				}
			}
		}
		switch err := f.Outcome(o.Prompt, patience); {
		case err != nil && strings.Contains(err.Error(), "outcome_unknown"):
			unknown++
		case err != nil || !f.HasFile(o):
			wrong++
		}
		_ = os.Truncate(filepath.Join(f.Folder, all[i].Prompt+".mp4"), 0) // 10 GB need not fit on the disk
	}
	for _, w := range f.Workers {
		peak = max(peak, peakMB(w))
	}
	record := f.Studio.Record()
	entries, _ := os.ReadDir(f.Folder)
	t.count("faults", len(faults)).atLeast(3)
	t.count("most jobs at the provider, and submits that it refused", record.Most()+record.Refused).atMost(slots)
	t.percent("slots busy outside the faults", busyShare(record, slots, faults)).atLeast(90)
	t.count("jobs paid for twice", record.Repeats()).atMost(0)
	t.count("files wrong, missing or left over", wrong+len(entries)-(orders-unknown-wrong)).atMost(0)
	t.count("tasks that the kill left as `outcome_unknown`", unknown)
	t.note("peak memory of a worker", peak, " MB").atMost(150)
}

// busyShare samples the slots from the first job's start to the last one's.
func busyShare(record mockapi.StudioRecord, slots int, faults []span) float64 {
	var busy, samples int
	for at := record.Jobs[0].Start; at.Before(record.Jobs[len(record.Jobs)-1].Start); at = at.Add(10 * time.Millisecond) {
		if !slices.ContainsFunc(faults, func(s span) bool { return at.After(s.from) && at.Before(s.until) }) {
			busy, samples = busy+record.RunningAt(at), samples+1
		}
	}
	return float64(busy) / float64(samples*slots)
}

func waitingJobs(t *trial) {
	const orders = 10_000
	f := rig.NewJobFleet(t, testredis.Start(t).URL(), 0, "limits: [{name: jobs, concurrency: 20000}]", "concurrency: 4")
	config, err := os.ReadFile(f.Config)
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(f.Config, []byte(strings.Replace(string(config), "every: 100ms", "every: 1min", 1)), 0o600))
	f.AddWorkers(1)
	for i := range orders {
		f.Order(mockapi.Order{Prompt: fmt.Sprint(i), Millis: 3600e3}, "")
	}
	f.AwaitJobs(orders, 5*time.Minute)
	var active int
	const looks = 100
	for range looks {
		time.Sleep(700 * time.Millisecond)
		info, err := asynq.NewInspectorFromRedisClient(f.Redis).GetQueueInfo("default")
		rig.Must(t, err)
		active += info.Active
	}
	status, err := f.Limiter().Status(context.Background(), limit.Request{})
	rig.Must(t, err)
	t.count("jobs that the status shows", int(status.Jobs)).atLeast(orders)
	t.note("handlers in use, on average over a round of polls", float64(active)/looks, "").atMost(1)
	t.note("peak memory", peakMB(f.Workers[0]), " MB").atMost(150)
}
