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
	// searching is full while a task is being looked up.
	searching chan struct{}
}

// New returns a monitor whose figures are stale until Run is called.
func New(rdb redis.UniversalClient) *Monitor {
	m := &Monitor{metrics: newMetrics(), mux: http.NewServeMux(), searching: make(chan struct{}, 1)}
	m.sampler = &sampler{rdb: rdb, reader: status.NewReader(rdb, status.Watching), asks: make(chan chan struct{}), view: view{History: map[string][]point{}}}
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

func writeJSON[T view | answer](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // the reader has left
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
