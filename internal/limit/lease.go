package limit

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/script"
)

const renewEvery = LeaseTime / 5

// lease keeps a call's slots while it runs. Permit.mu guards it.
type lease struct {
	renewal *time.Timer // nil if the call holds no slots
	expiry  *time.Timer
	cause   error
	cancels []context.CancelCauseFunc
}

func (p *Permit) startLease() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lease.renewal = time.AfterFunc(renewEvery, p.renew)
	// Under "hold", a call stops once the fleet may have given its slot away.
	if p.limiter.spec.Outage == OutageHold {
		p.lease.expiry = time.AfterFunc(LeaseTime-time.Since(p.grant.Sent), func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.lease.stop(ErrLeaseLost)
		})
	}
}

func (p *Permit) renew() {
	sent := time.Now()
	reply, err := script.Renew.Run(context.Background(), p.limiter.runner, script.RenewRequest{Keys: p.demand.Keys, ID: p.id})
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.lease.cause != nil:
	case err != nil:
		p.lease.renewal.Reset(renewEvery / 4)
	case !reply.Held:
		p.lease.stop(ErrLeaseLost)
	default:
		p.lease.renewal.Reset(renewEvery)
		if p.lease.expiry != nil {
			p.lease.expiry.Reset(LeaseTime - time.Since(sent))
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
