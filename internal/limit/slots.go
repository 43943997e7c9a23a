package limit

import "github.com/sluice/sluice/internal/script"

// WithoutSlots returns the request for a call that has the slots of another permit.
func (r Request) WithoutSlots() Request {
	r.Cost = merged(r.Cost, Cost{UnitSlots: 0})
	return r
}

// SlotsCover reports whether the permit has all the slots that another request would take, and no others.
func (p *Permit) SlotsCover(r Request) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended || p.lease.freed {
		return false
	}
	for _, l := range p.limiter.spec.Limits {
		mayChangeMember := l.Member != "" && r.Member != p.grant.Member
		if l.Kind == KindSlots && (mayChangeMember || r.Value(l.Per) != p.request.Value(l.Per) || l.Applies(r) != l.Applies(p.request)) {
			return false
		}
	}
	return true
}

// HasFreedSlots reports whether FreeSlots has been called.
func (p *Permit) HasFreedSlots() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lease.freed
}

// FreeSlots gives the permit's slots back before the permit ends.
func (p *Permit) FreeSlots() {
	p.mu.Lock()
	held := p.lease.holdsSlots && !p.ended
	p.lease.holdsSlots, p.lease.freed = false, true
	p.lease.stopExpiry()
	ending := script.EndRequest{Demand: p.demand, ID: p.id, How: script.SlotsFreed}
	p.mu.Unlock()
	if held {
		_, _ = p.limiter.deliver(ending) // an ending that cannot be delivered is kept
	}
}
