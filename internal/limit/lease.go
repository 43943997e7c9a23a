package limit

import (
	"context"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/timers"
)

func (p *Permit) hasShortLease() bool { return strings.HasPrefix(p.id, script.ShortLeasePrefix) }

func (p *Permit) renewEvery() time.Duration {
	if p.hasShortLease() {
		return timers.ShortSlotLease / timers.RenewalsPerLease
	}
	return timers.SlotLease / timers.RenewalsPerLease
}

// lease keeps a call's slots while it runs. Permit.mu guards it.
type lease struct {
	renewal *time.Timer // nil if the call holds no slots
	expiry  *time.Timer
	cause   error
	// survivesOutage is set for a call that goes on while Redis is away, and missed while it is.
	survivesOutage, missed bool
	cancels                []context.CancelCauseFunc
}

func (p *Permit) startLease() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lease.renewal = p.limiter.sched.AfterFunc(p.renewEvery(), p.renew)
	// Under "hold", a call stops once the fleet may have given its slot away.
	if p.limiter.spec.Outage == OutageHold {
		p.lease.expiry = p.limiter.sched.AfterFunc(timers.SlotLease-time.Since(p.grant.Sent), func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.lease.stop(ErrLeaseLost)
		})
	}
}

// SurviveOutage lets the call go on through an outage of Redis, and take its slots again
// afterwards. It is for a task, which would otherwise make its call twice, and for the gateway.
func (p *Permit) SurviveOutage() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lease.survivesOutage = true
	if p.lease.expiry != nil {
		p.lease.expiry.Stop()
		p.lease.expiry = nil
	}
}

func (p *Permit) renew() {
	sent := time.Now()
	p.mu.Lock()
	request := script.RenewRequest{Keys: p.demand.Keys, ID: p.id, Retake: p.lease.survivesOutage && (p.lease.missed || p.hasShortLease())}
	p.mu.Unlock()
	reply, err := script.Renew.Run(context.Background(), p.limiter.runner, request)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lease.missed = err != nil
	switch {
	case p.lease.cause != nil:
	case err != nil:
		p.lease.renewal.Reset(p.renewEvery() / timers.RenewalRetries)
	case !reply.Held:
		p.lease.stop(ErrLeaseLost)
	default:
		p.lease.renewal.Reset(p.renewEvery())
		if p.lease.expiry != nil {
			p.lease.expiry.Reset(timers.SlotLease - time.Since(sent))
		}
	}
}

func (l *lease) guard(ctx context.Context) context.Context {
	if l.renewal == nil {
		return ctx
	}
	ctx, cancel := context.WithCancelCause(ctx)
	if l.cause != nil {
		cancel(l.cause)
	}
	l.cancels = append(l.cancels, cancel)
	return ctx
}

func (l *lease) stop(cause error) {
	if l.renewal == nil || l.cause != nil {
		return
	}
	l.cause = cause
	l.renewal.Stop()
	if l.expiry != nil {
		l.expiry.Stop()
	}
	for _, cancel := range l.cancels {
		cancel(cause)
	}
}

// releaseEvery is how often slots that could not be freed are tried again.
const releaseEvery = 200 * time.Millisecond

// maxOwed bounds the calls whose slots a limiter remembers. Any further ones expire.
const maxOwed = 4096

// Release frees a call's slots as soon as Redis answers, rather than leave them to expire.
func (l *Limiter) Release(keys, id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.owed) == 0 {
		l.sched.AfterFunc(releaseEvery, l.releaseOwed)
	}
	l.owedSince = time.Now()
	if len(l.owed) < maxOwed {
		l.owed = append(l.owed, script.FinishRequest{Demand: script.Demand{Keys: keys, Cost: "-"}, ID: id})
	}
}

func (l *Limiter) releaseOwed() {
	l.mu.Lock()
	owed := l.owed
	l.mu.Unlock()
	released, _ := script.Finish.RunAll(l.runner, owed)
	if len(released) > 0 {
		l.Freed()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.owed = l.owed[len(released):]
	if len(l.owed) == 0 || time.Since(l.owedSince) > maxOwedFor {
		l.owed = nil
	} else {
		l.sched.AfterFunc(releaseEvery, l.releaseOwed)
	}
}

// maxOwedFor is how long a limiter goes on trying, so that one which is no longer used stops.
const maxOwedFor = 6 * timers.SlotLease
