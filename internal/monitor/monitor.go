// Package monitor is the status page, the metrics, and what worker --listen serves.
package monitor

import (
	"context"
	"embed"
	"encoding/json"
	"io/fs"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/status"
	"github.com/sluice/sluice/throttle"
)

//go:embed page
var page embed.FS

// Monitor is the page's http.Handler, a prometheus.Collector and a worker.Observer.
type Monitor struct {
	*metrics
	// Embedded is set, before it serves, if its Redis is inside this process.
	Embedded bool
	sampler  *sampler
	mux      *http.ServeMux
}

// New returns a monitor whose figures are stale until Run is called.
func New(rdb redis.UniversalClient) *Monitor {
	m := &Monitor{metrics: newMetrics(), mux: http.NewServeMux()}
	m.sampler = &sampler{rdb: rdb, asks: make(chan chan struct{}), view: view{History: map[string][]point{}}}
	files, _ := fs.Sub(page, "page") // the name is valid
	m.mux.Handle("GET /", http.FileServerFS(files))
	m.mux.HandleFunc("GET /page.json", func(w http.ResponseWriter, _ *http.Request) {
		v := m.sampler.current()
		v.Embedded = m.Embedded
		writeJSON(w, v)
	})
	m.mux.HandleFunc("GET /task.json", m.lookUp)
	return m
}

// Run reads the fleet's state until ctx ends. own returns this process's limiters, which count before they are published.
func (m *Monitor) Run(ctx context.Context, own func() []*throttle.Limiter) { m.sampler.run(ctx, own) }

func writeJSON[T view | status.Task](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // the reader has left
}

func (m *Monitor) lookUp(w http.ResponseWriter, r *http.Request) {
	info, err := status.Find(m.sampler.rdb, strings.TrimSpace(r.FormValue("id")))
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	limiters, err := status.WithPublished(r.Context(), m.sampler.rdb, nil)
	var task status.Task
	if err == nil {
		task, err = status.ReadTask(r.Context(), limiters, info)
	}
	if err != nil {
		http.Error(w, "Redis does not answer", http.StatusServiceUnavailable)
		return
	} else if task.LastError != "" {
		task.LastError = status.Reason(task.LastError)
	}
	writeJSON(w, task)
}

func (m *Monitor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	// http.StripPrefix may have taken the slash too.
	r = r.Clone(r.Context())
	r.URL.Path, r.URL.RawPath = "/"+strings.TrimPrefix(r.URL.Path, "/"), ""
	m.mux.ServeHTTP(w, r)
}

// Describe implements prometheus.Collector.
func (m *Monitor) Describe(out chan<- *prometheus.Desc) {
	for _, c := range append(m.collectors(), gauges{m.sampler}) {
		c.Describe(out)
	}
}

// Collect implements prometheus.Collector.
func (m *Monitor) Collect(out chan<- prometheus.Metric) {
	gauges{m.sampler}.Collect(out)
	for _, p := range m.sampler.latest().Policies {
		m.start(p.Name)
	}
	for _, c := range m.collectors() {
		c.Collect(out)
	}
}
