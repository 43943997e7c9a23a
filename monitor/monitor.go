// Package monitor gives a Go service what the command worker has: the fleet's
// status as a value, as a page and as Prometheus metrics.
package monitor

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/monitor"
	"github.com/sluice/sluice/internal/status"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// Monitor watches every policy that workers have published in a Redis.
//
// It is an [http.Handler] for the read-only status page, which has no login and
// shows tenants' names. It is a [prometheus.Collector]. As a server's
// [worker.Observer], it also counts that server's tasks and calls.
type Monitor struct{ core *monitor.Monitor }

// New returns a monitor that reads Redis every few seconds, until ctx ends.
func New(ctx context.Context, rdb redis.UniversalClient) *Monitor {
	m := &Monitor{monitor.New(rdb)}
	go m.core.Run(ctx, func() []*throttle.Limiter { return nil })
	return m
}

// ServeHTTP serves the page. Mount it on a path that ends in a slash, with [http.StripPrefix].
func (m *Monitor) ServeHTTP(w http.ResponseWriter, r *http.Request) { m.core.ServeHTTP(w, r) }

// Describe implements [prometheus.Collector].
func (m *Monitor) Describe(out chan<- *prometheus.Desc) { m.core.Describe(out) }

// Collect implements [prometheus.Collector].
func (m *Monitor) Collect(out chan<- prometheus.Metric) { m.core.Collect(out) }

// Observe implements [worker.Observer].
func (m *Monitor) Observe(ctx context.Context, e worker.Event) { m.core.Observe(ctx, e) }

// Status is the state of one policy, across the fleet. More fields may be added.
type Status struct {
	Policy string
	// State is open, at_quota, needs_workers, cooldown, held, down or paused. More may be added.
	State string
	// WaitingOn is the reason for the state, in words.
	WaitingOn string
	// Limit is the one that binds, if any, and Value its model or tenant.
	Limit, Value string
	// Each unfinished task is in one of these: in line, not yet taken from
	// asynq, in a handler, or waiting for a retry or its scheduled time.
	Waiting, Pending, Running, Retrying int64
	// HeldUp is the part of Waiting that cannot go for long, as under a tenant's spent budget.
	HeldUp int64
	// Oldest is the longest wait in line so far. Drain is about how long
	// the waiters that are not held up will take, or 0 if that is not known.
	Oldest, Drain time.Duration
	// HandlersNeeded is about how many would do in the state needs_workers, or 0 if that is not known.
	HandlersNeeded int64
}

// Read returns the status of every published policy, by name.
func Read(ctx context.Context, rdb redis.UniversalClient) ([]Status, error) {
	limiters, err := status.WithPublished(ctx, rdb, nil)
	if err != nil {
		return nil, err
	}
	report, err := status.NewReader(rdb, status.Glance).Read(ctx, limiters)
	var all []Status
	for _, p := range report.Policies {
		all = append(all, Status{
			Policy: p.Name, State: p.State, WaitingOn: p.WaitingOn, Limit: p.Binding, Value: p.BindingValue,
			Waiting: p.Waiting, HeldUp: p.HeldUpWaiting, Pending: p.Pending, Running: p.Running, Retrying: p.Retrying, HandlersNeeded: p.HandlersNeeded,
			Oldest: time.Duration(p.Oldest * float64(time.Second)), Drain: time.Duration(p.Drain * float64(time.Second)),
		})
	}
	return all, err
}
