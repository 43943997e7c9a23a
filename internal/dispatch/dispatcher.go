// Package dispatch joins the lines to asynq. It decides which task each of a
// server's handlers gets: one that it pulls from a line, or a newcomer from
// asynq's pending list. It also puts a producer's tasks straight into the line.
package dispatch

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/sluice/sluice/backoff"
	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/sched"
)

const (
	// MaxHandlers is how many handlers a policy with a limit may use where the worker sizes itself.
	MaxHandlers = 512
	// UsualHandlers is the same for a policy with no limit, and for the tasks under no policy.
	UsualHandlers = 32
	// maxBatch is the most tasks that one script hands over.
	maxBatch = 32
)

// Settings describes a server.
type Settings struct {
	// Concurrency is the number of handlers. With 0, each policy has as many handlers as it needs.
	Concurrency int
	// Queues maps the server's queues to their weights, or with Strict to their priorities.
	Queues map[string]int
	Strict bool
	// Poll is how long an idle server waits before it looks for tasks again.
	Poll time.Duration
	// Types lists the task types that the server has handlers for. With nil, the user's mux decides.
	Types []string
}

// Dispatcher feeds one asynq server. Every worker has one; there is no leader.
type Dispatcher struct {
	rdb    redis.UniversalClient
	log    *zap.Logger
	jitter backoff.Jitter
	sched  sched.Scheduler

	settings Settings
	queues   []string // by priority, the highest first
	conn     *broker.Conn
	handlers handlers
	unpaced  *group
	// pending is signalled when a queue may have newcomers.
	pending chan struct{}

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	started bool
	pullers []*puller
	routes  map[string]*Route // by task type; nil for a type whose tasks must each reach a handler first
	jobs    map[*broker.Attempt]*Job
	paused  map[string]bool
}

// New returns a dispatcher with no server yet.
func New(rdb redis.UniversalClient, log *zap.Logger, jitter backoff.Jitter) *Dispatcher {
	d := &Dispatcher{
		rdb: rdb, log: log, jitter: jitter, sched: sched.Of(rdb), pending: make(chan struct{}, 1),
		routes: map[string]*Route{}, jobs: map[*broker.Attempt]*Job{}, paused: map[string]bool{},
	}
	d.unpaced = d.handlers.addUnpaced()
	d.ctx, d.cancel = context.WithCancel(context.Background())
	return d
}

// Connect returns the server's Redis client and its number of handlers. The
// dispatcher starts and stops with that server.
func (d *Dispatcher) Connect(s Settings) (*broker.Conn, int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.settings, d.queues = s, slices.Sorted(maps.Keys(s.Queues))
	slices.SortStableFunc(d.queues, func(a, b string) int { return s.Queues[b] - s.Queues[a] })
	d.handlers.free = s.Concurrency
	if s.Concurrency == 0 {
		d.unpaced.pool, d.handlers.free = UsualHandlers, UsualHandlers
		for _, p := range d.pullers {
			p.group.pool = HandlersFor(p.line.Spec())
			d.handlers.free += p.group.pool
		}
	}
	for _, p := range d.pullers {
		p.fromLine.Handlers.SetTotal(cmp.Or(s.Concurrency, p.group.pool))
	}
	if len(s.Types) > len(d.routes) {
		d.handlers.noteUnpaced()
	}
	d.conn = broker.NewConn(d.rdb, broker.Options{
		Concurrency: d.handlers.free, Queues: d.queues, OnStart: d.start, OnStop: d.stop, OnClose: d.close, OnCrash: d.noteCrash,
	})
	return d.conn, d.handlers.free
}

// HandlersFor is the most handlers that a policy uses where the worker sizes itself.
func HandlersFor(spec *limit.Spec) int {
	if len(spec.Limits) == 0 && !spec.IsPolls() {
		return UsualHandlers
	}
	return MaxHandlers
}

func (d *Dispatcher) start() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.started = true
	for _, p := range d.pullers {
		d.sched.GoIn(&d.running, func() { p.run(d.ctx) })
	}
	d.sched.GoIn(&d.running, func() { d.feed(d.ctx) })
	d.sched.GoIn(&d.running, func() { d.watch(d.ctx) })
	d.sched.GoIn(&d.running, func() { warnOfEviction(d.ctx, d.rdb, d.log) })
}

// stopWithin bounds how long a shutdown waits for a Redis that does not answer.
const stopWithin = 5 * time.Second

func (d *Dispatcher) stop() {
	d.cancel()
	stopped := make(chan struct{})
	d.sched.Go(func() {
		d.wait()
		close(stopped)
	})
	d.sched.AwaitWithin(context.Background(), stopped, stopWithin)
}

// close follows the last task. The process may be about to exit, so endings that an outage has held up get one more try.
func (d *Dispatcher) close() {
	d.wait()
	for _, p := range d.allPullers() {
		p.line.Flush()
	}
}

func (d *Dispatcher) wait() { d.sched.Wait(&d.running) }

func (d *Dispatcher) noteCrash(task broker.Ref, failed bool) {
	if failed {
		d.log.Error("task failed", zap.String("id", task.ID), zap.Error(broker.ErrCrashes))
		return
	}
	d.log.Warn("a worker has died, and its tasks run again", zap.String("queue", task.Queue))
	sched.Signal(d.pending)
}

func (d *Dispatcher) allPullers() []*puller {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.pullers
}

// rank is a queue's place under strict priority, from 0, and else 0.
func (d *Dispatcher) rank(queue string) int {
	if !d.settings.Strict {
		return 0
	}
	return slices.IndexFunc(d.queues, func(other string) bool { return d.settings.Queues[other] == d.settings.Queues[queue] })
}
