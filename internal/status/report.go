// Package status tells an operator why work waits. Nothing in it reads more of
// Redis when more tasks wait.
package status

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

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
	WaitingOn string `json:"waiting_on,omitempty"`
	Binding   string `json:"binding_limit,omitempty"`
	// BindingValue is the model, tenant or other value for which that limit binds.
	BindingValue string `json:"binding_value,omitempty"`
	// HandlersNeeded is about how many would do, where there are too few and that is known.
	HandlersNeeded int64   `json:"handlers_needed,omitempty"`
	Limits         []Limit `json:"limits"`
	// Learned is the calls a second that refusals have taught, or 0.
	Learned       float64        `json:"learned_rate"`
	Cooldowns     []Cooldown     `json:"cooldowns"`
	Stops         []Stop         `json:"stopped"`
	Members       []Member       `json:"members"`
	PausedTenants []PausedTenant `json:"paused_tenants"`
	// Spend is null for a policy with no prices.
	Spend *Spend `json:"spend"`

	Waiting int64                `json:"waiting"`
	Oldest  float64              `json:"oldest_wait_seconds"`
	Drain   float64              `json:"drain_seconds"`
	Tenants []script.TenantCount `json:"busiest_tenants"`

	// TenantCount is how many tenants have waiters in all.
	TenantCount int64 `json:"waiting_tenants"`
	// These are as for a Queue. Where policies share one, each gets its part by a sample.
	Pending  int64 `json:"pending"`
	Running  int64 `json:"running"`
	Retrying int64 `json:"retrying"`

	// Jobs is how many run at the provider, and OldestJob is the age of the oldest. PollsWaitOn is what stops their polls, if anything does.
	Jobs        int64   `json:"jobs"`
	OldestJob   float64 `json:"oldest_job_seconds"`
	PollsWaitOn string  `json:"polls_waiting_on,omitempty"`

	Admitted int64 `json:"admitted"`
	Refused  int64 `json:"refused"`
	Failed   int64 `json:"failed"`
	// Failures groups those among the latest 100 of each queue.
	Failures []Failure `json:"latest_failures"`

	unserved bool
}

// Cooldown is what the API's refusals have done to the policy, or to one value of its key.
type Cooldown struct {
	Member string `json:"member,omitempty"`
	// Tenant is set for an account that is one tenant's own.
	Tenant  string  `json:"tenant,omitempty"`
	Value   string  `json:"value,omitempty"`
	Left    float64 `json:"seconds_left"`
	Reason  string  `json:"reason,omitempty"`
	Learned float64 `json:"learned_rate"`
}

// Stop is a scope whose calls wait, but for a trial now and then.
type Stop struct {
	Member string `json:"member,omitempty"`
	Scope  string `json:"scope"`
	// Kind is down, hold, credential or pace.
	Kind      string  `json:"kind"`
	Reason    string  `json:"reason"`
	Age       float64 `json:"seconds"`
	NextTrial float64 `json:"next_trial_seconds"`
}

// WithPublished adds to some limiters one for each other policy that a worker has published.
func WithPublished(ctx context.Context, rdb redis.UniversalClient, known []*line.Line) ([]*line.Line, error) {
	specs, err := registry.Published(ctx, rdb)
	all := slices.Clone(known)
	for _, spec := range specs {
		if !slices.ContainsFunc(known, func(l *line.Line) bool { return l.Spec().Name == spec.Name }) {
			all = append(all, line.New(rdb, spec))
		}
	}
	return all, err
}

// Read reports on policies, and on every queue. With no archives, failed tasks are not counted.
func Read(ctx context.Context, rdb redis.UniversalClient, limiters []*line.Line, archives Archives) (report Report, err error) {
	report = Report{At: time.Now(), Policies: []Policy{}}
	report.Queues, err = readQueues(ctx, rdb, archives)
	if err != nil {
		return report, err
	}
	types, err := registry.Routes(ctx, rdb)
	if err != nil {
		return report, err
	}
	all, inLine, betweenPolls := make([]facts, len(limiters)), map[string]int64{}, map[string]int64{}
	for i, limiter := range limiters {
		all[i], err = gather(ctx, limiter)
		if err != nil {
			return report, err
		}
		for _, class := range all[i].line.Classes {
			inLine[class.Name] += class.Waiting
		}
		for _, class := range all[i].polls.Classes {
			betweenPolls[class.Name] += class.Waiting
		}
	}
	for i := range report.Queues {
		q := &report.Queues[i]
		// A task in line may be pending too, if its delay has ended before its turn.
		q.Waiting, q.AtProvider = inLine[q.Name], betweenPolls[q.Name]
		placed := q.Waiting + q.AtProvider
		q.Retrying = max(q.census.Later.Count-placed, 0)
		q.Pending = max(q.Pending-max(placed-q.census.Later.Count, 0), 0)
	}
	full := isFull(ctx, rdb)
	for i, f := range all {
		p := f.policy()
		p.Limits, err = f.limits(ctx, limiters[i])
		if err != nil {
			return report, err
		}
		for _, q := range report.Queues {
			routes(types).count(&p, q)
		}
		f.judge(&p)
		if full {
			p.State, p.WaitingOn, p.Binding = Down, "Redis, which is out of memory", ""
		}
		report.Policies = append(report.Policies, p)
	}
	return report, nil
}

func (f facts) policy() Policy {
	p := Policy{
		Name: f.spec.Name, Learned: f.state.Gates[0].Learned, Cooldowns: []Cooldown{}, Stops: []Stop{}, Failures: []Failure{},
		Waiting: f.line.Waiting, Oldest: f.line.Oldest.Seconds(), Admitted: f.state.Admitted, Refused: f.state.Refused,
		Tenants: append([]script.TenantCount{}, f.line.Busiest...), TenantCount: f.line.Tenants,
		Members: f.members(), PausedTenants: f.paused, Spend: f.spend,
		Jobs: f.state.Jobs, OldestJob: f.state.OldestJob.Seconds(), PollsWaitOn: f.pollsWaitOn,
	}
	for _, gate := range f.state.Gates {
		if gate.Cooldown > 0 || gate.Learned > 0 && gate.Member+gate.Tenant+gate.Value != "" {
			p.Cooldowns = append(p.Cooldowns, Cooldown{gate.Member, gate.Tenant, gate.Value, gate.Cooldown.Seconds(), gate.Reason, gate.Learned})
		}
	}
	for _, stop := range f.state.Stops {
		p.Stops = append(p.Stops, Stop{stop.Shared["member"], scopeWords(stop), stop.Kind, stop.Reason, stop.Age.Seconds(), stop.NextTrial.Seconds()})
	}
	if len(f.state.Gates) == 2 && p.Learned == 0 && len(f.spec.Pool) == 0 && f.state.Gates[1].Tenant == "" {
		p.Learned = f.state.Gates[1].Learned // that of its only model
	}
	return p
}
