package feedback

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/timers"
)

const (
	// maxSingledOut is how often a task is refused while others pass before it fails.
	maxSingledOut = 5
	// maxDeferral is the longest that a task steps aside, unless the API has named a wait.
	maxDeferral = 10 * time.Second
	// maxError is how much of its error a task keeps while its blame is pending.
	maxError = 2000
)

// ErrRefusedForGood ends a task that the API refuses while others pass.
var ErrRefusedForGood = errors.New("the API keeps refusing this task while it accepts others")

// History is a task's record of bad replies, which tells a task that the API will never
// take from a task that met a bad moment. lua/feedback/blame.lua reads the record's last fields.
type History struct {
	script.RefusalRecord
	refusals, singledOut int64
	// hasFailed is set once the task has had a failure whose blame is or was pending.
	hasFailed    bool
	pendingBlame string
}

// ParseHistory reads what String wrote, or format version 1, which ends after four numbers.
func ParseHistory(text string) (h History) {
	if text != "-" {
		text, h.pendingBlame, h.hasFailed = strings.Cut(text, ";")
		_, _ = fmt.Sscanf(text, "%d,%d,%d,%d,%d,%d", &h.refusals, &h.singledOut, &h.Passed, &h.Refused, &h.Last, &h.Episode)
	}
	return h
}

func (h History) String() string {
	if h == (History{}) {
		return "-"
	}
	text := fmt.Sprintf("%d,%d,%d,%d,%d,%d", h.refusals, h.singledOut, h.Passed, h.Refused, h.Last, h.Episode)
	if h.hasFailed {
		text += ";" + h.pendingBlame
	}
	return text
}

// Failure returns the error for which the task was set aside, and whether no retry can mend it.
func (h History) Failure() (text string, final bool) {
	return limit.Unescape(h.pendingBlame[strings.LastIndexByte(h.pendingBlame, ',')+1:]), strings.HasPrefix(h.pendingBlame, string(Blocked))
}

// Next returns the history of a task that is to go again after an error, and how long it steps aside first.
func (c *Call) Next(cause error) (h History, deferFor time.Duration, err error) {
	h, result := c.History, c.result()
	h.pendingBlame = ""
	switch {
	case result.refusal == nil:
		return h, c.DeferredFor(), nil
	case result.otherPolicy:
		return h, min(max(result.Cooldown, time.Second), c.Limiter().Spec().Ceiling), nil
	case result.refusal.Certain:
		return h, result.Cooldown, nil
	case result.ScopeFault || result.Now == 0:
		h.hasFailed = h.hasFailed || result.ScopeFault
		return h, 0, nil
	case result.refusal.Kind == QuotaSpent:
		return h, 0, nil
	case result.refusal.Kind == Down || result.refusal.Kind == Blocked:
		text := fmt.Sprint(cause)
		text = url.QueryEscape(strings.ToValidUTF8(text[:min(len(text), maxError)], ""))
		h.hasFailed, h.pendingBlame = true, fmt.Sprintf("%s,%d,%d,%s,%s", result.refusal.Kind, result.at, result.Now, result.credential, text)
		return h, timers.BlameEvery, nil
	}
	h = h.after(result)
	if h.singledOut >= maxSingledOut {
		return h, 0, ErrRefusedForGood
	}
	return h, h.deferral(result, c.Limiter().Spec().Ceiling), nil
}

// after adds a refusal.
func (h History) after(o outcome) History {
	if o.ManyRefused {
		h.singledOut = 0
	} else if o.SingledOut {
		h.singledOut++
	}
	h.refusals, h.hasFailed = h.refusals+1, true
	h.RefusalRecord = script.RefusalRecord{Last: o.Now, Episode: o.Episode, Passed: o.Passed, Refused: o.Refused}
	return h
}

// deferral is how long the task steps aside, so that other tasks get to try. After a
// first refusal that has stopped the other tasks too, the task stays at the front.
func (h History) deferral(o outcome, ceiling time.Duration) time.Duration {
	named := min(o.refusal.Wait, ceiling)
	switch {
	case h.singledOut > 0:
		return max(named, time.Second<<(h.singledOut-1))
	case h.refusals == 1 && o.Cooldown > 0 && o.refusal.Wait <= ceiling:
		return 0
	}
	return max(named, o.Cooldown) + min(time.Second/4<<min(h.refusals, 8), maxDeferral)
}
