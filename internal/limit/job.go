package limit

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/internal/script"
)

// Ticket is a permit as a task stores it, so that any worker can end the call.
type Ticket struct {
	ID         string `json:"id"`
	At         int64  `json:"at"`
	Member     string `json:"member,omitempty"`
	MeanAnswer int64  `json:"mean_answer,omitempty"`

	Tenant   string            `json:"tenant,omitempty"`
	Priority int               `json:"priority,omitempty"`
	Keys     map[string]string `json:"keys,omitempty"`
	Cost     Cost              `json:"cost,omitempty"`
	// Buckets and Charged are the keys and the cost as the script has them.
	Buckets string `json:"buckets,omitempty"`
	Charged string `json:"charged"`

	// Used and Amounts are what has been said of the call's usage so far.
	Used    Cost          `json:"used,omitempty"`
	Amounts price.Amounts `json:"amounts,omitempty"`
}

// Request returns the request that was admitted, pinned to its member.
func (t *Ticket) Request() Request {
	return Request{Tenant: t.Tenant, Priority: t.Priority, Keys: t.Keys, Cost: t.Cost, Member: t.Member}
}

// Ticket returns the permit as it stands.
func (p *Permit) Ticket() *Ticket {
	p.mu.Lock()
	defer p.mu.Unlock()
	r, s := p.request, p.settlement
	return &Ticket{
		ID: p.id, At: p.grant.At, Member: p.grant.Member, MeanAnswer: p.grant.MeanAnswer,
		Tenant: r.Value(PerTenant), Priority: r.Priority, Keys: r.Keys, Cost: r.Cost, Buckets: p.demand.Keys, Charged: p.demand.Cost,
		Used: maps.Clone(s.used), Amounts: maps.Clone(s.usage.Amounts),
	}
}

func (t *Ticket) keepRequest(task string, lasts time.Duration) script.KeepRequest {
	return script.KeepRequest{Keys: t.Buckets, ID: t.ID, At: t.At, Task: task, Lasts: lasts, NoSlots: CostOf(t.Cost, UnitSlots) == 0}
}

// Keep leases a call's slots and its record for a time, with no renewal. task names the task that will end the call.
func (l *Limiter) Keep(ctx context.Context, t *Ticket, task string, lasts time.Duration) error {
	_, err := script.Keep.Run(ctx, l.runner, t.keepRequest(task, lasts))
	return err
}

// Keep is Limiter.Keep for a call that is about to be made. It reports false if the call has lost its slots meanwhile.
func (p *Permit) Keep(ctx context.Context, task string, lasts time.Duration) (bool, error) {
	request := p.Ticket().keepRequest(task, lasts)
	request.Unsent = true
	p.mu.Lock()
	p.job = []script.JobEnding{{}}
	p.mu.Unlock()
	reply, err := script.Keep.Run(context.WithoutCancel(ctx), p.limiter.runner, request)
	return reply.Held, err
}

// HandOver leaves the ending of a kept call to whoever has its ticket. The permit's contexts stay alive.
func (p *Permit) HandOver() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lease.cancels = nil
	p.close(true)
}

// Redeem returns the permit of a kept call that began at a time. It is good only for being settled and ended, which may be done twice.
func (l *Limiter) Redeem(t *Ticket, began time.Time, how script.JobEnding) *Permit {
	return &Permit{
		limiter: l, id: t.ID, request: t.Request(), demand: script.Demand{Keys: t.Buckets, Cost: t.Charged}, reports: true, due: began,
		grant:      script.Grant{At: t.At, Member: t.Member, MeanAnswer: t.MeanAnswer},
		settlement: settlement{used: t.Used, usage: price.Usage{Amounts: t.Amounts}}, job: []script.JobEnding{how},
	}
}

// Bill ends a kept call that has reserved only money, and whose charge is the sum of many. It may be done twice.
func (l *Limiter) Bill(t *Ticket, charge price.Charge) error {
	_, err := l.deliver(script.EndRequest{
		Demand: script.Demand{Keys: t.Buckets, Cost: noCost}, ID: t.ID, At: t.At, How: script.Used, Weight: max(l.spec.Weights[t.Tenant], 1),
		Bills: []script.Bill{{Amount: min(charge.Amount, MaxUnits), Estimated: charge.Estimated, Answer: script.NoAnswer}}, Jobs: []script.JobEnding{{}},
	})
	return err
}

// IsStandIn reports whether the limiter only stands in for one whose Redis is away.
func (l *Limiter) IsStandIn() bool { return l.standsInFor != nil }

// pollsSuffix ends the name of the policy that paces another's polls. No user's policy can have it.
const pollsSuffix = "@polls"

// Polls returns the policy of the calls that follow this policy's jobs: their polls, cancels and downloads.
// It has the same members and accounts, and shares no limit, cooldown or hold. It is never taken to be down, since each job backs off by itself.
func (s *Spec) Polls(limits []Limit) Spec {
	pool := slices.Clone(s.Pool)
	for i := range pool {
		pool[i].Standby = false
	}
	return Spec{
		Name: s.Name + pollsSuffix, Limits: limits, Weights: s.Weights, OwnAccounts: s.OwnAccounts, Learn: s.Learn, Ceiling: s.Ceiling,
		MaxDown: -1, Outage: OutageHold, Line: s.Line, Pool: pool, Units: s.Units,
	}
}

// IsPolls reports whether Polls has made the policy.
func (s *Spec) IsPolls() bool { return strings.HasSuffix(s.Name, pollsSuffix) }

// IsPollsOf reports whether Polls has made the policy of another.
func (s *Spec) IsPollsOf(other *Spec) bool { return s.Name == other.Name+pollsSuffix }
