package limit

import (
	"log/slog"

	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/internal/script"
)

// settlement is what has been said of a call's usage. Permit.mu guards it.
type settlement struct {
	// used is for the limits, and usage for the bill.
	used  Cost
	usage price.Usage
	// queuedAs is the API's name for a call that it has only queued.
	queuedAs string
	// told is set once anything has been said, and complete once the call is known to be over.
	told, complete bool
}

// Settle records what the call really used. Done applies it.
func (p *Permit) Settle(used Cost) {
	valid := Cost{}
	for unit, n := range used {
		if validUnit(unit) {
			valid[unit] = min(max(n, 0), MaxUnits)
		}
	}
	p.limiter.NoteReporter()
	p.mu.Lock()
	defer p.mu.Unlock()
	s := &p.settlement
	s.used, s.told = merged(s.used, valid), true
	if !p.limiter.bills() {
		return
	}
	s.usage.Amounts = merged(s.usage.Amounts, price.AmountsOf(valid))
	for unit := range valid {
		if price.IsTokens(unit) {
			s.usage.Partial, s.usage.Unbilled = false, false
		}
	}
}

// SettleCall is Settle for an HTTP call that is over. used is for the limits, and usage for the bill.
// queuedAs is the API's ID for a call that it has only queued, by which SettlePolled finds the call.
func (p *Permit) SettleCall(used Cost, usage price.Usage, queuedAs string) price.Charge {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := &p.settlement
	usage.Amounts = merged(s.usage.Amounts, usage.Amounts)
	*s = settlement{used: merged(s.used, used), usage: usage, queuedAs: queuedAs, told: true, complete: true}
	if !p.limiter.bills() {
		return price.Charge{}
	}
	if queuedAs != "" && !p.ended {
		p.limiter.queued.Store(queuedAs, p)
	}
	return p.charge()
}

// Waive has the permit cost no money, unless something has been said of its usage.
func (p *Permit) Waive() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.settlement.told {
		p.settlement.usage.Unbilled = true
	}
}

// NoteReporter records that some user of the limiter tells it of each call that it makes.
func (l *Limiter) NoteReporter() { l.hasReporter.Store(true) }

// HasReporter reports whether NoteReporter has been called. A permit of which nothing is told may then have paid for no call.
func (l *Limiter) HasReporter() bool { return l.hasReporter.Load() }

// bills reports whether a call's ending has a bill.
func (l *Limiter) bills() bool {
	return l.keepsRecords || l.standsInFor != nil && l.standsInFor.keepsRecords
}

func (p *Permit) charge() price.Charge {
	return p.limiter.spec.Charge(p.request, p.settlement.usage, p.grant.MeanAnswer)
}

// bill is what the call costs, by what is known so far. Permit.mu is held.
func (p *Permit) bill() script.Bill {
	bill := p.limiter.billOf(p.request, p.settlement.usage, p.charge())
	if bill.Estimated && p.settlement.queuedAs != "" {
		bill.QueuedAs, bill.Quote = recordOfQueued(p.settlement.queuedAs), p.request.Keys[keyQuote]
	}
	return bill
}

// earlyBills has the call's bill if that is known before the permit ends, as when a handler goes on after its call. Permit.mu is held.
func (p *Permit) earlyBills() []script.Bill {
	if !p.limiter.keepsRecords || !p.settlement.told {
		return nil
	}
	rates, _ := p.limiter.spec.PriceOf(p.request)
	_, hasAmount := p.settlement.usage.Amounts[UnitSpend]
	if p.settlement.complete || hasAmount || rates.Counts(p.settlement.usage) {
		return []script.Bill{p.bill()}
	}
	return nil
}

func (l *Limiter) billOf(r Request, usage price.Usage, charge price.Charge) script.Bill {
	bill := script.Bill{Amount: charge.Amount, Estimated: charge.Estimated, Answer: script.NoAnswer}
	rates, known := l.spec.PriceOf(r)
	if !known || usage.Unbilled {
		return bill
	}
	if output, reported := usage.Amounts[price.UnitOutput]; reported && !usage.Partial {
		bill.Answer = output.RoundedUp() / max(l.spec.QuoteOf(r).Answers, 1)
	}
	if rates.LacksTier(charge.Tier) && l.FirstTime("tier "+charge.Tier) {
		slog.Warn("sluice: a service tier has no factor in the model's prices, and is charged at 1",
			"policy", l.spec.Name, "model", r.Model(), "tier", charge.Tier)
	}
	return bill
}

// maxNotices bounds what a limiter remembers having said, since callers choose some of its words.
const maxNotices = 64

// FirstTime reports whether a notice has not been given before.
func (l *Limiter) FirstTime(notice string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.notices[notice] || len(l.notices) >= maxNotices {
		return false
	}
	l.notices[notice] = true
	return true
}
