package batch

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/sluice/sluice/internal/batch/batchapi"
	"github.com/sluice/sluice/internal/batch/parts"
	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/denial"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/status"
	"github.com/sluice/sluice/throttle"
)

// To Redis, the calls of a part that one payer pays for are one job. It takes no request, token or slot, and reserves their money.

const (
	// mostInShare leaves room for a charge above its reservation, within the most that one record holds.
	mostInShare = limit.MaxUnits / 2
	// partsQueue stands where a job's record names its task's queue. A part has no task, so nothing is ever found there.
	partsQueue = "sluice-parts"
)

// payer is the rows that draw on the same budgets, and have the same line in the ledger of spend.
type payer struct {
	// request takes nothing. It is nil if Redis keeps no record of the rows.
	request *limit.Request
	// backoff puts off its rows, and heldBy says what they wait for.
	backoff
	heldBy string
}

func (v *via) payerOf(asked limit.Request) *payer {
	spec := v.policy.Spec()
	var name string
	var request *limit.Request
	if !v.Local.Embedded || spec.HasBudget() {
		request = new(asked.Unquoted())
		request.Cost, request.Priority = limit.Cost{limit.UnitRequests: 0, limit.UnitSlots: 0}, 0
		name = v.policy.Demand(*request).Keys
	}
	if v.payers[name] == nil {
		v.payers[name] = &payer{request: request}
	}
	if rates, known := spec.PriceOf(asked); known && rates.LacksTier(batchapi.Tier) && v.policy.FirstTime("batch "+asked.Model()) {
		v.notice("The price of %s has no tier batch, so its rows are charged in full. Add tiers: {batch: 0.5} to it.", status.Printable(asked.Model()))
	}
	return v.payers[name]
}

// mostOf is what a row may cost.
func (v *via) mostOf(s *slot) int64 {
	switch {
	case s.most != unknownCost:
		return s.most
	case v.MaxSpend == 0:
		return v.dearest
	}
	return v.roomForUnknown()
}

// booking is the calls of a part, with their money.
type booking struct {
	calls   []call
	shares  []parts.Share
	permits []*limit.Permit
}

// handOver leaves the reservations to their tickets.
func (b *booking) handOver() {
	for _, permit := range b.permits {
		permit.HandOver()
	}
}

// reserve books those of some calls that their budgets have room for. The others go back to their group, or fail.
func (v *via) reserve(ctx context.Context, g *group, picked []call) (b booking, err error) {
	var payers []*payer
	byPayer := map[*payer][]call{}
	for _, c := range picked {
		by := c[0].payer
		if byPayer[by] == nil {
			payers = append(payers, by)
		}
		byPayer[by] = append(byPayer[by], c)
	}
	var back []call
	for _, by := range payers {
		calls := byPayer[by]
		for len(calls) > 0 && by.isDue() && err == nil {
			calls, err = v.reserveShare(ctx, by, calls, &b)
		}
		back = append(back, calls...)
	}
	if err != nil {
		for _, permit := range b.permits {
			_ = permit.Refund(ctx) // the limiter sends it again when Redis is back
		}
		back = append(b.calls, back...)
	}
	g.putBack(back)
	return b, err
}

// within returns the longest run of calls from the first that may cost no more than an amount, or else the first alone.
func (v *via) within(calls []call, amount int64) (n int, most int64) {
	for ; n < len(calls); n++ {
		next := most + v.loadOf(calls[n:n+1]).most
		if n > 0 && next > amount {
			break
		}
		most = next
	}
	return n, most
}

