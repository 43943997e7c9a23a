package broker

import (
	"context"
	_ "embed"
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

var (
	//go:embed spare.lua
	spareSource string
	spareScript = redis.NewScript(spareSource)
)

// longestIdle bounds what a change in asynq's layout or log could delay.
const longestIdle = 5 * time.Second

// Conn is the Redis client of one asynq server. It stands between the two to:
//
//   - wait on an empty queue until a task is woken, where asynq would sleep blindly;
//   - pause after a failed dequeue, where asynq would spin;
//   - repeat a task's last write until Redis takes it, where asynq would drop it;
//   - keep a deferred task with no retries left out of the archive.
type Conn struct {
	redis.UniversalClient
	options Options
	endings pipe

	nudge    chan struct{}
	stopping chan struct{}
	stop     func()
	start    func()

	mu      sync.Mutex
	running map[Ref]runningTask
	spared  map[Ref]time.Time
	woken   int // tasks that we woke and that may still be pending
	misses  int // empty queues seen in a row
	polled  bool
}

type runningTask struct {
	since time.Time
	Terms
}

// Options describes the server.
type Options struct {
	Concurrency int
	Queues      []string
	// Poll is how long an idle server waits before it looks for tasks again.
	Poll time.Duration
	// OnStart and OnClose are called as the server starts, and when it has shut down.
	OnStart, OnClose func()
}

// NewConn wraps a client, which stays open when the Conn is closed.
func NewConn(rdb redis.UniversalClient, o Options) *Conn {
	c := &Conn{
		UniversalClient: rdb, options: o, endings: pipe{rdb: rdb}, nudge: make(chan struct{}, 1), stopping: make(chan struct{}),
		running: map[Ref]runningTask{}, spared: map[Ref]time.Time{}, start: sync.OnceFunc(o.OnStart),
	}
	c.stop = sync.OnceFunc(func() { close(c.stopping) })
	return c
}

// MakeRedisClient makes a Conn an asynq.RedisConnOpt.
func (c *Conn) MakeRedisClient() any { return c }

// Close is the last thing that asynq's server does.
func (c *Conn) Close() error {
	c.stop()
	c.options.OnClose()
	return nil
}

// EvalSha implements redis.Scripter.
func (c *Conn) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	return c.intercept(ctx, keys, args, func(ctx context.Context) *redis.Cmd {
		if kind, _ := recognise(keys); kind == finish {
			return c.endings.evalSha(ctx, sha, keys, args...)
		}
		return c.UniversalClient.EvalSha(ctx, sha, keys, args...)
	})
}

// Eval implements redis.Scripter.
func (c *Conn) Eval(ctx context.Context, source string, keys []string, args ...any) *redis.Cmd {
	return c.intercept(ctx, keys, args, func(ctx context.Context) *redis.Cmd {
		return c.UniversalClient.Eval(ctx, source, keys, args...)
	})
}

type runner func(context.Context) *redis.Cmd

func (c *Conn) intercept(ctx context.Context, keys []string, args []any, run runner) *redis.Cmd {
	kind, queue := recognise(keys)
	if kind == other {
		return run(ctx)
	}
	if kind == dequeue {
		return c.dequeue(ctx, queue, run)
	}
	id, _ := args[0].(string)
	task := Ref{Queue: queue, ID: id}
	c.mu.Lock()
	back, spared := c.spared[task]
	delete(c.spared, task)
	delete(c.running, task)
	c.mu.Unlock()
	if kind == archive && spared {
		keys := []string{taskKey(task), keys[1], keys[2], queueKey(queue, "retry")}
		run = func(ctx context.Context) *redis.Cmd {
			return spareScript.Run(ctx, c.UniversalClient, keys, id, args[1], back.Unix())
		}
	}
	return c.persist(context.WithoutCancel(ctx), run)
}

func missingScript(err error) bool { return redis.HasErrorPrefix(err, "NOSCRIPT") }

