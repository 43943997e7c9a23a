package dispatch

import (
	"sync"

	"github.com/sluice/sluice/internal/sched"
)

// maxShare bounds one policy's share of a worker that has other work too. A policy gets a
// further handler only while it runs at most maxShare times as many as would then be free.
// So the only busy policy gets seven eighths of the handlers, several slow policies end up
// with equal parts, and the last handler is left for a policy that runs no task.
const maxShare = 7

// group is the tasks of one policy, or the tasks that no policy has claimed.
type group struct {
	paced bool
	// pool is how many handlers are the group's own, or 0 if the group shares all of the worker's.
	pool    int
	running int
	// freed is signalled when a group that is waiting for handlers might get more.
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

func (h *handlers) addPolicy() *group { return h.add(true, true) }

// addPolls adds the group of a policy's polls. They are that policy's work, and so are no further competitor.
func (h *handlers) addPolls() *group { return h.add(true, false) }

func (h *handlers) addUnpaced() *group { return h.add(false, false) }

func (h *handlers) add(paced, competes bool) *group {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := &group{paced: paced, freed: make(chan struct{}, 1)}
	h.groups = append(h.groups, p)
	if competes {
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

// reserve gives a group up to n handlers, and says how many more the group could have had.
func (h *handlers) reserve(p *group, n int) (taken, extra int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	allowed := h.allowance(p)
	taken = min(allowed, n)
	h.free -= taken
	p.running += taken
	p.waiting = taken == allowed
	return taken, allowed - taken
}

// move passes a handler from one group to another, if the second group may have one more.
func (h *handlers) move(from, to *group) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.free++
	allowed := h.allowance(to) > 0
	h.free--
	if allowed {
		from.running--
		to.running++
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
	h.free += n
	p.running -= n
	h.wake()
}

// wake signals the groups that wait for handlers. The groups take turns at being first.
func (h *handlers) wake() {
	h.turn++
	for i := range h.groups {
		if p := h.groups[(h.turn+i)%len(h.groups)]; p.waiting && h.allowance(p) > 0 {
			p.waiting = false
			sched.Signal(p.freed)
		}
	}
}
