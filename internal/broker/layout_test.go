package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/internal/timers"
)

// These tests drive asynq by its public API alone, and fail if what this package
// believes of its private layout stops being true.

type queue struct {
	*testing.T
	rdb *redis.Client
	*asynq.Inspector
}

func newQueue(t *testing.T) queue {
	t.Parallel()
	rdb := testredis.AnyClient(t)
	return queue{t, rdb, asynq.NewInspectorFromRedisClient(rdb)}
}

func (q queue) ok(err error) {
	q.Helper()
	if err != nil {
		q.Fatal(err)
	}
}

func (q queue) add(id string, opts ...asynq.Option) Ref {
	headers := map[string]string{LineHeader: ""}
	if id == "stranger" {
		headers = nil
	}
	_, err := asynq.NewClientFromRedisClient(q.rdb).Enqueue(asynq.NewTaskWithHeaders("kind", nil, headers), append(opts, asynq.TaskID(id))...)
	q.ok(err)
	return Ref{Queue: "default", ID: id}
}

func (q queue) reaches(id string, state asynq.TaskState) (info *asynq.TaskInfo) {
	q.Helper()
	testredis.Eventually(q, time.Minute, id+" is "+state.String(), func() bool {
		info, _ = q.GetTaskInfo("default", id)
		return info != nil && info.State == state
	})
	return info
}

var later = asynq.ProcessIn(time.Hour)

func TestTakeMakesOnlyWaitingTasksActive(t *testing.T) {
	q := newQueue(t)
	conn, _ := serverOn(q.rdb)
	pending, archived := q.add("pending"), q.add("archived")
	q.add("scheduled", later)
	q.add("stranger", later)
	q.ok(q.ArchiveTask("default", "archived"))
	finds := func(want ...Finding) {
		found, err := conn.Take(t.Context(), "default", []string{"scheduled", "archived", "pending", "missing", "stranger"})
		q.ok(err)
		if !slices.EqualFunc(found, want, func(f Found, want Finding) bool { return f.Finding == want }) {
			t.Errorf("got %v, want %v", found, want)
		}
	}
	q.ok(q.PauseQueue("default"))
	finds(Paused, Gone, Paused, Gone, Gone)
	q.ok(q.UnpauseQueue("default"))
	finds(Taken, Gone, Taken, Gone, Gone)
	finds(Running, Gone, Running, Gone, Gone)
	if info, err := q.GetQueueInfo("default"); err != nil || info.Active != 2 || info.Pending != 0 || info.Scheduled != 1 {
		t.Errorf("the queue is %+v, %v", info, err)
	}
	phases, err := Phases(t.Context(), q.rdb, []Ref{pending, archived, {Queue: "default", ID: "missing"}})
	q.ok(err)
	if !slices.Equal(phases, []Phase{Unfinished, Finished, Missing}) {
		t.Errorf("the phases are %v", phases)
	}
}

func TestWakeRunsOnlyAScheduledTask(t *testing.T) {
	q := newQueue(t)
	scheduled, finished := q.add("scheduled", later), q.add("finished")
	q.ok(q.ArchiveTask("default", "finished"))
	q.ok(Wake(t.Context(), q.rdb, scheduled))
	q.ok(Wake(t.Context(), q.rdb, finished))
	if info, err := q.GetQueueInfo("default"); err != nil || info.Pending != 1 || info.Archived != 1 || info.Scheduled != 0 {
		t.Errorf("the queue is %+v, %v", info, err)
	}
	q.reaches("scheduled", asynq.TaskStatePending)
}

func TestDequeueLeavesOtherTypesWhereTheyAre(t *testing.T) {
	q := newQueue(t)
	conn, _ := serverOn(q.rdb)
	long := strings.Repeat("t", 200)
	for i := range 350 {
		task := asynq.NewTaskWithHeaders(map[int]string{0: long}[i%100]+"kind", []byte("payload"), map[string]string{"h": "v"})
		_, err := asynq.NewClientFromRedisClient(q.rdb).Enqueue(task, asynq.TaskID(strconv.Itoa(i)))
		q.ok(err)
	}
	scan, ids := &Scan{Queue: "default"}, ""
	for more := true; more; {
		var attempts []*Attempt
		var err error
		attempts, more, err = conn.Dequeue(t.Context(), scan, 1, []string{long + "kind"})
		for q.ok(err); len(attempts) > 0; attempts = attempts[1:] {
			task := attempts[0].Task()
			ids += fmt.Sprintf("%s %s %v; ", attempts[0].Ref.ID, task.Payload(), task.Headers())
		}
	}
	others, err := q.ListPendingTasks("default", asynq.PageSize(1000))
	q.ok(err)
	if ids != "0 payload map[h:v]; 100 payload map[h:v]; 200 payload map[h:v]; 300 payload map[h:v]; " || len(others) != 346 || others[0].ID != "1" {
		t.Errorf("took %q and left %d", ids, len(others))
	}
}

