package engine

import (
	"context"
	"maps"
	"sync"
	"time"
)

// lateness is how long after its time a reserved call may still go. Calls that
// went later could bunch up with the ones behind them.
const lateness = 50 * time.Millisecond

// Permit is one admitted call.
type Permit struct {
	limiter    *Limiter
	id         string
	keys       string
	request    Request
	probe      Probe
	at         string // the call's time on the policy's clock
	epoch      string
	marks      string
	later      int64 // calls that the marks count, though they came after this one
	paced      bool
	probing    bool      // the call tests whether a hold can be lifted
	sent       time.Time // when the script that admitted it left
	due        time.Time
	history    history
	deferrable bool

	mu        sync.Mutex
	ended     bool
	used      Cost
	claimed   bool
	postponed *Request
	outcome   outcome
	lease     lease
}

func (l *Limiter) newPermit(id string, r Request, o *op, paced bool) *Permit {
	r.Cost = maps.Clone(r.Cost)
	p := &Permit{
		limiter: l, id: id, keys: o.keys, request: r, probe: o.reply.probe(), paced: paced, sent: o.sent,
		at: itoa(o.reply.int(6)), epoch: o.reply.text(7), probing: o.reply.int(8) == 1, marks: o.reply.text(9), later: o.later,
	}
	p.due = time.Now().Add(p.probe.Wait)
	if l.leased && CostOf(r.Cost, UnitSlots) > 0 {
		p.startLease()
	}
	return p
}

// Probe returns the answer that admitted the call.
func (p *Permit) Probe() Probe { return p.probe }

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
	if p.probe.Wait > 0 {
		if err := Sleep(ctx, p.Delay()); err != nil {
			return err
		}
		epoch, err := l.readEpoch(ctx, p.due.Add(-p.probe.Wait))
		if err == nil && epoch != p.epoch || err != nil && l.spec.Outage == OutageHold {
			return ErrLapsed
		}
	}
	if time.Since(p.sent)-p.probe.Wait > lateness+2*time.Duration(l.roundTrip.Load()) {
		return ErrLapsed
	}
	return nil
}

// Settle records what the call really used. Done applies it.
func (p *Permit) Settle(used Cost) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.used == nil {
		p.used = Cost{}
	}
	for unit, n := range used {
		if ValidName(unit) {
			p.used[unit] = min(max(n, 0), MostUnits)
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
	return p.giveBack(ctx, &op{name: "cancel", cost: encodeCost(p.request.Cost), args: words(p.id, p.at, flag(p.paced), flag(whole)), once: true})
}

// Done frees the call's slots and settles its cost. Only the first end counts.
func (p *Permit) Done(ctx context.Context) error {
	if !p.end() {
		return nil
	}
	p.mu.Lock()
	difference := Cost{}
	for _, limit := range p.limiter.spec.Limits {
		if n, ok := p.used[limit.Unit]; ok && n != CostOf(p.request.Cost, limit.Unit) {
			difference[limit.Unit] = n - CostOf(p.request.Cost, limit.Unit)
		}
	}
	accepted := p.probing && p.outcome.accepted
	p.mu.Unlock()
	if len(difference) == 0 && !p.limiter.leased && !accepted {
		return nil
	}
	return p.giveBack(ctx, &op{
		name: "finish", cost: encodeCost(difference), args: words(p.id, p.at, flag(accepted)), once: len(difference) > 0,
	})
}

// giveBack runs even if the caller's context has ended, or a slot would leak.
func (p *Permit) giveBack(ctx context.Context, o *op) error {
	o.keys, o.vital = p.keys, true
	err := p.limiter.do(context.WithoutCancel(ctx), o)
	p.limiter.freed()
	return err
}

type permitKey struct{}

// Context returns a guarded context that carries the permit.
func (p *Permit) Context(parent context.Context) context.Context {
	return p.Guard(context.WithValue(parent, permitKey{}, p))
}

// Guard returns a context that is cancelled, with ErrLeaseLost as the cause, if
// the call loses its slots.
func (p *Permit) Guard(ctx context.Context) context.Context {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lease.guard(ctx)
}

// PermitFrom returns the permit that a context carries, or nil.
func PermitFrom(ctx context.Context) *Permit {
	p, _ := ctx.Value(permitKey{}).(*Permit)
	return p
}

// Claim lets one HTTP call use a permit that was taken for it. It fails for any further call.
func (p *Permit) Claim() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	free := !p.claimed && !p.ended
	p.claimed = true
	return free
}

// Covers reports whether the permit is of the limiter's policy.
func (p *Permit) Covers(l *Limiter) bool { return p.limiter.spec.Name == l.spec.Name }

// Request returns the request that was admitted.
func (p *Permit) Request() Request { return p.request }
