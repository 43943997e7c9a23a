package engine

import "context"

// A task may learn only as it makes its call what that asks of the limiter. This
// file lets it trade its permit for the right one, or go back to wait in line.

// AllowPostponing marks the permit of a task that has a line to go back to.
func (p *Permit) AllowPostponing() { p.deferrable = true }

// CanPostpone reports whether the permit is so marked.
func (p *Permit) CanPostpone() bool { return p.deferrable }

// Probing reports whether the call tests a hold, during which no other is admitted.
func (p *Permit) Probing() bool { return p.probing }

// Postpone records that the call was not made, and should wait in line as r.
func (p *Permit) Postpone(r Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.postponed = &r
}

// Postponed returns what Postpone was given, or nil.
func (p *Permit) Postponed() *Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.postponed
}

// Surrender gives back all of a permit that paid for no call. Unlike Cancel, it
// leaves the permit's contexts alive.
func (p *Permit) Surrender(ctx context.Context) error {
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
