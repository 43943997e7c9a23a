package feedback

import (
	"errors"
	"fmt"
	"time"
)

// maxStrikes is how often a task is refused while others pass before it fails.
const maxStrikes = 5

// History is a task's record of refusals, which tells one that the API will
// never take from one that met a busy moment.
type History struct {
	refusals, strikes int64
	// The fleet's counts at the last refusal.
	passed, refused int64
}

// ParseHistory reads what String wrote.
func ParseHistory(text string) (h History) {
	if text != "-" {
		_, _ = fmt.Sscanf(text, "%d,%d,%d,%d", &h.refusals, &h.strikes, &h.passed, &h.refused) // we wrote it
	}
	return h
}

func (h History) String() string {
	if h.refusals == 0 {
		return "-"
	}
	return fmt.Sprintf("%d,%d,%d,%d", h.refusals, h.strikes, h.passed, h.refused)
}

// after adds a refusal. It is a strike if, since the last one, others have
// passed and few were refused; it clears the strikes if many were.
func (h History) after(o outcome) History {
	passed, others := max(o.Passed-h.passed, 0), max(o.Refused-h.refused, 0)
	switch {
	case h.refusals == 0:
	case passed < 4*others:
		h.strikes = 0
	case passed > 0 || h.strikes > 0:
		h.strikes++
	}
	h.refusals, h.passed, h.refused = h.refusals+1, o.Passed, o.Refused
	return h
}

// sitOut is how long the task steps aside, so that others get to try. After
// its first refusal it does not: it stays at the front.
func (h History) sitOut(o outcome, ceiling time.Duration) time.Duration {
	switch {
	case h.strikes > 0:
		return max(min(o.refusal.Wait, ceiling), time.Second<<(h.strikes-1))
	case h.refusals > 1:
		return o.Cooldown + time.Second/2
	}
	return 0
}

// ErrRefusedForGood ends a task that the API refuses while others pass.
var ErrRefusedForGood = errors.New("the API keeps refusing this task while it accepts others")

// Next returns the history of a task that is to go again, and how long it steps aside first.
func (c *Call) Next() (h History, sitOut time.Duration, err error) {
	result := c.result()
	if result.refusal == nil {
		return c.History, c.Stalled(), nil
	}
	if h = c.History.after(result); h.strikes >= maxStrikes {
		return h, 0, ErrRefusedForGood
	}
	return h, h.sitOut(result, c.Limiter().Spec().Ceiling), nil
}
