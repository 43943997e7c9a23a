package dispatch

import (
	"sync"

	"github.com/sluice/sluice/internal/sched"
)

// maxShare sets how much of a shared worker one policy may have: it gets a further
// handler only while it runs at most greed times as many as would then be free.
// Alone it gets seven eighths; several that are slow end up with equal parts; and
// the last handler is always left for one that runs none.
const maxShare = 7

// group is a policy, or the tasks that no policy has claimed.
type group struct {
	paced bool
	// pool is how many handlers are its own, or 0 if it shares all of the worker's.
	pool    int
	running int
	// freed is signalled when a party that got too few might get more.
	freed   chan struct{}
	waiting bool
}

// handlers shares out a worker's handlers.
type handlers struct {
	mu     sync.Mutex
	free   int
	groups []*group
	// competitors counts the policies, and the unpaced tasks as one more once there are any.
	competitors int
	unpaced     bool
	turn        int
}

func (h *handlers) add(paced bool) *group {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := &group{paced: paced, freed: make(chan struct{}, 1)}
	h.groups = append(h.groups, p)
	if paced {
		h.competitors++
	}
	return p
}

// noteUnpaced records that the worker also runs tasks under no policy.
func (h *handlers) noteUnpaced() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.unpaced {
		h.unpaced = true
		h.competitors++
	}
}

func (h *handlers) allowance(p *group) int {
	switch {
	case p.pool > 0:
		return min(p.pool-p.running, h.free)
	case !p.paced || h.competitors == 1:
		return h.free
	}
	return max(maxShare*h.free-p.running+1, 0) / (maxShare + 1)
}

// take gives a party up to n handlers, and says how many more it could have had.
func (h *handlers) take(p *group, n int) (taken, spare int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	allowed := h.allowance(p)
	taken = min(allowed, n)
	h.free, p.running, p.waiting = h.free-taken, p.running+taken, taken == allowed
	return taken, allowed - taken
}

// move passes a handler from one party to another, if that one may have it.
func (h *handlers) move(from, to *group) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.free++
	allowed := h.allowance(to) > 0
	h.free--
	if allowed {
		from.running, to.running = from.running-1, to.running+1
		h.wake()
	}
	return allowed
}

func (h *handlers) release(p *group, n int) {
	if n == 0 {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.free, p.running = h.free+n, p.running-n
	h.wake()
}

// wake signals the parties that wanted more, each time starting with another.
func (h *handlers) wake() {
	h.turn++
	for i := range h.groups {
		if p := h.groups[(h.turn+i)%len(h.groups)]; p.waiting && h.allowance(p) > 0 {
			p.waiting = false
			sched.Signal(p.freed)
		}
	}
}
