package limit

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/timers"
)

// lateTrips is how many round trips to Redis a call may be late by, beyond timers.Lateness: one to admit the call,
// one to take its task, and one to check its reservation. A later call could bunch up with the calls behind it.
const lateTrips = 3

// Permit is one admitted call.
type Permit struct {
	limiter *Limiter
	id      string
	request Request
	demand  script.Demand
	grant   script.Grant
	reports bool
	due     time.Time
	leeway  time.Duration

	mu    sync.Mutex
	ended bool
	used  Cost
	cut   string
	lease lease
}

// Permit returns the permit of a call that the script has admitted, or else nil.
func (l *Limiter) Permit(id string, r Request, d script.Demand, g script.Grant, reports bool) *Permit {
	l.NotePause(g.Probe)
	if g.Verdict != script.Admitted {
		return nil
	}
	l.SetReportSuccess(g.ReportSuccess)
	r.Cost = maps.Clone(r.Cost)
	p := &Permit{limiter: l, id: id, request: r, demand: AtMember(g.Member, d), grant: g, reports: reports, due: time.Now().Add(g.Wait)}
	if l.leased && CostOf(r.Cost, UnitSlots) > 0 {
		p.startLease()
	}
	return p
}

// Limiter returns the limiter that admitted the call, which may be a stand-in.
func (p *Permit) Limiter() *Limiter { return p.limiter }

// Request returns the request that was admitted.
func (p *Permit) Request() Request { return p.request }

// Demand returns that request as the script has it.
func (p *Permit) Demand() script.Demand { return p.demand }

// Grant returns the answer that admitted the call.
func (p *Permit) Grant() script.Grant { return p.grant }

// Delay is the time until the call may go.
func (p *Permit) Delay() time.Duration { return max(time.Until(p.due), 0) }

// Await sleeps until the call's time. On any error the permit is cancelled;
// ErrLapsed means that the caller should ask again.
func (p *Permit) Await(ctx context.Context) error {
	err := p.await(ctx)
	if err != nil {
		_ = p.Cancel(ctx) // what is not given back is only lost quota
	}
	return err
}

func (p *Permit) await(ctx context.Context) error {
	l := p.limiter
	if p.grant.Wait > 0 {
		if err := l.sched.Sleep(ctx, p.Delay()); err != nil {
			return err
		}
		if voided, err := p.voided(ctx); voided || err != nil && l.spec.Outage == OutageHold {
			return ErrLapsed
		}
	}
	if time.Since(p.grant.Sent)-p.grant.Wait > timers.Lateness+p.leeway+lateTrips*l.runner.RoundTrip() {
		return ErrLapsed
	}
	return nil
}

// voided reports whether the policy, or one of the call's own keys, has been paused, changed or put in cooldown.
func (p *Permit) voided(ctx context.Context) (bool, error) {
	runner := p.limiter.runner
	now, err := runner.Epochs(ctx, p.due.Add(-p.grant.Wait))
	if err != nil || now == p.grant.Epochs {
		return false, err
	}
	if now.Epoch != p.grant.Epoch {
		return true, nil
	}
	reply, err := script.Check.Run(ctx, runner, script.CheckRequest{Keys: p.demand.Keys, Since: p.grant.KeyedEpoch})
	return reply.Voided, err
}

// AllowLateness lets the call go later by the time that all such calls take to get there.
func (p *Permit) AllowLateness(d time.Duration) { p.leeway = d }

// Exchange makes this the permit of another request at the same time, if that fits.
// Nothing else may use the permit meanwhile.
func (p *Permit) Exchange(ctx context.Context, r Request) (bool, error) {
	if !p.suits(r) {
		return false, nil
	}
	demand := AtMember(p.grant.Member, p.limiter.Demand(r))
	var granted script.Grant
	// What replies are charged to draws on nothing while none has been bad.
	if demand != p.demand && (p.grant.ReportSuccess || withoutTags(demand) != withoutTags(p.demand)) {
		grant, err := script.Exchange.Run(context.WithoutCancel(ctx), p.limiter.runner, script.ExchangeRequest{
			Demand: demand, OldKeys: p.demand.Keys, OldCost: p.demand.Cost, ID: p.id, At: p.grant.At,
		})
		if grant.Verdict != script.Admitted {
			return false, err
		}
		granted, p.leeway = grant, p.leeway+p.limiter.runner.RoundTrip()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	r.Cost = maps.Clone(r.Cost)
	p.request, p.demand, p.grant.Marks = r, demand, granted.Marks+p.grant.Marks
	p.grant.Trial = p.grant.Trial || granted.Trial
	return true, nil
}

// withoutTags cuts off the keys KeyModel and KeyRoute, which come last.
func withoutTags(d script.Demand) script.Demand {
	d.Keys, _, _ = strings.Cut(d.Keys, "&"+KeyModel+"=")
	d.Keys, _, _ = strings.Cut(d.Keys, "&"+KeyRoute+"=")
	return d
}

// Settle records what the call really used. Done applies it.
func (p *Permit) Settle(used Cost) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.used == nil {
		p.used = Cost{}
	}
	for unit, n := range used {
		if validUnit(unit) {
			p.used[unit] = min(max(n, 0), MaxUnits)
		}
	}
}

