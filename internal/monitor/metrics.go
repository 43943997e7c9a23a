package monitor

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice/sluice/worker"
)

// Metrics counts what one worker does. It is a worker.Observer.
type Metrics struct {
	admitted, deferred, refused, errors *prometheus.CounterVec
	wait                                *prometheus.HistogramVec
}

// NewMetrics returns metrics at zero.
func NewMetrics() *Metrics {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	return &Metrics{
		admitted: counter("sluice_admitted_total", "Tasks that this worker was admitted to run.", "policy"),
		deferred: counter("sluice_deferred_total", "Times that this worker deferred a task, by the limit that bound.", "policy", "limit"),
		refused:  counter("sluice_refused_total", "Calls of this worker that the API turned away.", "policy"),
		errors:   counter("sluice_limiter_errors_total", "Times that this worker's limiter could not reach Redis.", "policy"),
		wait: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "sluice_wait_seconds", Help: "Time from a task's first asking, or joining the line, to its call.",
			Buckets: []float64{0.01, 0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 21600, 86400},
		}, []string{"policy"}),
	}
}

// register also starts each series, so that a first event shows as an increase.
func (m *Metrics) register(registry *prometheus.Registry, policies []string) {
	registry.MustRegister(m.admitted, m.deferred, m.refused, m.errors, m.wait)
	for _, policy := range policies {
		m.admitted.WithLabelValues(policy)
		m.refused.WithLabelValues(policy)
		m.errors.WithLabelValues(policy)
		m.wait.WithLabelValues(policy)
	}
}

// Observe implements worker.Observer.
func (m *Metrics) Observe(_ context.Context, e worker.Event) {
	switch e.Kind {
	case worker.Admitted:
		m.admitted.WithLabelValues(e.Policy).Inc()
		m.wait.WithLabelValues(e.Policy).Observe(e.Wait.Seconds())
	case worker.Deferred:
		m.deferred.WithLabelValues(e.Policy, e.Limit).Inc()
	case worker.Refused:
		m.refused.WithLabelValues(e.Policy).Inc()
	case worker.LimiterFailed:
		m.errors.WithLabelValues(e.Policy).Inc()
	}
}
