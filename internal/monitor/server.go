package monitor

import (
	"context"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/throttle"
)

func admitsWithoutRedis(l *throttle.Limiter) bool {
	return line.Of(l).Spec().Outage != limit.OutageHold
}

// Serve serves the page, the metrics and health checks until stop is called. The end of the context makes the worker
// not ready, and leaves the rest up while its calls finish. Without Redis, only a gateway that can still serve is ready.
func (m *Command) Serve(ctx context.Context, listener net.Listener, own func() []*throttle.Limiter, isGateway bool) (stop func()) {
	for _, limiter := range own() {
		m.start(limiter.Name())
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(m, m.requests, m.reloadFailures, m.reloadOK, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	mux := http.NewServeMux()
	mux.Handle("GET /", m)
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "ok", http.StatusOK) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		switch {
		case ctx.Err() != nil:
			http.Error(w, "shutting down", http.StatusServiceUnavailable)
		case m.sampler.current().Stale && (!isGateway || !slices.ContainsFunc(own(), admitsWithoutRedis)):
			http.Error(w, "Redis does not answer", http.StatusServiceUnavailable)
		default:
			http.Error(w, "ok", http.StatusOK)
		}
	})

	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, Handler: mux}
	sampling, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { m.Run(sampling, own) })
	running.Go(func() { _ = server.Serve(listener) }) // it returns when it is closed
	return func() {
		cancel()
		_ = server.Close()
		running.Wait()
	}
}