// persist repeats a write until Redis answers it. Once the server is shutting
// down, it tries for only a few seconds more.
func (c *Conn) persist(ctx context.Context, run runner) *redis.Cmd {
	for delay, lastTries := 20*time.Millisecond, 5; ; delay = min(2*delay, time.Second/2) {
		cmd := run(ctx)
		err := cmd.Err()
		if err == nil || missingScript(err) || errors.Is(err, redis.ErrClosed) || lastTries == 0 ||
			strings.Contains(err.Error(), "NOT FOUND") || strings.Contains(err.Error(), "INTERNAL") {
			return cmd
		}
		if c.Stopping() {
			lastTries--
		}
		time.Sleep(delay)
	}
}

func (c *Conn) dequeue(ctx context.Context, queue string, run runner) *redis.Cmd {
	c.start()
	select {
	case <-c.nudge: // this dequeue sees what the nudge was for
	default:
	}
	cmd := run(ctx)
	switch message, err := cmd.Text(); {
	case err == nil:
		c.noteRunning(queue, message)
	case errors.Is(err, redis.Nil):
		if c.noteMiss() {
			c.idle(ctx)
		}
	case !missingScript(err):
		c.wait(time.Second/4, nil)
	}
	return cmd
}

// idle returns when a dequeue is worth another try. To look at the queues costs
// Redis a fraction of what that does.
func (c *Conn) idle(ctx context.Context) {
	for start := time.Now(); time.Since(start) < longestIdle && c.wait(c.options.Poll/2+rand.N(c.options.Poll), c.nudge); {
		for _, queue := range c.options.Queues {
			if n, err := Pending(ctx, c.UniversalClient, queue); n > 0 || err != nil {
				return
			}
		}
	}
}

// wait reports whether the time has passed with nothing else happening.
func (c *Conn) wait(d time.Duration, nudge <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-nudge:
	case <-c.stopping:
	}
	return false
}

func (c *Conn) noteRunning(queue, message string) {
	id, terms := readMessage([]byte(message))
	c.mu.Lock()
	defer c.mu.Unlock()
	// asynq writes nothing for a task whose lease has run out, so one may linger here.
	if len(c.running) >= c.options.Concurrency {
		oldest, since := Ref{}, time.Now()
		for task, r := range c.running {
			if r.since.Before(since) {
				oldest, since = task, r.since
			}
		}
		delete(c.running, oldest)
	}
	c.running[Ref{Queue: queue, ID: id}] = runningTask{time.Now(), terms}
	c.woken, c.misses, c.polled = max(c.woken-1, 0), 0, true
}

// noteMiss reports whether every queue has now been found empty.
func (c *Conn) noteMiss() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.polled = true
	if c.misses++; c.misses < len(c.options.Queues) {
		return false
	}
	c.misses, c.woken = 0, 0
	return true
}

// Woke tells the server that tasks have been put at the front of their queues.
func (c *Conn) Woke(n int) {
	c.mu.Lock()
	c.woken, c.misses, c.polled = c.woken+n, 0, false
	c.mu.Unlock()
	select {
	case c.nudge <- struct{}{}:
	default:
	}
}

// Room is how many more tasks to wake, if at most some more may sleep. A server
// that is full of other work has room for one each time that it takes a task.
func (c *Conn) Room(sleepers int) int {
	if c.Stopping() || sleepers <= 0 {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	room := min(c.options.Concurrency-len(c.running), sleepers) - c.woken
	if room <= 0 && c.polled && c.woken == 0 {
		return 1
	}
	return max(room, 0)
}

// Concurrency is how many tasks the server runs at once.
func (c *Conn) Concurrency() int { return c.options.Concurrency }

// Terms returns those of a running task.
func (c *Conn) Terms(t Ref) Terms {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.running[t].Terms
}

// Spare has a task that asynq is about to archive come back at a time instead.
func (c *Conn) Spare(t Ref, back time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.spared[t] = back
}

// Abandon forgets a task for which asynq will write nothing.
func (c *Conn) Abandon(t Ref) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.running, t)
}

// Stopping reports whether the server is shutting down.
func (c *Conn) Stopping() bool {
	select {
	case <-c.stopping:
		return true
	default:
		return false
	}
}
