//go:build unix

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
	time.Sleep(12 * time.Second) // past its leases
	f.Workers[0].Signal(syscall.SIGCONT)
	drains(t, f, slots)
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

func TestRedisOutOfMemorySpendsNoRetry(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testredis.Start(t).URL(), 2)
	f.Enqueue(rig.Tasks{N: 100, Plain: true, Options: []asynq.Option{asynq.MaxRetry(0)}})
	f.AwaitCalls(20, patience)
	testredis.Do(t, f.Redis, "CONFIG", "SET", "maxmemory", "1")
	time.Sleep(3 * time.Second)
	testredis.Do(t, f.Redis, "CONFIG", "SET", "maxmemory", "0")
	drains(t, f, 0)
}

func TestScriptsFlushed(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testredis.Start(t).URL(), 2)
	backlog(f)
	for range 10 {
		testredis.Do(t, f.Redis, "SCRIPT", "FLUSH")
		time.Sleep(200 * time.Millisecond)
	}
	drains(t, f, 0)
}

func TestOurKeysDeletedWhileTasksWait(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testredis.Start(t).URL(), 2)
	backlog(f)
	testredis.Do(t, f.Redis, "EVAL", "return redis.call('DEL', unpack(redis.call('KEYS', 'sluice:*')))", "0")
	drains(t, f, slots) // a call whose slot was deleted is cancelled, and made again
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

func spentNoRetry(t *testing.T, f *rig.Fleet) {
	if info, err := asynq.NewInspectorFromRedisClient(f.Redis).GetQueueInfo("default"); err != nil || info.FailedTotal > 0 {
		t.Errorf("got %+v, %v; want no failures", info, err)
	}
}
