package broker

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/testredis"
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
	rdb := testredis.Start(t).Client()
	return queue{t, rdb, asynq.NewInspectorFromRedisClient(rdb)}
}

func (q queue) ok(err error) {
	if q.Helper(); err != nil {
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

func TestWakePutsOnlyWaitingTasksAtTheFront(t *testing.T) {
	q := newQueue(t)
	pending, first, second, archived := q.add("pending"), q.add("first", later), q.add("second", later), q.add("archived")
	q.ok(q.ArchiveTask("default", "archived"))
	missing, stranger := Ref{Queue: "default", ID: "missing"}, q.add("stranger", later)
	woken, err := Wake(t.Context(), q.rdb, []Ref{first, archived, second, pending, missing, stranger})
	q.ok(err)
	if woken.Moved != 2 || !slices.Equal(woken.Gone, []Ref{archived, missing, stranger}) {
		t.Errorf("got %+v", woken)
	}
	tasks, err := q.ListPendingTasks("default")
	q.ok(err)
	info, err := q.GetQueueInfo("default")
	q.ok(err)
	if len(tasks) != 3 || tasks[0].ID != "first" || tasks[1].ID != "second" || info.Scheduled != 1 || info.Archived != 1 {
		t.Errorf("the queue is %+v", info)
	}
	phases, err := Phases(t.Context(), q.rdb, []Ref{first, archived, missing})
	if q.ok(err); !slices.Equal(phases, []Phase{Unfinished, Finished, Missing}) {
		t.Errorf("the phases are %v", phases)
	}
}

func TestFailCountListAndDrop(t *testing.T) {
	q := newQueue(t)
	q.ok(Fail(t.Context(), q.rdb, q.add("doomed", later), "the reason"))
	if info := q.reaches("doomed", asynq.TaskStateArchived); info.LastErr != "the reason" {
		t.Errorf("the error is %q", info.LastErr)
	}
	failed, err := Failed(t.Context(), q.rdb, "default")
	if q.ok(err); !maps.Equal(failed, map[string]int64{"kind": 1}) {
		t.Errorf("the counts are %v", failed)
	}
	want := []Ref{q.add("b-1", later), q.add("b-2")}
	q.add("c-1")
	waiting, err := Waiting(t.Context(), q.rdb, "default", "b-")
	if q.ok(err); !slices.Equal(waiting, want) {
		t.Errorf("got %v, want %v", waiting, want)
	}
	q.ok(DropQueue(t.Context(), q.rdb, "default"))
	if keys := q.rdb.Keys(t.Context(), "*").Val(); len(keys) > 0 {
		t.Errorf("%v are left", keys)
	}
}

func serverOn(rdb redis.UniversalClient) (*Conn, *asynq.Server) {
	conn := NewConn(rdb, Options{Concurrency: 4, Queues: []string{"default"}, Poll: 10 * time.Millisecond, OnStart: func() {}, OnClose: func() {}})
	return conn, asynq.NewServer(conn, asynq.Config{Concurrency: 4, TaskCheckInterval: time.Microsecond, Logger: conn.Logger(zap.NewNop().Sugar(), asynq.InfoLevel)})
}

func TestConnKnowsTheServersScriptsAndMessages(t *testing.T) {
	q := newQueue(t)
	deadline := time.Now().Add(time.Hour).Truncate(time.Second)
	conn, server := serverOn(q.rdb)
	var ran sync.WaitGroup
	ran.Add(5)
	q.ok(server.Start(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		defer ran.Done()
		ref := RefOf(ctx)
		if got := conn.Terms(ref); !got.Deadline.Equal(deadline) || got.Unkept == (ref.ID == "kept") {
			t.Errorf("%s reads as %+v", ref.ID, got)
		}
		switch ref.ID {
		case "done", "kept":
			return nil
		case "spared":
			conn.Spare(ref, deadline)
		}
		return errors.New("no")
	})))
	for id, option := range map[string]asynq.Option{
		"done": asynq.MaxRetry(0), "kept": asynq.Retention(time.Hour), "retried": asynq.MaxRetry(1), "archived": asynq.MaxRetry(0), "spared": asynq.MaxRetry(0),
	} {
		q.add(id, option, asynq.Deadline(deadline))
	}
	ran.Wait()
	q.reaches("archived", asynq.TaskStateArchived)
	if info := q.reaches("spared", asynq.TaskStateRetry); info.Retried != 0 || !info.NextProcessAt.Equal(deadline) {
		t.Errorf("the spared task is %+v", info)
	}
	testredis.Eventually(t, time.Minute, "every kind of ending is recognised", func() bool { return conn.Room(100) == 4 })
	if server.Stop(); !conn.Stopping() {
		t.Error("the server's stop went unnoticed")
	}
	server.Shutdown()
}

