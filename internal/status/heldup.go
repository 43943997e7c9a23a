package status

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/script"
)

// HeldUp is what keeps some calls from going for long, however the rest of the line moves.
type HeldUp struct {
	// Who names those calls, and Why what holds them up, in words.
	Who string `json:"who"`
	Why string `json:"why"`
	// Limit is named as a binding limit is. Per and Value are empty if it holds up all calls.
	Limit string `json:"limit"`
	Per   string `json:"per,omitempty"`
	Value string `json:"value,omitempty"`
	// Until is when it has room again, or null if nobody knows.
	Until *time.Time `json:"until"`
	// Waiting counts the waiters. Fails is set instead for a limit under which calls fail.
	Waiting int64 `json:"waiting"`
	Fails   bool  `json:"fails"`
}

func heldUpOf(spec *limit.Spec, c script.Cause, now time.Time) HeldUp {
	h := HeldUp{Who: whoseWords(c.Per, c.Value), Why: Cause(c.Limit), Limit: c.Limit, Per: c.Per, Value: c.Value, Waiting: c.Waiting}
	rule, _ := spec.Find(c.Limit)
	switch {
	case c.Limit == limit.TenantPaused:
		h.Why = "a pause"
	case c.Limit == limit.Cooldown && c.Wait == 0:
		h.Why = "a hold"
	case rule != nil && rule.Unit == limit.UnitSpend:
		h.Why = "the budget " + c.Limit
	}
	if c.Wait > 0 {
		h.Until = new(now.Add(c.Wait).UTC().Round(time.Second))
		h.Why += ", until " + h.Until.Round(time.Minute).Format("2006-01-02 15:04 UTC")
	}
	if c.Reason != "" {
		h.Why += ": " + Printable(c.Reason)
	}
	return h
}

// whoseWords names the calls that have a value of some keys.
func whoseWords(per, value string) string {
	switch {
	case per == "":
		return allCalls
	case per == limit.Pool:
		return "calls that need the member " + value
	case per == script.PerScope:
		return scopeWords(limit.SharedBy(value))
	case strings.HasPrefix(per, "@"):
		return Printable(strings.Trim(value, "/")) // a gate's value, which may begin with a member
	}
	return per + " " + cmp.Or(Printable(value), "(none)")
}

func (h HeldUp) words() string {
	if h.Per == "" {
		return h.Why
	}
	return fmt.Sprintf("%s, for %s", h.Why, h.Who)
}

func (f facts) listHeldUp() (all []HeldUp, waiting int64) {
	all = []HeldUp{}
	for _, cause := range f.heldUp {
		all, waiting = append(all, heldUpOf(f.spec, cause, f.at)), waiting+cause.Waiting
	}
	for _, cause := range f.spent {
		h := heldUpOf(f.spec, cause, f.at)
		h.Fails = true
		all = append(all, h)
	}
	// A lane's length counts waiters that have left.
	return all, min(waiting, f.line.Waiting)
}
