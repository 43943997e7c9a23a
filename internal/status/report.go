// Package status tells an operator why work waits. Nothing in it reads more of
// Redis when more tasks wait.
package status

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/script"
)

// Report is the output of worker status --json. Times are in seconds.
type Report struct {
	At       time.Time `json:"at"`
	Policies []Policy  `json:"policies"`
	Queues   []Queue   `json:"queues"`
}

// Policy is the state of one policy, across the fleet.
type Policy struct {
	Name string `json:"name"`
	// State is open, at_quota, cooldown, held, down, needs_workers or paused.
	State string `json:"state"`
	// WaitingOn is the reason for the state, in words.
	WaitingOn string  `json:"waiting_on,omitempty"`
	Binding   string  `json:"binding_limit,omitempty"`
	Limits    []Limit `json:"limits"`
	// Learned is the calls a second that refusals have taught, or 0.
	Learned   float64    `json:"learned_rate"`
	Cooldowns []Cooldown `json:"cooldowns"`
	Stops     []Stop     `json:"stopped"`

	Waiting int64                `json:"waiting"`
	Oldest  float64              `json:"oldest_wait_seconds"`
	Drain   float64              `json:"drain_seconds"`
	Tenants []script.TenantCount `json:"busiest_tenants"`

	Admitted int64 `json:"admitted"`
	Refused  int64 `json:"refused"`
	Failed   int64 `json:"failed"`
}

// The states of a policy.
const (
	Open    = "open"
	AtQuota = "at_quota"
	Cooling = "cooldown"
	Held    = "held"
	Down    = "down"
	Paused  = "paused"
	// NeedsWorkers means that tasks wait for a worker, and not for the quota.
	NeedsWorkers = "needs_workers"
)

const noWorker = "a worker: no worker serves its tasks"

// Limit is the state of one limit.
type Limit struct {
	Name       string `json:"name"`
	Unit       string `json:"unit"`
	Per        string `json:"per,omitempty"`
	Configured string `json:"configured"`
	// InForce differs from Configured after worker limit set.
	InForce   string  `json:"in_force"`
	PerSecond float64 `json:"per_second"`
	Capacity  int64   `json:"capacity"`
	// Remaining is null for a limit with a key, of which each value has its own.
	Remaining *int64 `json:"remaining"`
}

// Cooldown is what the API's refusals have done to the policy, or to one value of its key.
type Cooldown struct {
	Value   string  `json:"value,omitempty"`
	Left    float64 `json:"seconds_left"`
	Reason  string  `json:"reason,omitempty"`
	Learned float64 `json:"learned_rate"`
}

// Stop is a scope whose calls wait, but for a trial now and then.
type Stop struct {
	Scope string `json:"scope"`
	// Kind is down, hold or pace.
	Kind      string  `json:"kind"`
	Reason    string  `json:"reason"`
	Age       float64 `json:"seconds"`
	NextTrial float64 `json:"next_trial_seconds"`
}

// Queue is one of asynq's queues.
type Queue struct {
	Name string `json:"name"`
	// Pending tasks are ready for a worker, and are in no line yet.
	Pending int64 `json:"pending"`
	// Failed counts the archived tasks by type.
	Failed map[string]int64 `json:"failed"`
	// Unserved has the types among its oldest pending tasks that no Sluice worker serves.
	Unserved []string `json:"unserved"`
}

// Read reports on policies. Their failed tasks are those in queues.
func Read(ctx context.Context, limiters []*line.Line, queues []Queue) (Report, error) {
	report := Report{At: time.Now(), Policies: []Policy{}, Queues: queues}
	for _, limiter := range limiters {
		p, err := readPolicy(ctx, limiter)
		if err != nil {
			return report, err
		}
		for _, queue := range queues {
			p.Failed += queue.Failed[httptask.TypePrefix+p.Name] + queue.Failed[p.Name]
			if p.State == Open && slices.Contains(queue.Unserved, httptask.TypePrefix+p.Name) {
				p.State, p.WaitingOn = NeedsWorkers, noWorker
			}
		}
		report.Policies = append(report.Policies, p)
	}
	return report, nil
}

