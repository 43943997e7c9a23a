// Package dispatch joins a policy's line to asynq: it calls tasks when their turn
// comes, and puts a producer's tasks straight into it.
package dispatch

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/registry"
)

const (
	watchEvery   = 250 * time.Millisecond
	publishEvery = time.Minute
	// lookEvery is the rounds of watching between looks at a line that was not announced.
	lookEvery = 12
)

// Server is the asynq server for which tasks are called.
type Server struct {
	// Room is how many tasks it could start now.
	Room func() int
	// Woke tells it that tasks are at the front of their queues.
	Woke func(n int)
	// Concurrency is how many tasks it runs at once.
	Concurrency func() int
}

// Caller attends to one worker's lines. Every worker has one; there is no leader.
type Caller struct {
	rdb    redis.UniversalClient
	log    *zap.Logger
	server Server

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	lines   []*Line
	started bool
}

// NewCaller returns a caller that has not started.
func NewCaller(rdb redis.UniversalClient, log *zap.Logger, server Server) *Caller {
	c := &Caller{rdb: rdb, log: log, server: server}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// Add returns the line of a limiter.
func (c *Caller) Add(limiter *line.Line) *Line {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.IndexFunc(c.lines, func(l *Line) bool { return l.limiter == limiter }); i >= 0 {
		return c.lines[i]
	}
	l := newLine(c, limiter)
	c.lines = append(c.lines, l)
	if c.started {
		c.running.Go(func() { l.run(c.ctx) })
	}
	return l
}

// Start begins to call tasks.
func (c *Caller) Start() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.started = true
	for _, l := range c.lines {
		c.running.Go(func() { l.run(c.ctx) })
	}
	c.running.Go(func() { c.watch(c.ctx) })
	c.running.Go(func() { warnOfEviction(c.ctx, c.rdb, c.log) })
}

// Stop returns when the caller has stopped.
func (c *Caller) Stop() {
	c.cancel()
	c.running.Wait()
}

// watch finds lines that others have begun. One key names them all, so an idle
// worker costs the same with 100 policies as with one.
func (c *Caller) watch(ctx context.Context) {
	var published time.Time
	for round := 0; ; round++ {
		c.mu.Lock()
		lines := c.lines
		c.mu.Unlock()
		if time.Since(published) > publishEvery && c.publish(ctx, lines) {
			published = time.Now()
		}
		names, err := registry.Lines(ctx, c.rdb)
		if err != nil {
			published = time.Time{} // Redis may come back empty
		}
		for i, l := range lines {
			// Each is also looked at in turn, in case an announcement was lost.
			if !l.active.Load() && (slices.Contains(names, l.limiter.Spec().Name) || round%(lookEvery*len(lines)) == lookEvery*i+3) {
				l.Grew()
			}
		}
		if limit.Sleep(ctx, watchEvery) != nil {
			return
		}
	}
}

func (c *Caller) publish(ctx context.Context, lines []*Line) bool {
	specs := make([]*limit.Spec, len(lines))
	for i, l := range lines {
		specs[i] = l.limiter.Spec()
	}
	err := registry.Publish(ctx, c.rdb, specs)
	if err != nil && ctx.Err() == nil {
		c.log.Warn("cannot publish the policies to Redis", zap.Error(err))
	}
	return err == nil
}
