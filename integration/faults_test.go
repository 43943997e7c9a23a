//go:build unix

package integration

import (
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

func TestOutageOfTheAPICostsNoTask(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t, testredis.AnyURL(t), mockapi.Quota{}, "limits: [{name: requests, rate: 30/s, burst: 1}]")
	f.API.Misbehave(func(mockapi.Body) int { return 500 })
	f.AddWorkers(2)
	f.WhilePaused(func() { f.Enqueue(rig.Tasks{N: 100, Options: []asynq.Option{asynq.MaxRetry(0)}}) })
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
	f := rig.NewFleet(t, testredis.AnyURL(t), mockapi.Quota{}, "max_down: 1s, limits: [{name: requests, rate: 30/s, burst: 1}]")
	f.API.Misbehave(func(mockapi.Body) int { return 500 })
	f.AddWorkers(1)
	f.Enqueue(rig.Tasks{N: 100, Options: []asynq.Option{asynq.MaxRetry(0)}})
	f.Workers[0].Await("task failed")
}

func TestWorkerLeavesAloneWhatItDoesNotServe(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testredis.AnyURL(t), 1)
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
	f := newFleet(t, testredis.AnyURL(t), 2)
	backlog(f)
	for range 10 {
		testredis.Do(t, f.Redis, "SCRIPT", "FLUSH")
		time.Sleep(200 * time.Millisecond)
	}
	drains(t, f, 0)
}

func TestOurKeysDeletedWhileTasksWait(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testredis.AnyURL(t), 2)
	backlog(f)
	testredis.Do(t, f.Redis, "EVAL", "return redis.call('DEL', unpack(redis.call('KEYS', 'sluice:*')))", "0")
	drains(t, f, slots) // a call whose slot was deleted is cancelled, and made again
}

func spentNoRetry(t *testing.T, f *rig.Fleet) {
	if info, err := asynq.NewInspectorFromRedisClient(f.Redis).GetQueueInfo("default"); err != nil || info.FailedTotal > 0 {
		t.Errorf("got %+v, %v; want no failures", info, err)
	}
}