// ReadQueues reports on every queue.
func ReadQueues(ctx context.Context, rdb redis.UniversalClient) ([]Queue, error) {
	names, err := broker.Queues(ctx, rdb)
	queues := make([]Queue, len(names))
	for i := 0; i < len(names) && err == nil; i++ {
		queues[i], err = readQueue(ctx, rdb, names[i])
	}
	return queues, err
}

// sample is how many of a queue's oldest pending tasks are looked at.
const sample = 100

func readQueue(ctx context.Context, rdb redis.UniversalClient, name string) (q Queue, err error) {
	q = Queue{Name: name, Unserved: []string{}}
	if q.Pending, err = broker.Pending(ctx, rdb, name); err != nil {
		return q, err
	} else if q.Failed, err = broker.Failed(ctx, rdb, name); err != nil || q.Pending == 0 {
		return q, err
	}
	served, err := registry.ServedIn(ctx, rdb, name)
	if err != nil {
		return q, err
	}
	oldest, err := broker.Oldest(ctx, rdb, name, sample)
	for _, task := range oldest {
		if !served.Has(task.Type) && !slices.Contains(q.Unserved, task.Type) {
			q.Unserved = append(q.Unserved, task.Type)
		}
	}
	return q, err
}

func readPolicy(ctx context.Context, limiter *line.Line) (Policy, error) {
	state, err := limiter.Status(ctx, limit.Request{})
	if err != nil {
		return Policy{}, err
	}
	line, err := limiter.Survey(ctx)
	if err != nil {
		return Policy{}, err
	}
	p := Policy{
		Name: limiter.Spec().Name, State: Open, WaitingOn: Stoppage(state), Binding: line.Binding,
		Limits: []Limit{}, Learned: state.Gates[0].Learned, Cooldowns: []Cooldown{}, Stops: []Stop{},
		Waiting: line.Waiting, Oldest: line.Oldest.Seconds(), Drain: line.Drain.Seconds(),
		Tenants: append([]script.TenantCount{}, line.Busiest...), Admitted: state.Admitted, Refused: state.Refused,
	}
	for i, limit := range limiter.Spec().Limits {
		p.Limits = append(p.Limits, limitOf(limit, state.Levels[i]))
	}
	cooling := false
	for _, gate := range state.Gates {
		if cooling = cooling || gate.Cooldown > 0; gate.Cooldown > 0 || gate.Learned > 0 && gate.Value != "" {
			p.Cooldowns = append(p.Cooldowns, Cooldown{gate.Value, gate.Cooldown.Seconds(), gate.Reason, gate.Learned})
		}
	}
	for _, stop := range state.Stops {
		p.Stops = append(p.Stops, Stop{scopeWords(stop), stop.Kind, stop.Reason, stop.Age.Seconds(), stop.NextTrial.Seconds()})
	}
	if len(state.Gates) == 2 && p.Learned == 0 {
		p.Learned = state.Gates[1].Learned // that of its only model
	}
	switch stopped := state.Stopped(); {
	case state.Paused:
		p.State = Paused
	case line.Unserved:
		p.State, p.WaitingOn = NeedsWorkers, noWorker
	case stopped != nil && stopped.Kind == limit.StopDown:
		p.State = Down
	case stopped != nil:
		p.State = Held
	case cooling:
		p.State = Cooling
	case line.Crowded:
		p.State, p.WaitingOn = NeedsWorkers, "a free handler: every worker that serves it is full"
	case line.Waiting > 0:
		p.State, p.WaitingOn = AtQuota, Cause(line.Binding)
	}
	return p, nil
}

func limitOf(rule limit.Limit, level script.Level) Limit {
	l := Limit{
		Name: rule.Name, Unit: rule.Unit, Per: rule.Per, PerSecond: limit.PerSecond(level.Quota), Capacity: level.Burst,
		Configured: Quota(rule, rule.Quota), InForce: Quota(rule, level.Quota),
	}
	if rule.Kind == limit.KindSlots {
		l.Unit = "slots"
	}
	if rule.Per == "" {
		l.Remaining = &level.Remaining
	}
	return l
}
