package line

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
)

// These are as for a shared concurrency limit; see lua/algorithms/share.lua.
const (
	allowedFor  = 10 * time.Second
	peakKeptFor = 2 * time.Second
)

// HandlerShares keeps a member that hangs from holding all of a worker's handlers. A member may
// hold its equal share of them, and after each answer somewhat more than it then held.
type HandlerShares struct {
	mu      sync.Mutex
	total   int
	members map[string]*handlerShare
}

type handlerShare struct {
	held, allowed int
	allowedAt     time.Time
	// wasFull is set if the last pull or question has found the member with few handlers left.
	wasFull bool
}

// SetTotal says how many handlers the policy's tasks can have.
func (h *HandlerShares) SetTotal(n int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.total = n
}

func (h *HandlerShares) of(member string) *handlerShare {
	if h.members == nil {
		h.members = map[string]*handlerShare{}
	}
	if h.members[member] == nil {
		h.members[member] = &handlerShare{}
	}
	return h.members[member]
}

// most is how many handlers a member may hold, of which its equal share is given.
func (s *handlerShare) most(equal int) int {
	if time.Since(s.allowedAt) < allowedFor {
		return max(equal, s.allowed)
	}
	return equal
}

// Hold counts a handler against a call's member, until release is called.
func (h *HandlerShares) Hold(call *feedback.Call) (release func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	share := h.of(call.Grant().Member)
	share.held++
	return func() {
		wasMade, unanswered := call.Outcome()
		h.mu.Lock()
		defer h.mu.Unlock()
		allowed := share.held*5/4 + 1
		share.held--
		if unanswered {
			share.allowed = 0
		} else if wasMade && (allowed >= share.allowed || time.Since(share.allowedAt) > peakKeptFor) {
			share.allowed, share.allowedAt = allowed, time.Now()
		}
		if share.wasFull && wasMade {
			call.Limiter().Freed()
		}
	}
}

// left says how many more handlers each member may hold, in the form of script.PullRequest.
func (h *HandlerShares) left(spec *limit.Spec) string {
	sharers := 0
	for _, m := range spec.Pool {
		if !m.Standby {
			sharers++
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if sharers < 2 || h.total == 0 {
		return ""
	}
	var text strings.Builder
	for _, m := range spec.Pool {
		share := h.of(m.Name)
		left := max(share.most((h.total+sharers-1)/sharers)-share.held, 0)
		share.wasFull = left <= share.held
		fmt.Fprintf(&text, "%s=%d,", m.Name, left)
	}
	return text.String()
}
