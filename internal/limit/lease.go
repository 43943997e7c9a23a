package limit

import (
	"context"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/timers"
)

// maxUnattended is how long a record is renewed for a caller that holds no slot, and may never end its permit.
const maxUnattended = 10 * time.Minute

// lease keeps a call's slots and its record while the call runs. Permit.mu guards it.
type lease struct {
	renewal *time.Timer // nil if the call has neither
	expiry  *time.Timer
	cause   error
	// holdsSlots is set while the call has slots of its own, and freed once FreeSlots has been called.
	holdsSlots, freed bool
	// attended is set for a call that is sure to be ended.
	attended     bool
	chargedEarly bool
	// survivesOutage is set for a call that goes on while Redis is away, and missed while it is.
	survivesOutage, missed bool
	cancels                []context.CancelCauseFunc
}

// hasShortLease reports whether the call holds a gateway's slots. Permit.mu is held.
func (p *Permit) hasShortLease() bool {
	return p.lease.holdsSlots && strings.HasPrefix(p.id, script.ShortLeasePrefix)
}

func (p *Permit) renewEvery() time.Duration {
	if p.hasShortLease() {
		return timers.ShortSlotLease / timers.RenewalsPerLease
	}
	return timers.SlotLease / timers.RenewalsPerLease
}

func (p *Permit) startLease() {
	l := p.limiter
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lease.holdsSlots = l.leased && CostOf(p.request.Cost, UnitSlots) > 0
	if !p.lease.holdsSlots && !l.keepsRecords {
		return
	}
	p.lease.renewal = l.sched.AfterFunc(p.renewEvery(), p.renew)
	// Under "hold", a call stops once the fleet may have given its slot away.
	if p.lease.holdsSlots && l.spec.Outage == OutageHold {
		p.lease.expiry = l.sched.AfterFunc(timers.SlotLease-time.Since(p.grant.Sent), func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.lease.stop(ErrLeaseLost)
		})
	}
}

// Attend promises that the permit will be ended, so that its record is renewed however long the call takes.
func (p *Permit) Attend() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lease.attended = true
}

// SurviveOutage lets the call go on through an outage of Redis, and take its slots again
// afterwards. It is for a task, which would otherwise make its call twice, and for the gateway.
func (p *Permit) SurviveOutage() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lease.survivesOutage, p.lease.attended = true, true
	p.lease.stopExpiry()
}

// ChargeEarly has a call whose bill is known charged now, and not with its next renewal.
func (p *Permit) ChargeEarly() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.lease.chargedEarly && p.lease.cause == nil && len(p.earlyBills()) > 0 {
		p.lease.chargedEarly = true
		p.lease.renewal.Reset(0)
	}
}

func (p *Permit) renewal() script.RenewRequest {
	p.mu.Lock()
	defer p.mu.Unlock()
	return script.RenewRequest{
		Keys: p.demand.Keys, ID: p.id, Slots: p.lease.holdsSlots, Retake: p.lease.survivesOutage && (p.lease.missed || p.hasShortLease()),
		Bills: p.earlyBills(),
	}
}

func (p *Permit) renew() {
	sent := time.Now()
	reply, err := script.Renew.Run(context.Background(), p.limiter.runner, p.renewal())
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lease.missed = err != nil
	forgotten := !p.lease.holdsSlots && !p.lease.attended && time.Since(p.due) > maxUnattended
	switch {
	case p.lease.cause != nil || forgotten:
	case err != nil:
		p.lease.renewal.Reset(p.renewEvery() / timers.RenewalRetries)
	case !reply.Held && p.lease.holdsSlots:
		p.lease.stop(ErrLeaseLost)
	default:
		p.lease.renewal.Reset(p.renewEvery())
		if p.lease.expiry != nil {
			p.lease.expiry.Reset(timers.SlotLease - time.Since(sent))
		}
	}
}

// Guard returns a context that is cancelled, with ErrLeaseLost as the cause, if
// the call loses its slots.
func (p *Permit) Guard(ctx context.Context) context.Context {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.lease.holdsSlots {
		return ctx
	}
	ctx, cancel := context.WithCancelCause(ctx)
	if p.lease.cause != nil {
		cancel(p.lease.cause)
	}
	p.lease.cancels = append(p.lease.cancels, cancel)
	return ctx
}

func (l *lease) stopExpiry() {
	if l.expiry != nil {
		l.expiry.Stop()
		l.expiry = nil
	}
}

func (l *lease) stop(cause error) {
	if l.renewal == nil || l.cause != nil {
		return
	}
	l.cause = cause
	l.renewal.Stop()
	l.stopExpiry()
	for _, cancel := range l.cancels {
		cancel(cause)
	}
}
