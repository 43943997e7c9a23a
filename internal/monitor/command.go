package monitor

import "github.com/prometheus/client_golang/prometheus"

// Command has the metrics that only the command worker has: those of its gateway and of its reloads.
type Command struct {
	*Monitor
	requests       *prometheus.CounterVec
	reloadFailures prometheus.Counter
	reloadOK       prometheus.Gauge
}

// NewCommand adds those metrics to a monitor's.
func NewCommand(m *Monitor) *Command {
	c := &Command{
		Monitor: m,
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "sluice_gateway_requests_total", Help: "Requests to this worker's gateway, by how they ended.",
		}, []string{"policy", "client", "route", "outcome"}),
		reloadFailures: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "sluice_reload_failures_total", Help: "Reloads that have left this worker with its old config.",
		}),
		reloadOK: prometheus.NewGauge(prometheus.GaugeOpts{Name: "sluice_reload_ok", Help: "0 if this worker's last reload has failed, else 1."}),
	}
	c.reloadOK.Set(1)
	return c
}

// CountRequest implements gateway.Meter.
func (c *Command) CountRequest(policy, client, route, outcome string) {
	c.requests.WithLabelValues(policy, client, route, outcome).Inc()
}

// CountReload takes the error of a reload, or nil.
func (c *Command) CountReload(err error) {
	if err == nil {
		c.reloadOK.Set(1)
		return
	}
	c.reloadOK.Set(0)
	c.reloadFailures.Inc()
}
