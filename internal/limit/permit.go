package limit

import (
	"context"
	"errors"
	"maps"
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

	mu                         sync.Mutex
	ended, wasMade, unanswered bool
	settlement                 settlement
	cut                        string
	lease                      lease
	beforeDone, afterEnd       func()
	// job has one entry once the call is kept as a job.
	job []script.JobEnding
}

// Permit returns the permit of a call that the script has admitted, or else nil.
func (l *Limiter) Permit(id string, r Request, d script.Demand, g script.Grant, reports bool) *Permit {
	// Any other answer, and the empty one that comes with an error, says nothing of a pause.
	if g.Verdict == script.Admitted || g.Limit == Paused {
		l.NotePause(g.Limit == Paused)
	}
	if g.Verdict != script.Admitted {
		return nil
	}
	l.SetReportSuccess(g.ReportSuccess)
	r.Cost = maps.Clone(r.Cost)
	p := &Permit{limiter: l, id: id, request: r, demand: AtMember(g.Member, d), grant: g, reports: reports, due: time.Now().Add(g.Wait)}
	p.startLease()
	return p
}

// Limiter returns the limiter that admitted the call, which may be a stand-in.
func (p *Permit) Limiter() *Limiter { return p.limiter }

// Request returns the request that was admitted.
func (p *Permit) Request() Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.request
}

// Demand returns that request as the script has it.
func (p *Permit) Demand() script.Demand { return p.demand }

// Grant returns the answer that admitted the call.
func (p *Permit) Grant() script.Grant { return p.grant }

// Delay is the time until the call may go.
func (p *Permit) Delay() time.Duration { return max(time.Until(p.due), 0) }

// Await sleeps until the call's time. On any error the permit is cancelled;
// ErrLapsed means that the caller should ask again.
func (p *Permit) Await(ctx context.Context) error {
	err := p.AwaitOrKeep(ctx)
	if errors.Is(err, ErrLapsed) {
		_ = p.Cancel(ctx) // what is not given back is only lost quota
	}
	return err
}

// AwaitOrKeep is Await, except that a permit which has lapsed is left for TradeIn.
func (p *Permit) AwaitOrKeep(ctx context.Context) error {
	l := p.limiter
	if p.grant.Wait > 0 {
		if err := l.sched.Sleep(ctx, p.Delay()); err != nil {
			_ = p.Cancel(ctx) // what is not given back is only lost quota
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

// AllowLateness lets the call go later still, by the time that all such calls take for some step on their way.
func (p *Permit) AllowLateness(d time.Duration) { p.leeway += d }

// Exchange makes this the permit of another request at the same time, if that fits.
// Nothing else may use the permit meanwhile.
func (p *Permit) Exchange(ctx context.Context, r Request) (bool, error) {
	if !p.suits(r) {
		return false, nil
	}
	demand := AtMember(p.grant.Member, p.limiter.Demand(r))
	granted := script.Grant{MeanAnswer: p.grant.MeanAnswer}
	// The model and the route draw on nothing while no reply has been bad, but a record names its model.
	tagsMatter := p.grant.ReportSuccess || p.limiter.keepsRecords
	if demand != p.demand && (tagsMatter || withoutTags(demand) != withoutTags(p.demand)) {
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
	p.grant.Trial, p.grant.MeanAnswer = p.grant.Trial || granted.Trial, granted.MeanAnswer
	return true, nil
}

// withoutTags cuts off the keys KeyModel and KeyRoute, which come last.
func withoutTags(d script.Demand) script.Demand {
	d.Keys, _, _ = strings.Cut(d.Keys, "&"+KeyModel+"=")
	d.Keys, _, _ = strings.Cut(d.Keys, "&"+KeyRoute+"=")
	return d
}
