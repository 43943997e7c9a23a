package monitor

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/status"
)

func gauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	redisUp  = gauge("sluice_redis_up", "1 if this worker could read the fleet's state.")
	waiting  = gauge("sluice_waiting", "Tasks in the policy's line, fleet-wide.", "policy")
	oldest   = gauge("sluice_oldest_wait_seconds", "How long the oldest task in line has waited.", "policy")
	drain    = gauge("sluice_drain_seconds", "The expected time for the waiters that are not held up. It is absent while that is not known.", "policy")
	heldUp   = gauge("sluice_held_up", "The waiters that cannot go for long, as under a tenant's spent budget.", "policy")
	failed   = gauge("sluice_failed_tasks", "The policy's tasks in asynq's archive.", "policy")
	learned  = gauge("sluice_learned_rate", "The calls a second that refusals have taught, or 0.", "policy")
	state    = gauge("sluice_state", "1 for the state that the policy is in, else 0.", "policy", "state")
	tasks    = gauge("sluice_tasks", "Unfinished tasks, each in one stage.", "policy", "stage")
	needed   = gauge("sluice_handlers_needed", "About how many handlers would do while there are too few, or 0.", "policy")
	used     = gauge("sluice_limit_used_rate", "The limit's units a second that workers' calls use, or its slots in flight.", "policy", "limit")
	binding  = gauge("sluice_limit_binding", "1 for the limit that binds, else 0.", "policy", "limit")
	rate     = gauge("sluice_limit_rate", "The limit in force, in its units a second.", "policy", "limit")
	members  = gauge("sluice_member_state", "1 for the state that a member of the pool is in, else 0.", "policy", "member", "state")
	spend    = gauge("sluice_spend_total", "What the policy's calls have cost, fleet-wide, in the currency of its prices.", "policy")
	jobs     = gauge("sluice_jobs_running", "The policy's jobs that run at the provider.", "policy")
	jobAge   = gauge("sluice_oldest_job_seconds", "How long the oldest of those has run.", "policy")
	quotaUse = gauge("sluice_quota_use_ratio", "The share of the limit's capacity that is spent.", "policy", "limit")
)

// gauges is the fleet's state, which every worker reports alike.
type gauges struct{ sampler *sampler }

func (gauges) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{redisUp, waiting, oldest, drain, heldUp, failed, learned, state, rate, quotaUse, tasks, needed, used, binding, members, spend, jobs, jobAge} {
		out <- desc
	}
}

func (g gauges) Collect(out chan<- prometheus.Metric) {
	emit := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	one := map[bool]float64{true: 1}
	view := g.sampler.current()
	emit(redisUp, one[!view.Stale])
	if view.Stale {
		return
	}
	for _, p := range view.Policies {
		emit(waiting, float64(p.Waiting), p.Name)
		emit(oldest, p.Oldest, p.Name)
		emit(jobs, float64(p.Jobs), p.Name)
		emit(jobAge, p.OldestJob, p.Name)
		if p.DrainUnknown == "" {
			emit(drain, p.Drain, p.Name)
		}
		emit(heldUp, float64(p.HeldUpWaiting), p.Name)
		emit(failed, float64(p.Failed), p.Name)
		emit(needed, float64(p.HandlersNeeded), p.Name)
		for stage, n := range map[string]int64{"waiting": p.Waiting, "pending": p.Pending, "running": p.Running, "retrying": p.Retrying} {
			emit(tasks, float64(n), p.Name, stage)
		}
		emit(learned, p.Learned, p.Name)
		for _, name := range status.States {
			emit(state, one[p.State == name], p.Name, name)
		}
		for _, m := range p.Members {
			for _, name := range status.MemberStates {
				emit(members, one[m.State == name], p.Name, m.Name, name)
			}
		}
		if len(p.Members) > 0 {
			emit(binding, one[p.Binding == limit.Pool], p.Name, limit.Pool)
		}
		if p.Spend != nil {
			out <- prometheus.MustNewConstMetric(spend, prometheus.CounterValue, p.Spend.Peak.Float(), p.Name)
		}
		for _, l := range p.Limits {
			if l.Unit == "spend" {
				l.Used, l.PerSecond = l.Used/limit.Currency, l.PerSecond/limit.Currency
			}
			emit(used, l.Used, p.Name, l.Name)
			emit(binding, one[p.Binding == l.Name], p.Name, l.Name)
			if l.PerSecond > 0 {
				emit(rate, l.PerSecond, p.Name, l.Name)
			}
			if l.Remaining != nil {
				emit(quotaUse, 1-float64(*l.Remaining)/float64(l.Capacity), p.Name, l.Name)
			}
		}
	}
}
