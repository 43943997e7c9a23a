package monitor

import (
	"context"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice/sluice/worker"
)

// metrics counts what one worker does.
type metrics struct {
	admitted, deferred, refused, errors, calls, failed *prometheus.CounterVec
	wait, took                                         *prometheus.HistogramVec
}

func newMetrics() *metrics {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	return &metrics{
		admitted: counter("sluice_admitted_total", "Tasks that this worker was admitted to run.", "policy"),
		deferred: counter("sluice_deferred_total", "Times that this worker deferred a task, by the limit that bound.", "policy", "limit"),
		refused:  counter("sluice_refused_total", "Calls of this worker that the API turned away.", "policy"),
		errors:   counter("sluice_limiter_errors_total", "Times that this worker's limiter could not reach Redis.", "policy"),
		calls:    counter("sluice_calls_total", "Runs of this worker's handlers, by how they ended.", "policy", "outcome"),
		failed:   counter("sluice_tasks_failed_total", "Tasks that failed for good in this worker.", "policy"),
		took: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "sluice_call_seconds", Help: "How long this worker's handlers ran.",
			Buckets: []float64{0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600},
		}, []string{"policy"}),
		wait: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "sluice_wait_seconds", Help: "Time from a task's first asking, or joining the line, to its call.",
			Buckets: []float64{0.01, 0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 21600, 86400},
		}, []string{"policy"}),
	}
}

func (m *metrics) collectors() []prometheus.Collector {
	return []prometheus.Collector{m.admitted, m.deferred, m.refused, m.errors, m.calls, m.failed, m.wait, m.took}
}

// start begins a policy's series at zero, so that a first event shows as an increase.
func (m *metrics) start(policy string) {
	for _, counter := range []*prometheus.CounterVec{m.admitted, m.refused, m.errors, m.failed} {
		counter.WithLabelValues(policy)
	}
	for _, outcome := range []string{"succeeded", "refused", "failed"} {
		m.calls.WithLabelValues(policy, outcome)
	}
	m.wait.WithLabelValues(policy)
}

// Observe implements worker.Observer.
func (m *metrics) Observe(_ context.Context, e worker.Event) {
	switch e.Kind {
	case worker.Admitted:
		m.admitted.WithLabelValues(e.Policy).Inc()
		m.wait.WithLabelValues(e.Policy).Observe(e.Wait.Seconds())
	case worker.Deferred:
		m.deferred.WithLabelValues(e.Policy, e.Limit).Inc()
	case worker.Refused:
		m.refused.WithLabelValues(e.Policy).Inc()
	case worker.CallSucceeded, worker.CallRefused, worker.CallFailed:
		m.calls.WithLabelValues(e.Policy, strings.TrimPrefix(string(e.Kind), "call_")).Inc()
		m.took.WithLabelValues(e.Policy).Observe(e.Wait.Seconds())
	case worker.TaskFailed:
		m.failed.WithLabelValues(e.Policy).Inc()
	case worker.LimiterFailed:
		m.errors.WithLabelValues(e.Policy).Inc()
	}
}