// reserveShare books the first of a payer's calls, or fails them, or has the payer wait. It returns the rest.
func (v *via) reserveShare(ctx context.Context, by *payer, calls []call, b *booking) (rest []call, err error) {
	n, most := v.within(calls, mostInShare)
	if by.request == nil {
		b.calls, b.shares = append(b.calls, calls[:n]...), append(b.shares, parts.Share{Calls: n, Most: most})
		return calls[n:], nil
	}
	for {
		request := *by.request
		request.Cost = maps.Clone(request.Cost)
		request.Cost[limit.UnitSpend] = most
		if most == 0 && calls[0][0].most == unknownCost {
			request.Cost[limit.UnitSpend] = 1 // a call that is free would pass a budget that is spent
		}
		permit, probe, err := v.policy.Reserve(context.WithoutCancel(ctx), request, 0, false)
		if permit != nil && permit.Limiter().IsStandIn() {
			_, err = permit.Refund(ctx), throttle.ErrUnavailable
		}
		if err != nil {
			return calls, fmt.Errorf("%w: %w", errRedis, err)
		}
		if permit != nil {
			b.calls, b.permits = append(b.calls, calls[:n]...), append(b.permits, permit)
			b.shares, by.backoff = append(b.shares, parts.Share{Calls: n, Most: most, Ticket: permit.Ticket()}), backoff{}
			return calls[n:], nil
		}
		rule, _ := v.policy.Spec().Find(probe.Limit)
		isBudget := rule != nil && rule.Unit == limit.UnitSpend
		switch room := roomIn(probe, most); {
		case isBudget && n > 1:
			n, most = v.within(calls[:n-1], room)
		case isBudget && len(calls[0]) > 1:
			return append(halves(calls[0]), calls[1:]...), nil
		case probe.Verdict.Final():
			return calls[1:], v.failCall(calls[0], httptask.Failed(httptask.TaskFailed, denial.Of(v.policy.Spec(), request, probe).Error()))
		default:
			by.heldBy = status.Cause(probe.Limit)
			if isBudget {
				by.heldBy = "the budget " + probe.Limit
			}
			by.putOff(0)
			return calls, nil
		}
	}
}

// roomIn is the amount to ask for next, after a budget has had no room for some other.
func roomIn(p script.Probe, asked int64) int64 {
	room := p.Remaining
	if p.Verdict == script.TooLarge {
		room = p.Capacity
	}
	if room >= asked {
		return asked / 2
	}
	return room
}

// holdMoney has Redis keep a part's reservations for as long as the provider keeps its results.
func (v *via) holdMoney(ctx context.Context, p *part) error {
	if p.holdsMoney {
		return nil
	}
	task := broker.Ref{Queue: partsQueue, ID: p.Label}
	for _, share := range p.Shares {
		if share.Ticket == nil {
			continue
		}
		if err := v.policy.Keep(context.WithoutCancel(ctx), share.Ticket, task.Name(), keptFor); err != nil {
			return fmt.Errorf("%w: %w", errRedis, err)
		}
	}
	p.holdsMoney = true
	return v.saveOwnLimits()
}

// bill replaces a collected part's reservations with its charges.
func (v *via) bill(p *part) error {
	for _, share := range p.Shares {
		if share.Ticket == nil {
			continue
		}
		if err := v.policy.Bill(share.Ticket, price.Charge{Amount: share.Charge, Estimated: share.Estimated}); err != nil {
			return fmt.Errorf("%w: %w", errRedis, err)
		}
	}
	for _, by := range v.payers {
		by.due = time.Time{}
	}
	return v.saveOwnLimits()
}

// chargeOf is what a call has cost, and the input that the provider has counted. Only a call that has succeeded is charged.
func (v *via) chargeOf(asked limit.Request, result httptask.Result) (charge price.Charge, tokens int64) {
	if result.Response == nil || result.Response.StatusCode/100 != 2 {
		return charge, 0
	}
	spec := v.policy.Spec()
	used := v.API.UsageOf(spec, asked, result)
	used.Tier = batchapi.Tier // OpenAI's replies name the tier "default"
	if spec.CountsMoney() {
		charge = spec.Charge(asked, used, script.UsualAnswer)
	}
	return charge, used.Amounts[price.UnitInput].RoundedUp()
}
