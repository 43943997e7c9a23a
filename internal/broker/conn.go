package broker

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/internal/timers"
)

// Conn is the Redis client of one asynq server. It stands between asynq and Redis to:
//
//   - give asynq the tasks that were passed to Start, where it would dequeue its own;
//   - keep those tasks' leases, and put back a dead server's tasks without spending their retries;
//   - repeat a task's last write until Redis takes it, but only while the attempt is this server's;
//   - defer a task even if it has no retries left.
type Conn struct {
	redis.UniversalClient
	options Options
	sched   sched.Scheduler
	endings pipe
	name    string
	serial  atomic.Int64
	// scripts has asynq's own scripts, each with fence.lua in front, by the hash of the original.
	scripts sync.Map

	// ready has the tasks that asynq is about to ask for.
	ready      chan *Attempt
	start      func()
	stop       func()
	stopping   atomic.Bool
	stopped    chan struct{}
	closed     chan struct{}
	background sync.WaitGroup

	mu       sync.Mutex
	held     map[*Attempt]bool
	running  map[Ref]*Attempt // the held attempts that asynq has, or is about to get
	isolated *Attempt
	started  int64 // how many attempts have been given to asynq
}

// Options describes the server.
type Options struct {
	Concurrency int
	Queues      []string
	// OnStart is called when the server first asks for a task. After OnStop has
	// returned, no more tasks may be started. OnClose is called when the last task has ended.
	OnStart, OnStop, OnClose func()
	// OnCrash is told of each task of a dead server, and whether the task has failed for good.
	OnCrash func(task Ref, failed bool)
}

// handOverWithin bounds how long a shutdown waits for tasks that are on their way.
const handOverWithin = 5 * time.Second

// NewConn wraps a client, which stays open when the Conn is closed.
func NewConn(rdb redis.UniversalClient, o Options) *Conn {
	c := &Conn{
		UniversalClient: rdb, options: o, sched: sched.Of(rdb), endings: pipe{rdb: rdb, sched: sched.Of(rdb)}, name: rand.Text()[:10],
		ready: make(chan *Attempt, o.Concurrency), stopped: make(chan struct{}), closed: make(chan struct{}),
		held: map[*Attempt]bool{}, running: map[Ref]*Attempt{},
	}
	var once sync.Once
	c.start = func() {
		once.Do(func() {
			for _, queue := range o.Queues {
				c.sched.GoIn(&c.background, func() { c.keepBeating(queue) })
			}
			o.OnStart()
		})
	}
	c.stop = sync.OnceFunc(func() {
		once.Do(func() {})
		c.stopping.Store(true)
		o.OnStop()
		for start := time.Now(); len(c.ready) > 0 && time.Since(start) < handOverWithin; {
			_ = c.sched.Sleep(context.Background(), time.Millisecond)
		}
		close(c.stopped)
	})
	return c
}

// MakeRedisClient makes a Conn an asynq.RedisConnOpt.
func (c *Conn) MakeRedisClient() any { return c }

// Close is the last thing that asynq's server does.
func (c *Conn) Close() error {
	c.sched.Enter("close")
	c.stop()
	close(c.closed)
	c.sched.Wait(&c.background)
	c.options.OnClose()
	return nil
}

// EvalSha implements redis.Scripter.
func (c *Conn) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	switch kind, queue := recognise(keys); kind {
	case dequeue:
		return c.next()
	case listExpired:
		return expiredScript.Run(ctx, c.UniversalClient, keys, args...)
	case finish, fail:
		script, known := c.scripts.Load(sha)
		if !known {
			return redis.NewCmdResult(nil, redis.ErrNoScript) // Eval follows, with the source
		}
		return c.end(ctx, kind, queue, script.(*redis.Script), keys, args)
	default:
		return c.UniversalClient.EvalSha(ctx, sha, keys, args...)
	}
}

// Eval implements redis.Scripter.
func (c *Conn) Eval(ctx context.Context, source string, keys []string, args ...any) *redis.Cmd {
	kind, queue := recognise(keys)
	if kind != finish && kind != fail {
		return c.UniversalClient.Eval(ctx, source, keys, args...)
	}
	script := fenced(source)
	c.scripts.Store(redis.NewScript(source).Hash(), script)
	return c.end(ctx, kind, queue, script, keys, args)
}

// next answers a dequeue, for whichever queue. It returns now and then, so that
// asynq could still stop if its shutdown went unnoticed.
func (c *Conn) next() *redis.Cmd {
	c.start()
	select {
	case a := <-c.ready:
		c.mu.Lock()
		defer c.mu.Unlock()
		a.leased = time.Now()
		return redis.NewCmdResult(string(a.message), nil)
	case <-c.stopped:
		time.Sleep(time.Millisecond) // asynq asks again at once, until it has stopped too
	case <-time.After(time.Second):
	}
	return redis.NewCmdResult(nil, redis.Nil)
}

// ZAddXX is how asynq extends its leases. The beats really do that, so ZAddXX always
// succeeds: an outage of Redis does not make asynq cancel its handlers.
func (c *Conn) ZAddXX(ctx context.Context, key string, members ...redis.Z) *redis.IntCmd {
	queue, name := splitKey(key)
	if name != "lease" {
		return c.UniversalClient.ZAddXX(ctx, key, members...)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, member := range members {
		id, _ := member.Member.(string)
		// asynq does not renew a lease that has run out, as while this process was frozen.
		if a := c.running[Ref{Queue: queue, ID: id}]; a != nil && time.Since(a.leased) <= timers.TaskLease {
			a.leased = time.Now()
		}
	}
	return redis.NewIntResult(0, nil)
}

// HSet is how asynq writes a result, which lands only while the attempt is this server's.
func (c *Conn) HSet(ctx context.Context, key string, values ...any) *redis.IntCmd {
	queue, name := splitKey(key)
	id, isTask := strings.CutPrefix(name, "t:")
	if !isTask || len(values) != 2 || values[0] != "result" {
		return c.UniversalClient.HSet(ctx, key, values...)
	}
	a := c.Running(Ref{Queue: queue, ID: id})
	if a == nil {
		return redis.NewIntResult(0, nil)
	}
	return redis.NewIntResult(1, c.write(ctx, a, resultScript, []string{key}, values[1:], alongside{}).Err())
}

// Subscribe adds this server's own channel to the one on which asynq hears of cancelled tasks.
func (c *Conn) Subscribe(ctx context.Context, channels ...string) *redis.PubSub {
	if slices.Contains(channels, cancelChannel) {
		channels = append(slices.Clone(channels), c.cancelChannel())
	}
	return c.UniversalClient.Subscribe(ctx, channels...)
}
