package limit

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/script"
)

// Done ends a call that was made. Only a permit's first ending counts, and it is sent even if the context has ended.
func (p *Permit) Done(context.Context) error {
	p.mu.Lock()
	settle := p.beforeDone
	p.mu.Unlock()
	if settle != nil {
		settle()
	}
	return p.end(script.Used)
}

// BeforeDone has Done call a function first, which settles a call whose reply was left open.
func (p *Permit) BeforeDone(settle func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.beforeDone = settle
}

// Cancel gives back a call that was not made.
func (p *Permit) Cancel(context.Context) error { return p.end(script.Cancelled) }

// TradeIn is Cancel, and then a question to the line, in one step. So no later waiter gets what the permit gives back.
func (p *Permit) TradeIn(question script.AskRequest) (script.Turn, error) {
	l := p.limiter
	ending, first := p.takeEnding(script.Cancelled)
	if !first {
		return script.Ask.Run(context.Background(), l.runner, question)
	}
	if p.afterEnd != nil {
		p.afterEnd()
	}
	defer l.Freed()
	turn, nonce, err := script.Ask.RunAfter(l.runner, script.End.Piggyback(ending), question)
	if err != nil {
		ending.FirstRun = nonce
		l.keep(ending)
	}
	return turn, err
}

// Refund gives back all of a permit that paid for no call. Unlike Cancel, it leaves the permit's contexts alive.
func (p *Permit) Refund(context.Context) error { return p.end(script.Refunded) }

// Finish is Done that leaves the permit's contexts alive.
func (p *Permit) Finish(ctx context.Context) error {
	p.mu.Lock()
	p.lease.cancels = nil
	p.mu.Unlock()
	return p.Done(ctx)
}

// AfterEnd has f called when the permit ends. It must come before anything else may use the permit.
func (p *Permit) AfterEnd(f func()) { p.afterEnd = f }

// Ended reports whether the permit has been given back, and so holds no slot.
func (p *Permit) Ended() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ended
}

// NoteUnanswered records that the call got no reply, or a server's error.
func (p *Permit) NoteUnanswered() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unanswered = true
}

// Outcome reports whether the permit has ended as that of a call which was made, and whether NoteUnanswered was called.
func (p *Permit) Outcome() (wasMade, unanswered bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.wasMade, p.unanswered
}

// Cut names a limit whose debt Done has cut to one period's worth, or is empty.
func (p *Permit) Cut() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cut
}

func (p *Permit) end(how script.Ending) error {
	ending, first := p.takeEnding(how)
	if !first {
		return nil
	}
	if p.afterEnd != nil {
		p.afterEnd()
	}
	if principal := p.limiter.standsInFor; principal != nil && len(ending.Bills) > 0 {
		// A stand-in may lack some of the policy's limits, and so their keys.
		principal.chargeLater(AtMember(p.grant.Member, principal.Demand(p.Request())).Keys, ending.Bills[0])
	}
	reply, err := p.limiter.deliver(ending)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut = reply.Cut
	return err
}

// close marks the permit as ended, and stops its renewals. Permit.mu is held.
func (p *Permit) close(wasMade bool) {
	p.ended, p.wasMade = true, wasMade
	if id := p.settlement.queuedAs; id != "" {
		p.limiter.queued.CompareAndDelete(id, p)
	}
	p.lease.stop(context.Canceled)
}

// takeEnding marks the permit as ended, and returns what Redis must hear of that. first is false if it had ended before.
func (p *Permit) takeEnding(how script.Ending) (ending script.EndRequest, first bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended {
		return ending, false
	}
	if how == script.Refunded {
		p.lease.cancels = nil
	}
	p.close(how == script.Used)
	spec, r := &p.limiter.spec, p.request
	ending = script.EndRequest{
		Demand: p.demand, ID: p.id, At: p.grant.At, How: how, Reports: p.reports, Priority: r.Priority, Weight: max(spec.Weights[r.Tenant], 1),
		Jobs: p.job,
	}
	if how != script.Used {
		return ending, true
	}
	ending.Unanswered = p.unanswered
	used := p.settlement.used
	if p.limiter.bills() {
		bill := p.bill()
		ending.Bills, used = []script.Bill{bill}, merged(used, Cost{UnitSpend: bill.Amount})
	}
	p.limiter.meter.add(spec, p.grant.Member, r, used, max(time.Since(p.due), 0))
	ending.Cost = EncodeCost(spec.corrections(r.Cost, used))
	return ending, true
}

// corrections is what a call used less what it was charged, for each unit but money that the policy counts.
func (s *Spec) corrections(charged, used Cost) Cost {
	difference := Cost{}
	for unit, n := range used {
		if s.Counts(unit) && unit != UnitSpend && n != CostOf(charged, unit) {
			difference[unit] = n - CostOf(charged, unit)
		}
	}
	return difference
}
