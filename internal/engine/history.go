package engine

import (
	"fmt"
	"time"
)

// mostStrikes is how often a task is refused while others pass before it fails.
const mostStrikes = 5

// history is a task's record of refusals, which tells one that the API will
// never take from one that met a busy moment.
type history struct {
	refusals, strikes int64
	// The fleet's counts at the last refusal.
	passed, refused int64
}

func parseHistory(text string) (h history) {
	if text != "-" {
		_, _ = fmt.Sscanf(text, "%d,%d,%d,%d", &h.refusals, &h.strikes, &h.passed, &h.refused) // we wrote it
	}
	return h
}

func (h history) String() string {
	if h.refusals == 0 {
		return "-"
	}
	return fmt.Sprintf("%d,%d,%d,%d", h.refusals, h.strikes, h.passed, h.refused)
}

// after adds a refusal. It is a strike if, since the last one, others have
// passed and few were refused; it clears the strikes if many were.
func (h history) after(o outcome) history {
	passed, others := max(o.passed-h.passed, 0), max(o.refused-h.refused, 0)
	switch {
	case h.refusals == 0:
	case passed < 4*others:
		h.strikes = 0
	case passed > 0 || h.strikes > 0:
		h.strikes++
	}
	h.refusals, h.passed, h.refused = h.refusals+1, o.passed, o.refused
	return h
}

// sitOut is how long the task steps aside, so that others get to try. After
// its first refusal it does not: it stays at the front.
func (h history) sitOut(o outcome, ceiling time.Duration) time.Duration {
	switch {
	case h.strikes > 0:
		return max(min(o.refusal.Wait, ceiling), time.Second<<(h.strikes-1))
	case h.refusals > 1:
		return o.cooldown + time.Second/2
	}
	return 0
}
