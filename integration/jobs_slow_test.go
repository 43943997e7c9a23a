//go:build unix && slow

package integration

import (
	"fmt"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/internal/timers"
)

func TestAWorkerKilledDuringItsSubmitsPaysForNoneTwice(t *testing.T) {
	t.Parallel()
	f := rig.NewJobFleet(t, testredis.Start(t).URL(), 3, threeJobs, "")
	f.Studio.SetFault(firstOfEach(map[string]int{"submit": mockapi.Hang}))
	f.AddWorkers(1)
	all := orders(6, 300)
	for i := range all[:3] {
		all[i].Millis = 20_000 // past any lease that a process renews
		f.Order(all[i], "")
	}
	f.AwaitJobs(3, patience)
	f.Workers[0].Kill()
	f.Studio.SetFault(nil)
	f.AddWorkers(1)
	for _, o := range all[3:] {
		f.Order(o, "")
	}
	for _, o := range all[:3] {
		contains(t, fmt.Sprint(f.Outcome(o.Prompt, patience)), "outcome_unknown")
	}
	for _, o := range all[3:] {
		rig.Must(t, f.Outcome(o.Prompt, patience))
	}
	madeOnce(t, f, 3, all[3:])
}

func TestJobsKeepTheirSlotsThroughARestartOfRedis(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--appendonly", "yes")
	f := rig.NewJobFleet(t, server.URL(), 3, threeJobs, "")
	f.AddWorkers(2)
	all := orders(6, 300)
	for i := range all {
		if i < 3 {
			all[i].Millis = 20_000
		}
		f.Order(all[i], "")
	}
	f.AwaitJobs(3, patience)
	server.Kill()
	time.Sleep(timers.SlotLease + time.Second)
	server.Restart()
	for _, o := range all {
		rig.Must(t, f.Outcome(o.Prompt, patience))
	}
	madeOnce(t, f, 3, all)
}