// end reports whether this is the first end of the permit.
func (p *Permit) end() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended {
		return false
	}
	p.ended = true
	p.lease.stop(context.Canceled)
	return true
}

// Cancel gives back a call that was not made.
func (p *Permit) Cancel(ctx context.Context) error { return p.cancel(ctx, false) }

func (p *Permit) cancel(ctx context.Context, whole bool) error {
	if !p.end() {
		return nil
	}
	defer p.limiter.Freed()
	_, err := script.Cancel.Run(context.WithoutCancel(ctx), p.limiter.runner, script.CancelRequest{Demand: p.demand, ID: p.id, At: p.grant.At, Reports: p.reports, Whole: whole})
	return p.ifFailed(err)
}

// Refund gives back all of a permit that paid for no call. Unlike Cancel, it
// leaves the permit's contexts alive.
func (p *Permit) Refund(ctx context.Context) error {
	p.mu.Lock()
	p.lease.cancels = nil
	p.mu.Unlock()
	return p.cancel(ctx, true)
}

// Ended reports whether the permit has been given back, and so holds no slot.
func (p *Permit) Ended() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ended
}

// Cut names a limit whose debt Done has cut to one period's worth, or is empty.
func (p *Permit) Cut() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cut
}

// Done frees the call's slots and settles its cost. Only the first end counts.
func (p *Permit) Done(ctx context.Context) error {
	if !p.end() {
		return nil
	}
	request, settles := p.finish()
	if !settles && !p.limiter.leased && !p.limiter.settles {
		return nil
	}
	op := script.Finish
	if settles {
		op = script.Settle
	}
	defer p.limiter.Freed()
	// It runs even if the caller's context has ended, or a slot would leak.
	reply, err := op.Run(context.WithoutCancel(ctx), p.limiter.runner, request)
	p.mu.Lock()
	p.cut = reply.Cut
	p.mu.Unlock()
	return p.ifFailed(err)
}

// finish counts the call as used. It reports whether there is a cost to correct or to record.
func (p *Permit) finish() (request script.FinishRequest, settles bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	spec, r, used := &p.limiter.spec, p.request, p.used
	request = script.FinishRequest{ID: p.id, At: p.grant.At, Priority: r.Priority, Weight: max(spec.Weights[r.Tenant], 1)}
	if _, priced := r.Cost[UnitSpend]; priced || len(spec.Prices) > 0 || p.limiter.settles {
		request.Spent, request.Month = spec.Spent(r, used), MonthOf(time.Now())
		used = Cost{}
		maps.Copy(used, p.used)
		used[UnitSpend] = request.Spent
	}
	p.limiter.meter.add(spec.Limits, p.grant.Member, r, used, max(time.Since(p.due), 0))
	difference := Cost{}
	for unit, n := range used {
		counted := unit == spec.Turns || slices.ContainsFunc(spec.Limits, func(l Limit) bool { return l.Unit == unit })
		if counted && n != CostOf(r.Cost, unit) {
			difference[unit] = n - CostOf(r.Cost, unit)
		}
	}
	request.Demand = script.Demand{Keys: p.demand.Keys, Cost: EncodeCost(difference)}
	return request, len(difference) > 0 || request.Spent > 0
}

func (p *Permit) ifFailed(err error) error {
	if err != nil && (p.limiter.leased || p.limiter.settles) {
		p.limiter.Release(p.demand.Keys, p.id)
	}
	return err
}

// Guard returns a context that is cancelled, with ErrLeaseLost as the cause, if
// the call loses its slots.
func (p *Permit) Guard(ctx context.Context) context.Context {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lease.guard(ctx)
}