func TestFailCountListAndDrop(t *testing.T) {
	q := newQueue(t)
	q.ok(Fail(t.Context(), q.rdb, q.add("doomed", later), "the reason"))
	if info := q.reaches("doomed", asynq.TaskStateArchived); info.LastErr != "the reason" {
		t.Errorf("the error is %q", info.LastErr)
	}
	failed, err := Front(t.Context(), q.rdb, "default", StateArchived, 10)
	q.ok(err)
	stored, err := ReadStored(t.Context(), q.rdb, failed)
	q.ok(err)
	if len(stored) != 1 || stored[0].Task.Type() != "kind" || stored[0].LastError != "the reason" {
		t.Errorf("the archive has %+v", stored)
	}
	want := []Ref{q.add("b-1", later), q.add("b-2")}
	q.add("c-1")
	waiting, err := Unended(t.Context(), q.rdb, "default", "b-")
	q.ok(err)
	if !slices.Equal(waiting, want) {
		t.Errorf("got %v, want %v", waiting, want)
	}
	err = DropQueue(t.Context(), q.rdb, "default")
	q.ok(err)
	if keys := q.rdb.Keys(t.Context(), "*").Val(); len(keys) > 0 {
		t.Errorf("%v are left", keys)
	}
}

func serverOn(rdb redis.UniversalClient) (*Conn, *asynq.Server) {
	nothing := func() {}
	conn := NewConn(rdb, Options{Concurrency: 8, Queues: []string{"default"}, OnStart: nothing, OnStop: nothing, OnClose: nothing, OnCrash: func(Ref, bool) {}})
	return conn, asynq.NewServer(conn, asynq.Config{Concurrency: 8, TaskCheckInterval: time.Microsecond, Logger: conn.Logger(zap.NewNop().Sugar(), asynq.InfoLevel)})
}

// dequeues takes every pending task.
func (q queue) dequeues(conn *Conn) []*Attempt {
	attempts, _, err := conn.Dequeue(q.Context(), &Scan{Queue: "default"}, 8, nil)
	q.ok(err)
	return attempts
}

func TestConnKnowsTheServersScriptsAndMessages(t *testing.T) {
	q := newQueue(t)
	deadline := time.Now().Add(time.Hour).Truncate(time.Second)
	conn, server := serverOn(q.rdb)
	var ended sync.WaitGroup
	ended.Add(5)
	q.ok(server.Start(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		ref := RefOf(ctx)
		if got := conn.Running(ref); !got.Deadline.Equal(deadline) || got.ResultDiscarded == (ref.ID == "kept") {
			t.Errorf("%s reads as %+v", ref.ID, got)
		}
		switch ref.ID {
		case "done", "kept":
			return nil
		case "spared":
			conn.DeferOnFailure(ref, deadline)
		}
		return errors.New("no")
	})))
	for id, option := range map[string]asynq.Option{
		"done": asynq.MaxRetry(0), "kept": asynq.Retention(time.Hour), "retried": asynq.MaxRetry(1), "archived": asynq.MaxRetry(0), "spared": asynq.MaxRetry(0),
	} {
		q.add(id, option, asynq.Deadline(deadline))
	}
	for _, a := range q.dequeues(conn) {
		conn.Start(a, ended.Done)
	}
	ended.Wait() // every kind of ending is recognised
	q.reaches("archived", asynq.TaskStateArchived)
	if info := q.reaches("spared", asynq.TaskStateRetry); info.Retried != 0 || !info.NextProcessAt.Equal(deadline) {
		t.Errorf("the spared task is %+v", info)
	}
	server.Stop()
	if !conn.stopping.Load() {
		t.Error("the server's stop went unnoticed")
	}
	server.Shutdown()
}

// beats makes every lease older by a time, and has a server beat that has been in touch with Redis for a minute.
func (q queue) beats(conn *Conn, older time.Duration) {
	leases := queueKey("default", "lease")
	for _, id := range q.rdb.ZRange(q.Context(), leases, 0, -1).Val() {
		q.rdb.ZIncrBy(q.Context(), leases, -older.Seconds(), id)
	}
	w := redisContact{since: time.Now().Add(-time.Minute), last: time.Now(), seconds: q.rdb.Time(q.Context()).Val().Unix()}
	q.ok(conn.beat(q.Context(), "default", &w))
}

