package dispatch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/remote"
	"github.com/sluice/sluice/internal/script"
)

// maxRoutes bounds the task types that a server with a mux of its own learns.
const maxRoutes = 1024

// Route is a throttled handler, as the dispatcher knows it.
type Route struct {
	puller   *puller
	describe func(task *asynq.Task, note []byte) (limit.Request, error)
	// polls is the route of the same handler's tasks once their calls are out, or nil.
	polls *Route
	// sorted is called for each task that went into the line without reaching the handler.
	sorted func(script.Probe)
	// middlewareTime is how long a task usually takes to get through the middleware, in nanoseconds.
	middlewareTime atomic.Int64
}

// Route returns the route of a handler under a line's policy.
func (d *Dispatcher) Route(l *line.Line, describe func(*asynq.Task) (limit.Request, error), sorted func(script.Probe)) *Route {
	ofTask := func(task *asynq.Task, _ []byte) (limit.Request, error) { return describe(task) }
	return &Route{puller: d.pullerOf(l), describe: ofTask, sorted: sorted}
}

// AddPolls has a route's tasks wait in another line once their calls are out. It must come before Bind.
func (r *Route) AddPolls(polls *line.Line) {
	ofNote := func(_ *asynq.Task, note []byte) (limit.Request, error) { return remote.PollRequest(polls.Spec(), note) }
	r.polls = &Route{puller: r.puller.pullerOf(polls), describe: ofNote, sorted: func(script.Probe) {}}
}

// of returns the route that an attempt takes through the handler. A nil route gives nil.
func (r *Route) of(a *broker.Attempt) *Route {
	if r != nil && r.polls != nil && broker.IsOut(a.Note) {
		return r.polls
	}
	return r
}

func (d *Dispatcher) pullerOf(l *line.Line) *puller {
	d.mu.Lock()
	defer d.mu.Unlock()
	i := slices.IndexFunc(d.pullers, func(p *puller) bool { return p.line == l })
	if i < 0 {
		p := newPuller(d, l)
		p.fromLine.Handlers.SetTotal(d.settings.Concurrency)
		i, d.pullers = len(d.pullers), append(d.pullers, p)
		if d.started {
			d.sched.GoIn(&d.running, func() { p.run(d.ctx) })
		}
	}
	return d.pullers[i]
}

// Bind says, before Connect, that tasks of a type go to a route.
func (d *Dispatcher) Bind(taskType string, r *Route) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.routes[taskType] = r
	r.puller.types = append(r.puller.types, taskType)
	if r.polls != nil {
		r.polls.puller.types = append(r.polls.puller.types, taskType)
	}
}

// learn notes where a user's mux has sent a task. A type is sorted without a
// handler only while all its tasks reach one route, as they were enqueued.
func (d *Dispatcher) learn(taskType string, r *Route, intact bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	known, seen := d.routes[taskType]
	switch {
	case !seen && len(d.routes) >= maxRoutes:
	case !intact || seen && known != r:
		d.routes[taskType] = nil
	default:
		d.routes[taskType] = r
	}
}

func (d *Dispatcher) routeOf(taskType string) *Route {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.routes[taskType]
}

// sortable lists the types that can go into a line without a handler.
func (d *Dispatcher) sortable() (types []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for name, r := range d.routes {
		if r != nil {
			types = append(types, name)
		}
	}
	return types
}

// request works out what a task asks of the limiter.
func (r *Route) request(task *asynq.Task, note []byte) (limit.Request, error) {
	request, err := r.describe(task, note)
	if err != nil {
		return request, err
	}
	return r.puller.line.Spec().Prepare(request)
}

// requestEarly is request outside a handler. A panic becomes an error here, and happens again in the task's handler.
func (r *Route) requestEarly(a *broker.Attempt) (request limit.Request, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return r.request(a.Task(), a.Note)
}

// noteMiddlewareTime records one task's time in the middleware. It returns how late
// the middleware may make a task for its booking.
func (r *Route) noteMiddlewareTime(took time.Duration) time.Duration {
	const longest = time.Second
	usual := time.Duration(r.middlewareTime.Load())
	r.middlewareTime.Store(int64(usual + (min(took, longest)-usual)/8))
	return 2 * usual
}

// Line returns the line of a policy by its name: this worker's own, the one that
// the fleet has published, or else one with no limits, which can still be told of replies.
func (d *Dispatcher) Line(ctx context.Context, policy string) *line.Line {
	for _, p := range d.allPullers() {
		if p.line.Spec().Name == policy {
			return p.line
		}
	}
	spec, _ := registry.Lookup(ctx, d.rdb, policy) // an outage shows in what follows
	return line.New(d.rdb, *cmp.Or(spec, &limit.Spec{Name: policy, Learn: true, Ceiling: limit.DefaultCeiling, Outage: limit.OutageHold}))
}
