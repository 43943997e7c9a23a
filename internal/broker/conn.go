package broker

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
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

// Conn is the Redis client of one asynq server. It stands between the two to:
//
//   - wait on an empty queue until a task is woken, where asynq would sleep blindly;
//   - pause after a failed dequeue, where asynq would spin;
//   - repeat a task's last write until Redis takes it, where asynq would drop it;
//   - put back a task whose dequeue lost its reply, which asynq would count as a crash;
//   - share round trips between tasks;
//   - defer a task exactly once, and even if it has no retries left.
type Conn struct {
	redis.UniversalClient
	options Options
	endings pipe

	nudge    chan struct{}
	stopping chan struct{}
	stop     func()
	start    func()
	sweeper  sync.WaitGroup
	// tag is the fraction of a second that marks this server's leases.
	tag float64
	// ahead has the tasks that were dequeued before asynq asked for them.
	ahead chan *redis.Cmd
	// taking is held while a dequeue may add to ahead.
	taking sync.Mutex

	mu      sync.Mutex
	running map[Ref]runningTask
	spared  map[Ref]time.Time
	ending  map[Ref]int // tasks whose last write is still being tried
	hits    int         // dequeues in a row that found a task
	woken   int         // tasks that we woke and that may still be pending
	misses  int         // empty queues seen in a row
	polled  bool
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
		running: map[Ref]runningTask{}, spared: map[Ref]time.Time{}, ending: map[Ref]int{},
		tag: newTag(), ahead: make(chan *redis.Cmd, mostAhead),
	}
	c.start = sync.OnceFunc(func() {
		c.sweeper.Go(c.sweep)
		o.OnStart()
	})
	c.stop = sync.OnceFunc(func() {
		close(c.stopping)
		c.handOver()
	})
	return c
}

// MakeRedisClient makes a Conn an asynq.RedisConnOpt.
func (c *Conn) MakeRedisClient() any { return c }

// Close is the last thing that asynq's server does.
func (c *Conn) Close() error {
	c.stop()
	c.sweeper.Wait()
	c.options.OnClose()
	return nil
}

// EvalSha implements redis.Scripter.
func (c *Conn) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	return c.intercept(ctx, keys, args, func(ctx context.Context, via redis.Scripter) *redis.Cmd {
		return via.EvalSha(ctx, sha, keys, args...)
	})
}

// Eval implements redis.Scripter.
func (c *Conn) Eval(ctx context.Context, source string, keys []string, args ...any) *redis.Cmd {
	return c.intercept(ctx, keys, args, func(ctx context.Context, via redis.Scripter) *redis.Cmd {
		return via.Eval(ctx, source, keys, args...)
	})
}

// runner sends one of asynq's scripts, or adds it to a pipeline.
type runner func(context.Context, redis.Scripter) *redis.Cmd

func (c *Conn) intercept(ctx context.Context, keys []string, args []any, run runner) *redis.Cmd {
	kind, queue := recognise(keys)
	if kind == other {
		return run(ctx, c.UniversalClient)
	}
	if kind == dequeue {
		if expiry, ok := args[0].(int64); ok {
			args[0] = float64(expiry) + c.tag
		}
		return c.dequeue(ctx, queue, run)
	}
	id, _ := args[0].(string)
	task, ctx := Ref{Queue: queue, ID: id}, context.WithoutCancel(ctx)
	back, spared := c.noteEnding(task)
	defer c.noteEnded(task)
	if kind == fail && spared {
		return c.spare(ctx, []string{taskKey(task), keys[1], keys[2], queueKey(queue, "retry")}, id, args[1], back.Unix(), rand.Text()[:8])
	}
	return c.persist(func() *redis.Cmd { return c.endings.send(ctx, run) })
}

func (c *Conn) spare(ctx context.Context, keys []string, args ...any) *redis.Cmd {
	return c.persist(func() *redis.Cmd {
		cmd := c.endings.send(ctx, func(ctx context.Context, via redis.Scripter) *redis.Cmd {
			return spareScript.EvalSha(ctx, via, keys, args...)
		})
		if missingScript(cmd.Err()) {
			return spareScript.Eval(ctx, c.UniversalClient, keys, args...)
		}
		return cmd
	})
}

func missingScript(err error) bool { return redis.HasErrorPrefix(err, "NOSCRIPT") }

// persist repeats a write until Redis answers it. Once the server is shutting
// down, it tries for only a few seconds more.
func (c *Conn) persist(write func() *redis.Cmd) *redis.Cmd {
	for delay, lastTries := 20*time.Millisecond, 5; ; delay = min(2*delay, time.Second/2) {
		cmd := write()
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

// Stopping reports whether the server is shutting down.
func (c *Conn) Stopping() bool {
	select {
	case <-c.stopping:
		return true
	default:
		return false
	}
}