func TestRedisClockSteppingBackKillsNobody(t *testing.T) {
	q := newQueue(t)
	busy, _ := serverOn(q.rdb)
	other, _ := serverOn(q.rdb)
	q.add("t")
	q.dequeues(busy)
	beforeTheStep := redisContact{since: time.Now().Add(-time.Minute), last: time.Now(), seconds: time.Now().Add(time.Hour).Unix()}
	q.ok(other.beat(t.Context(), "default", &beforeTheStep))
	if info, err := q.GetTaskInfo("default", "t"); err != nil || info.State != asynq.TaskStateActive {
		t.Errorf("the task became %+v, %v", info, err)
	}
}

func TestOnlyATaskWhoseDequeueWasLostIsPutBack(t *testing.T) {
	q := newQueue(t)
	conn, _ := serverOn(q.rdb)
	q.add("held")
	q.add("lost", asynq.MaxRetry(0))
	conn.release(q.dequeues(conn)[1])
	q.beats(conn, 0)
	q.reaches("lost", asynq.TaskStateActive)
	q.beats(conn, timers.StrandedAfter+time.Second)
	q.reaches("lost", asynq.TaskStatePending)
	q.reaches("held", asynq.TaskStateActive)
	if again := q.dequeues(conn)[0]; !again.Interrupted || again.crashes != 0 {
		t.Errorf("it came back as %+v", again)
	}
}

func TestDeadServersTaskSpendsNoRetryUntilItsLastCrash(t *testing.T) {
	q := newQueue(t)
	survivor, _ := serverOn(q.rdb)
	q.add("t", asynq.MaxRetry(0))
	for crashes := range MaxCrashes {
		dead, _ := serverOn(q.rdb)
		if a := q.dequeues(dead)[0]; a.crashes != crashes {
			t.Fatalf("it has %d crashes, want %d", a.crashes, crashes)
		}
		q.beats(survivor, timers.DeadAfter-3*time.Second)
		// A server that has only just heard from Redis cannot tell a death from an outage.
		q.rdb.ZIncrBy(t.Context(), queueKey("default", "lease"), -5, "t")
		q.ok(survivor.beat(t.Context(), "default", &redisContact{since: time.Now(), last: time.Now(), seconds: time.Now().Unix()}))
		q.reaches("t", asynq.TaskStateActive)
		q.beats(survivor, 0)
	}
	if info := q.reaches("t", asynq.TaskStateArchived); info.Retried != 0 || info.LastErr != ErrCrashes.Error() {
		t.Errorf("the task ended as %+v", info)
	}
}

func TestServerThatWasTakenForDeadIsCancelledAndWritesNothing(t *testing.T) {
	q := newQueue(t)
	conn, server := serverOn(q.rdb)
	q.ok(server.Start(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		<-ctx.Done()
		return ctx.Err()
	})))
	defer server.Shutdown()
	task := q.add("t", asynq.MaxRetry(0))
	ended := make(chan struct{})
	first := q.dequeues(conn)[0]
	conn.Start(first, sync.OnceFunc(func() { close(ended) }))

	other, _ := serverOn(q.rdb)
	q.beats(other, timers.DeadAfter+4*time.Second)
	second := q.dequeues(other)[0]
	q.ok(conn.HSet(t.Context(), taskKey(task), "result", "stale").Err())
	<-ended
	conn.Defer(first, time.Now(), "stale") // as a write that is sent again
	if info := q.reaches("t", asynq.TaskStateActive); len(info.Result) > 0 || info.LastErr != "" {
		t.Errorf("the task became %+v", info)
	}
	other.Defer(second, time.Now().Add(time.Hour), "the second's")
	if info := q.reaches("t", asynq.TaskStateRetry); info.LastErr != "the second's" {
		t.Errorf("the task became %+v", info)
	}
}

func TestDequeueReadsSkippedTasksOnceThoughOthersTakeSome(t *testing.T) {
	q := newQueue(t)
	conn, _ := serverOn(q.rdb)
	add := func(kind string, n int) {
		for range n {
			_, err := asynq.NewClientFromRedisClient(q.rdb).Enqueue(asynq.NewTask(kind, nil))
			q.ok(err)
		}
	}
	scan := &Scan{Queue: "default"}
	drain := func() (taken, scripts int) {
		for more := true; more; scripts++ {
			attempts, unfinished, err := conn.Dequeue(t.Context(), scan, 32, []string{"own"})
			q.ok(err)
			taken, more = taken+len(attempts), unfinished
		}
		return taken, scripts
	}
	add("foreign", 1000)
	drain()
	add("own", 5)
	if _, _, err := conn.Dequeue(t.Context(), &Scan{Queue: "default"}, 8, []string{"foreign"}); err != nil {
		t.Fatal(err)
	}
	if taken, scripts := drain(); taken != 5 || scripts != 1 || q.rdb.LLen(t.Context(), PendingKey("default")).Val() != 992 {
		t.Errorf("took %d tasks in %d scripts", taken, scripts)
	}
}
