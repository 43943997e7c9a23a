package status

import (
	"fmt"
	"slices"
)

// NeedsALook reports whether anything is amiss beyond waiting for the quota.
func (p Policy) NeedsALook() bool {
	return len(p.Troubles) > 0 || p.State != Open && p.State != AtQuota
}

// troubles says in a few words each what is amiss in a part of the policy. The policy's state does not show those.
func (f facts) troubles(p Policy) []string {
	troubles := []string{}
	add := func(format string, args ...any) { troubles = append(troubles, fmt.Sprintf(format, args...)) }
	if len(f.heldUp) > 0 {
		add("%s%s held up%s", atLeast(f.heldUpIsWhole), Count(p.HeldUpWaiting, "task"), among(p.HeldUp[:len(f.heldUp)], f.heldUpIsWhole))
	}
	if len(f.spent) > 0 {
		add("calls fail%s", among(p.HeldUp[len(f.heldUp):], f.spentIsWhole))
	}
	for _, m := range p.Members {
		if m.State == Held || m.State == Down {
			add("the member %s is %s", m.Name, m.State)
		}
	}
	stops := slices.DeleteFunc(slices.Clone(p.Stops), func(s Stop) bool {
		return slices.ContainsFunc(p.Members, func(m Member) bool { return m.Name == s.Member && (m.State == Held || m.State == Down) })
	})
	if len(stops) > 0 && p.State != Held && p.State != Down {
		add("stopped for %s%s", stops[0].Scope, andMore(len(stops)-1))
	}
	cooling := slices.DeleteFunc(slices.Clone(p.Cooldowns), func(c Cooldown) bool { return c.Left == 0 })
	if len(cooling) > 0 && p.State != Cooling {
		add("a cooldown for %s%s", cooling[0].whose(), andMore(len(cooling)-1))
	}
	if len(p.Retries) > 0 {
		add("tasks wait to be tried again, after %s", Printable(p.Retries[0].Reason))
	}
	if p.failedLately > 0 {
		add("%s failed in the last %.0f minutes", Count(p.failedLately, "task"), failedLatelyFor.Minutes())
	}
	if p.PollsWaitOn != "" {
		add("the polls of jobs wait on %s", p.PollsWaitOn)
	}
	return troubles
}

// among names the first of some causes, and counts the rest.
func among(causes []HeldUp, whole bool) string {
	if !whole {
		return fmt.Sprintf(": %s; and over %d more", causes[0].words(), len(causes)-1)
	}
	return ": " + causes[0].words() + andMore(len(causes)-1)
}

func andMore(n int) string {
	if n <= 0 {
		return ""
	}
	return fmt.Sprintf("; and %d more", n)
}

func atLeast(isWhole bool) string {
	if isWhole {
		return ""
	}
	return "at least "
}
