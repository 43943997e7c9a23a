// Package status tells an operator why work waits. What a report costs Redis
// is bounded by its Effort, however many tasks wait.
package status

import (
	"slices"
	"strings"
	"time"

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
	// Troubles has what is amiss in a part of the policy, whatever its state.
	Troubles []string `json:"troubles"`
	Binding  string   `json:"binding_limit,omitempty"`
	// BindingValue is the model, tenant or other value for which that limit binds.
	BindingValue string `json:"binding_value,omitempty"`
	// HandlersNeeded is about how many would do, where there are too few and that is known.
	HandlersNeeded int64   `json:"handlers_needed,omitempty"`
	Limits         []Limit `json:"limits"`
	// Learned is the calls a second that refusals have taught for all its calls, or 0.
	Learned       float64        `json:"learned_rate"`
	Cooldowns     []Cooldown     `json:"cooldowns"`
	Stops         []Stop         `json:"stopped"`
	Members       []Member       `json:"members"`
	PausedTenants []PausedTenant `json:"paused_tenants"`
	// Spend is null for a policy with no prices.
	Spend *Spend `json:"spend"`

	Waiting int64   `json:"waiting"`
	Oldest  float64 `json:"oldest_wait_seconds"`
	// Drain is for the waiters that are not held up. It is 0 if there are none, or if DrainUnknown says why it cannot be told.
	Drain        float64              `json:"drain_seconds"`
	DrainUnknown string               `json:"drain_unknown,omitempty"`
	Tenants      []script.TenantCount `json:"busiest_tenants"`
	// TenantCount is how many tenants have waiters in all.
	TenantCount int64 `json:"waiting_tenants"`
	// HeldUpWaiting is the part of Waiting that HeldUp has. HeldUpPartial is set if there was too much to read it all.
	HeldUp        []HeldUp `json:"held_up"`
	HeldUpWaiting int64    `json:"held_up_waiting"`
	HeldUpPartial bool     `json:"held_up_partial"`
	Tasks

	// Jobs is how many run at the provider, and OldestJob is the age of the oldest. PollsWaitOn is what stops their polls, if anything does.
	Jobs        int64   `json:"jobs"`
	OldestJob   float64 `json:"oldest_job_seconds"`
	PollsWaitOn string  `json:"polls_waiting_on,omitempty"`

	Admitted int64 `json:"admitted"`
	Refused  int64 `json:"refused"`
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

// whose names the calls that a cooldown is for, or is empty for all.
func (c Cooldown) whose() string {
	return strings.TrimSpace(c.Member + Printable(c.Tenant) + " " + Printable(c.Value))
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

func (f facts) policy(tasks *policysTasks) Policy {
	p := Policy{
		Name: f.spec.Name, Learned: f.state.Gates[0].Learned, Cooldowns: []Cooldown{}, Stops: []Stop{}, Tasks: tasks.summary(f.asideReasons()),
		Waiting: f.line.Waiting, Oldest: f.line.Oldest.Seconds(), Admitted: f.state.Admitted, Refused: f.state.Refused,
		Tenants: append([]script.TenantCount{}, f.line.Busiest...), TenantCount: f.line.Tenants,
		Members: f.members(), PausedTenants: f.paused, Spend: f.spend,
		Jobs: f.state.Jobs, OldestJob: f.state.OldestJob.Seconds(), PollsWaitOn: f.pollsWaitOn,
	}
	p.HeldUp, p.HeldUpWaiting = f.listHeldUp()
	p.HeldUpPartial = !f.heldUpIsWhole || !f.spentIsWhole
	for _, class := range slices.Concat(f.line.Classes, f.polls.Classes) {
		p.queues = append(p.queues, class.Name)
	}
	for _, gate := range f.state.Gates {
		if gate.Cooldown > 0 || gate.Learned > 0 && gate.Member+gate.Tenant+gate.Value != "" {
			p.Cooldowns = append(p.Cooldowns, Cooldown{gate.Member, gate.Tenant, gate.Value, gate.Cooldown.Seconds(), gate.Reason, gate.Learned})
		}
	}
	for _, stop := range f.state.Stops {
		p.Stops = append(p.Stops, Stop{stop.Shared["member"], scopeWords(stop.Shared), stop.Kind, stop.Reason, stop.Age.Seconds(), stop.NextTrial.Seconds()})
	}
	if len(f.state.Gates) == 2 && p.Learned == 0 && len(f.spec.Pool) == 0 && f.state.Gates[1].Tenant == "" && f.isOnlyScope(f.state.Gates[1].Value) {
		p.Learned = f.state.Gates[1].Learned // that of its only model
	}
	return p
}
