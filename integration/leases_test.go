//go:build unix && slow

package integration

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

// These tests wait out real leases. Package simulation has the same faults on a virtual clock.

func TestKilledWorker(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testredis.Start(t).URL(), 1)
	backlog(f)
	f.Workers[0].Kill()
	f.AddWorkers(2)
	drains(t, f, slots)
}

func TestFrozenWorker(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testredis.Start(t).URL(), 1)
	backlog(f)
	f.Workers[0].Signal(syscall.SIGSTOP)
	f.AddWorkers(1)
	time.Sleep(35 * time.Second) // past its slots, its beats and asynq's own lease
	f.Workers[0].Signal(syscall.SIGCONT)
	drains(t, f, slots)
	spentNoRetry(t, f)
}

func TestRollingRestartRepeatsNothing(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testredis.Start(t).URL(), 2)
	f.Enqueue(rig.Tasks{N: 3, Body: mockapi.Body{Millis: 20_000}})
	backlog(f)
	old := f.Workers
	for _, w := range old {
		w.Signal(syscall.SIGTERM)
		f.AddWorkers(1)
	}
	for _, w := range old {
		if w.Wait() != 0 {
			t.Errorf("a worker exited with %d:\n%s", w.Wait(), w.Output())
		}
	}
	drains(t, f, 0)
}

func TestRedisKilledAndRestartedFromItsAppendOnlyFile(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--appendonly", "yes", "--appendfsync", "always")
	f := newFleet(t, server.URL(), 2)
	backlog(f)
	server.Kill()
	time.Sleep(6 * time.Second)
	server.Restart()
	drains(t, f, slots)
	spentNoRetry(t, f)
	for _, w := range f.Workers {
		w.Stop()
		if cpu := w.Cmd.ProcessState.UserTime() + w.Cmd.ProcessState.SystemTime(); cpu > 3*time.Second {
			t.Errorf("a worker spun: it used %v of CPU", cpu)
		}
		if lines := strings.Count(w.Output(), "\n"); lines > 40 {
			t.Errorf("an outage of 6 s logged %d lines:\n%.3000s", lines, w.Output())
		}
	}
}

func TestLongOutageOfRedisRepeatsNoRunningCall(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--appendonly", "yes", "--appendfsync", "always")
	f := rig.NewFleet(t, server.URL(), mockapi.Quota{}, "limits: [{name: slots, concurrency: 4}]")
	f.AddWorkers(2)
	f.Enqueue(rig.Tasks{N: 4, Body: mockapi.Body{Millis: 28_000}, Options: []asynq.Option{asynq.MaxRetry(0)}})
	f.AwaitCalls(4, patience)
	f.Enqueue(rig.Tasks{N: 8})
	server.Kill()
	time.Sleep(20 * time.Second)
	server.Restart()
	if record := f.Drain(patience); record.Repeats() > 0 || record.MostInFlight > 4 {
		t.Errorf("%d calls were repeated, and %d were in flight", record.Repeats(), record.MostInFlight)
	}
}

func TestSlowAndCutConnections(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	link := startProxy(t, server.Addr)
	f := newFleet(t, "redis://"+link.Addr().String(), 2)
	backlog(f)
	link.delay.Store(int64(80 * time.Millisecond))
	for range 3 {
		time.Sleep(time.Second)
		link.cut()
	}
	link.delay.Store(0)
	drains(t, f, slots)
	spentNoRetry(t, f)
}
