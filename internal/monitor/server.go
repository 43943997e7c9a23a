// Package monitor is what worker --listen serves: the status page, metrics and health checks.
package monitor

import (
	"context"
	"embed"
	"encoding/json"
	"io/fs"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/throttle"
)

//go:embed page
var page embed.FS

// Serve serves until stop is called. The end of the context makes the worker
// not ready, and leaves the rest up while its calls finish.
func Serve(ctx context.Context, listener net.Listener, rdb redis.UniversalClient, limiters []*throttle.Limiter, metrics *Metrics) (stop func()) {
	s := &sampler{rdb: rdb, asks: make(chan chan struct{}), view: view{History: map[string][]point{}}}
	var policies []string
	for _, limiter := range limiters {
		s.limiters, policies = append(s.limiters, line.Of(limiter)), append(policies, limiter.Name())
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(gauges{s}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	metrics.register(registry, policies)

	files, _ := fs.Sub(page, "page") // the name is valid
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(files))
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "ok", http.StatusOK) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		switch {
		case ctx.Err() != nil:
			http.Error(w, "shutting down", http.StatusServiceUnavailable)
		case s.current().Stale:
			http.Error(w, "Redis does not answer", http.StatusServiceUnavailable)
		default:
			http.Error(w, "ok", http.StatusOK)
		}
	})
	mux.HandleFunc("GET /page.json", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(s.current()) // the reader has left
	})

	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, Handler: guarded(mux)}
	sampling, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { s.run(sampling) })
	running.Go(func() { _ = server.Serve(listener) }) // it returns when it is closed
	return func() {
		cancel()
		_ = server.Close()
		running.Wait()
	}
}

func guarded(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}
