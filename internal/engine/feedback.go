package engine

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// RefusalKind says what a refusal asks of the fleet.
type RefusalKind string

// The kinds of refusal.
const (
	// TooFast starts a cooldown and lowers the rate.
	TooFast RefusalKind = "pace"
	// QuotaSpent starts a cooldown of up to a day, and says nothing about pace.
	QuotaSpent RefusalKind = "wait"
	// Blocked holds the whole policy, but for a probe now and then.
	Blocked RefusalKind = "hold"
)

const longestQuotaWait = 25 * time.Hour

// Refusal is the API's "not now". A Wait of 0 means that it named no time.
type Refusal struct {
	Kind   RefusalKind
	Wait   time.Duration
	Reason string
}

// outcome is what the API made of a call.
type outcome struct {
	accepted bool
	refusal  *Refusal
	cooldown time.Duration
	// The fleet's counts at the refusal: calls accepted, and calls refused.
	passed, refused int64
}

func (l *Limiter) refuseOp(keys, at string, r Refusal) *op {
	ceiling := l.spec.Ceiling
	if r.Kind == QuotaSpent {
		ceiling = longestQuotaWait
	}
	return &op{
		name: "refuse", keys: keys, once: true, vital: true,
		args: words(at, micros(min(r.Wait, ceiling)), string(r.Kind), escapeReason(r.Reason)),
	}
}

// Cool starts a cooldown for the calls that are like r.
func (l *Limiter) Cool(ctx context.Context, r Request, refusal Refusal) error {
	return l.do(ctx, l.refuseOp(l.encodeKeys(r), "0", refusal))
}

// Refuse tells the fleet that the API turned this call away. Only the first counts.
func (p *Permit) Refuse(ctx context.Context, r Refusal) error {
	p.mu.Lock()
	told := p.outcome.refusal != nil
	if !told {
		p.outcome = outcome{refusal: &r}
	}
	p.mu.Unlock()
	if told {
		return nil
	}
	sent := r
	if p.history.strikes > 0 {
		sent.Kind = "none" // others pass while this task does not, so it must not stop them
	}
	o := p.limiter.refuseOp(p.keys, p.at, sent)
	if err := p.limiter.do(context.WithoutCancel(ctx), o); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.outcome.cooldown, p.outcome.passed, p.outcome.refused = o.reply.duration(0), o.reply.int(1), o.reply.int(2)
	return nil
}

// Adopt takes over the refusal of a further call made for the same task.
func (p *Permit) Adopt(other *Permit) {
	other.mu.Lock()
	result := other.outcome
	other.mu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.outcome.refusal == nil {
		p.outcome = result
	}
}

// Refused returns the API's refusal of this call, or nil.
func (p *Permit) Refused() *Refusal {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.outcome.refusal
}

// Accept records that the API took the call, which lifts a hold that it probed.
func (p *Permit) Accept() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.outcome.refusal == nil && !p.outcome.accepted {
		p.outcome.accepted = true
		p.limiter.passed.Add(1)
	}
}

// Remaining has the fields of upstream.Allowance, which converts to it.
type Remaining struct {
	Unit      string
	Remaining int64
	Limit     int64
	Reset     time.Duration
	// Refills is set if the quota comes back steadily, and is full at Reset.
	Refills bool
}

// Report passes on what the call's reply said of the quota.
func (p *Permit) Report(ctx context.Context, quotas []Remaining) error {
	var args strings.Builder
	for _, q := range quotas {
		_, rest, charged := strings.Cut(","+p.marks, ","+q.Unit+"=")
		if !charged || q.Remaining < 0 || q.Remaining > MostUnits || q.Limit > MostUnits || q.Reset <= 0 {
			continue
		}
		text, _, _ := strings.Cut(rest, ",")
		mark, _ := strconv.ParseInt(text, 10, 64) // the script wrote it
		mark = max(mark-p.later*CostOf(p.request.Cost, q.Unit), 0)
		fmt.Fprintf(&args, " %s,%d,%d,%d,%s,%s", q.Unit, mark, q.Remaining, max(q.Limit, 0), micros(q.Reset), flag(q.Refills && q.Limit > q.Remaining))
	}
	if args.Len() == 0 {
		return nil
	}
	defer p.limiter.freed()
	return p.limiter.do(context.WithoutCancel(ctx), &op{name: "report", keys: p.keys, args: p.at + args.String()})
}
