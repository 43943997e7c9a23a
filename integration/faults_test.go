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

func TestOutageOfTheAPICostsNoTask(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t, testredis.Start(t).URL(), mockapi.Quota{}, "limits: [{name: requests, rate: 30/s, burst: 1}]")
	f.API.Misbehave(func(mockapi.Body) int { return 500 })
	f.AddWorkers(2)
	f.Enqueue(rig.Tasks{N: 100, Options: []asynq.Option{asynq.MaxRetry(0)}})
	awaitStatus(t, f, "api: down")
	before := f.API.Record().Faults
	testredis.Eventually(t, patience, "trials have failed", func() bool { return f.API.Record().Faults >= before+2 })
	f.API.Misbehave(nil)
	if record := f.Drain(patience); record.Faults > 60 {
		t.Errorf("%d calls went into the outage", record.Faults)
	}
}

func awaitStatus(t *testing.T, f *rig.Fleet, text string) {
	testredis.Eventually(t, patience, "the status has "+text, func() bool { return strings.Contains(f.Run("worker", "status"), text) })
}

func TestAPIThatIsDownPastMaxDownSpendsRetries(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t, testredis.Start(t).URL(), mockapi.Quota{}, "max_down: 1s, limits: [{name: requests, rate: 30/s, burst: 1}]")
	f.API.Misbehave(func(mockapi.Body) int { return 500 })
	f.AddWorkers(1)
	f.Enqueue(rig.Tasks{N: 100, Options: []asynq.Option{asynq.MaxRetry(0)}})
	f.Workers[0].Await("task failed")
}

func TestWorkerLeavesAloneWhatItDoesNotServe(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testredis.Start(t).URL(), 1)
	theirs, err := asynq.NewClientFromRedisClient(f.Redis).Enqueue(asynq.NewTask("email:send", nil), asynq.MaxRetry(0))
	rig.Must(t, err)
	f.Enqueue(rig.Tasks{N: 20, Plain: true})
	f.Drain(patience)
	theirs, err = asynq.NewInspectorFromRedisClient(f.Redis).GetTaskInfo("default", theirs.ID)
	if status := f.Run("worker", "status"); err != nil || theirs.State != asynq.TaskStatePending || !strings.Contains(status, "no worker serves email:send") {
		t.Fatalf("got %+v, %v, and the status\n%s", theirs, err, status)
	}
	f.Workers[0].Stop()
	f.Enqueue(rig.Tasks{N: 5})
	awaitStatus(t, f, "api: needs workers")
}

func TestCheckRefusesAUserWhoMayOnlyPing(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	testredis.Do(t, server.Client(), "ACL", "SETUSER", "meek", "on", ">word", "+@connection")
	check := rig.NewFleet(t, "redis://meek:word@"+server.Addr, mockapi.Quota{}, "").Start("worker", "check")
	if check.Wait() == 0 || !strings.Contains(check.Output(), "NOPERM") {
		t.Errorf("it exited with %d:\n%s", check.Wait(), check.Output())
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