// forgetful loses the reply to the first dequeue that finds a task.
type forgetful struct {
	*redis.Client
	lost atomic.Bool
}

func (f *forgetful) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	cmd := f.Client.EvalSha(ctx, sha, keys, args...)
	if kind, _ := recognise(keys); kind == dequeue && cmd.Err() == nil && !f.lost.Swap(true) {
		return redis.NewCmdResult(nil, io.ErrUnexpectedEOF)
	}
	return cmd
}

func TestOnlyATaskWhoseDequeueWasLostIsPutBack(t *testing.T) {
	q := newQueue(t)
	conn, server := serverOn(&forgetful{Client: q.rdb})
	release := make(chan struct{})
	q.add("running")
	q.ok(server.Start(asynq.HandlerFunc(func(context.Context, *asynq.Task) error {
		<-release
		return nil
	})))
	defer server.Shutdown()
	defer close(release)
	q.reaches("running", asynq.TaskStateActive)
	q.add("lost", asynq.MaxRetry(0))
	q.reaches("lost", asynq.TaskStateActive)
	q.ok(q.PauseQueue("default"))

	conn.unstrand(t.Context(), "default", time.Now().Add(leaseTime-strandedAfter))
	q.reaches("lost", asynq.TaskStateActive)
	conn.unstrand(t.Context(), "default", time.Now().Add(leaseTime+time.Second))
	q.reaches("lost", asynq.TaskStatePending)
	q.reaches("running", asynq.TaskStateActive)
}

func TestShutdownLeavesNoTaskThatWasDequeuedAhead(t *testing.T) {
	q := newQueue(t)
	for i := range 3000 {
		q.add(strconv.Itoa(i))
	}
	for range 5 {
		_, server := serverOn(q.rdb)
		var ran atomic.Int64
		q.ok(server.Start(asynq.HandlerFunc(func(context.Context, *asynq.Task) error {
			ran.Add(1)
			return nil
		})))
		for ran.Load() < 100 && q.rdb.Exists(t.Context(), queueKey("default", "pending")).Val() == 1 {
			continue
		}
		server.Shutdown()
		if info, err := q.GetQueueInfo("default"); err != nil || info.Active > 0 {
			t.Fatalf("got %+v, %v", info, err)
		}
	}
}

func TestResentDeferralLeavesTheNextRunAlone(t *testing.T) {
	q := newQueue(t)
	conn, server := serverOn(q.rdb)
	release := make(chan struct{})
	q.ok(server.Start(asynq.HandlerFunc(func(context.Context, *asynq.Task) error {
		<-release
		return nil
	})))
	defer server.Shutdown()
	defer close(release)
	task := q.add("t")
	q.reaches("t", asynq.TaskStateActive)
	keys := []string{taskKey(task), queueKey("default", "active"), queueKey("default", "lease"), queueKey("default", "retry")}
	message := q.rdb.HGet(t.Context(), keys[0], "msg").Val()
	for _, moved := range []int64{1, 0} {
		if got, err := conn.spare(t.Context(), keys, "t", message, time.Now().Add(time.Hour).Unix(), "the-same").Int64(); err != nil || got != moved {
			t.Fatalf("got %d, %v; want %d", got, err, moved)
		}
		_, err := Wake(t.Context(), q.rdb, []Ref{task})
		q.ok(err)
		q.reaches("t", asynq.TaskStateActive)
	}
}
