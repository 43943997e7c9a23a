package broker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"
)

const (
	asynqModule    = "github.com/hibiken/asynq"
	selfTestWithin = 10 * time.Second
)

// scratchQueue is the queue of this process's self-test.
var scratchQueue = "sluice-scratch-" + rand.Text()[:10]

// testedVersions are the versions of asynq that this package's tests have passed on.
var testedVersions = []string{"v0.26.0"}

// selfTestPassed is set once a self-test has passed.
var selfTestPassed atomic.Bool

// Compatible reports why this program's asynq cannot be trusted with tasks, or nil.
// An untested version gets one self-test, on a scratch queue.
func Compatible(rdb redis.UniversalClient) error {
	version := linkedVersion()
	if slices.Contains(testedVersions, version) || selfTestPassed.Load() {
		return nil
	}
	if err := runSelfTest(rdb, func(c *Conn) asynq.RedisConnOpt { return c }); err != nil {
		return fmt.Errorf("sluice: this build's asynq (%s) is untested, and failed its trial: %w; build with %s %s", version, err, asynqModule, testedVersions[0])
	}
	selfTestPassed.Store(true)
	return nil
}

func linkedVersion() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, m := range build.Deps {
			if m.Path == asynqModule && m.Replace != nil {
				return "replaced by " + m.Replace.Path
			}
			if m.Path == asynqModule {
				return m.Version
			}
		}
		// A test's binary may list no modules, and holds no real tasks.
		if len(build.Deps) == 0 && strings.HasSuffix(build.Path, ".test") {
			return testedVersions[0]
		}
	}
	return "of an unknown version"
}

// selfTest takes tasks through each way in which an attempt ends.
type selfTest struct {
	ctx  context.Context
	rdb  redis.UniversalClient
	conn *Conn
	// endings has what the handler is to return next.
	endings chan error
}

var errSelfTestDeferred = errors.New("deferred")

// runSelfTest runs the self-test, with asynq's server connected through via.
func runSelfTest(rdb redis.UniversalClient, via func(*Conn) asynq.RedisConnOpt) error {
	ctx, cancel := context.WithTimeout(context.Background(), selfTestWithin)
	defer cancel()
	if err := rdb.Ping(ctx).Err(); err != nil {
		return err
	}
	defer func() { _ = DropQueue(context.Background(), rdb, scratchQueue) }() // the self-test's verdict stands either way
	started := make(chan struct{})
	t := selfTest{ctx, rdb, NewConn(rdb, Options{
		Concurrency: 1, Queues: []string{scratchQueue},
		OnStart: func() { close(started) }, OnStop: func() {}, OnClose: func() {}, OnCrash: func(Ref, bool) {},
	}), make(chan error, 1)}
	server := asynq.NewServer(via(t.conn), asynq.Config{
		Concurrency: 1, Queues: map[string]int{scratchQueue: 1}, TaskCheckInterval: time.Millisecond, ShutdownTimeout: time.Second,
		Logger: t.conn.Logger(zap.NewNop().Sugar(), asynq.FatalLevel), LogLevel: asynq.InfoLevel,
		IsFailure: func(err error) bool { return !errors.Is(err, errSelfTestDeferred) },
		ErrorHandler: asynq.ErrorHandlerFunc(func(ctx context.Context, _ *asynq.Task, err error) {
			if errors.Is(err, errSelfTestDeferred) {
				t.conn.DeferOnFailure(RefOf(ctx), time.Now().Add(time.Hour))
			}
		}),
	})
	if err := server.Start(asynq.HandlerFunc(func(context.Context, *asynq.Task) error { return <-t.endings })); err != nil {
		return err
	}
	defer server.Shutdown()
	defer close(t.endings)
	select {
	case <-started:
	case <-time.After(selfTestWithin / 4):
		return errors.New("its server dequeues in a way that Sluice does not know")
	}
	if err := t.task(0, asynq.SkipRetry, asynq.TaskStateArchived); err != nil {
		return err
	}
	return t.task(1, nil, asynq.TaskStateCompleted)
}

// task defers a new task, wakes it, and ends it.
func (t selfTest) task(retries int, ending error, want asynq.TaskState) error {
	info, err := asynq.NewClientFromRedisClient(t.rdb).EnqueueContext(t.ctx, asynq.NewTask("trial", nil),
		asynq.Queue(scratchQueue), asynq.MaxRetry(retries), asynq.Retention(time.Hour))
	if err != nil {
		return err
	}
	defer t.rdb.Del(t.ctx, taskKey(Ref{Queue: scratchQueue, ID: info.ID}), queueKey(scratchQueue, "completed"))
	attempts, _, err := t.conn.Dequeue(t.ctx, &Scan{Queue: scratchQueue}, 1, []string{"trial"})
	if err != nil || len(attempts) != 1 {
		return errors.Join(errors.New("a new task cannot be taken"), err)
	}
	if err := t.attempt(attempts[0], errSelfTestDeferred, asynq.TaskStateRetry); err != nil {
		return fmt.Errorf("a task cannot be deferred: %w", err)
	}
	found, err := t.conn.Take(t.ctx, scratchQueue, []string{info.ID})
	if err != nil || found[0].Finding != Taken {
		return errors.Join(errors.New("a deferred task cannot be woken"), err)
	}
	if err := t.attempt(found[0].Attempt, ending, want); err != nil {
		return fmt.Errorf("a woken task cannot end: %w", err)
	}
	return nil
}

func (t selfTest) attempt(a *Attempt, ending error, want asynq.TaskState) error {
	ended := make(chan struct{})
	t.endings <- ending
	t.conn.Start(a, func() { close(ended) })
	select {
	case <-ended:
	case <-time.After(selfTestWithin / 4):
		return errors.New("its last write is not one that Sluice knows")
	}
	info, err := Info(t.ctx, t.rdb, a.Ref)
	if err == nil && (info.State != want || info.Retried > 0) {
		return fmt.Errorf("it is left in the state %s with %d retries spent, not %s with none", info.State, info.Retried, want)
	}
	return err
}
