package status

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/script"
)

// The states of a policy.
const (
	Open    = "open"
	AtQuota = "at_quota"
	Cooling = "cooldown"
	Held    = "held"
	Down    = "down"
	Paused  = "paused"
	// NeedsWorkers means that tasks wait for a worker, and not for the quota.
	NeedsWorkers = "needs_workers"
)

// States lists them all.
var States = []string{Open, AtQuota, Cooling, Held, Down, NeedsWorkers, Paused}

const (
	// overhead is how long a task holds its handler beyond its call, in seconds.
	overhead = 0.15
	// standsStillPast is the wait for the next call past which the line's speed says nothing.
	standsStillPast = 10 * time.Second
)

// outlook is how the waiters that are not held up will fare.
type outlook struct {
	moving int64
	// slowest is the slowest of the limits that bind now, which may not be the one that will in the end.
	slowest script.Bind
	// drain is how many seconds they take by the limits alone. unknown says why that cannot be told, if it cannot.
	drain   float64
	unknown string
}

// meanCost is what a call of a bind's has lately used, which may be less or more than its estimate.
func (f facts) meanCost(b script.Bind) float64 {
	for _, use := range []limit.Use{useOf(f.pulse, b.Limit, b.Value), useOf(f.pulse, b.Limit+limit.OfAllValues, "")} {
		if use.Calls > 0 {
			return use.Units / use.Calls
		}
	}
	return float64(b.Cost)
}

func (f facts) outlook(moving int64) outlook {
	o, rank := outlook{moving: moving}, -1.0
	for _, b := range f.line.Binds {
		if moving == 0 {
			break
		}
		waiting := min(b.Waiting, moving)
		seconds := b.Drain.Seconds() * float64(waiting) / float64(b.Waiting)
		switch rule, _ := f.spec.Find(b.Limit); {
		case b.Guess:
			o.unknown = "no call has ended lately"
		case rule == nil || rule.Kind == limit.KindSlots || rule.Unit == limit.UnitRequests:
		case rule.Unit != limit.UnitSpend:
			seconds *= f.meanCost(b) / float64(b.Cost)
		case f.meanCost(b)*float64(waiting) > float64(b.Unspent):
			o.unknown = "the budget " + b.Limit + " may run out first"
		}
		seconds = max(seconds, b.Next.Seconds())
		o.drain = min(max(o.drain, seconds), limit.Forever.Seconds())
		if b.Next > 0 {
			seconds += 2 * limit.Forever.Seconds()
		} else if b.Limit == f.line.Binding {
			seconds += limit.Forever.Seconds()
		}
		if seconds > rank {
			o.slowest, rank = b, seconds
		}
	}
	if !f.heldUpIsWhole {
		o.unknown = "too many are held up to count"
		if o.slowest.Next == 0 {
			o.moving = 0 // no limit shows that any of them moves
		}
	}
	return o
}

// handlers is about how many would keep up with the limits, or 0 if no call has ended lately.
func (f facts) handlers(o outlook, running int64) int64 {
	if f.pulse.Calls == 0 {
		return 0
	}
	took := f.pulse.Busy / f.pulse.Calls
	needed := float64(o.moving) / max(o.drain, 1e-3) * (took + overhead)
	for i, rule := range f.spec.Limits {
		if rule.Kind == limit.KindSlots && rule.Per == "" {
			needed = min(needed, float64(f.state.Levels[i].Burst))
		}
	}
	return min(int64(math.Ceil(min(needed, 1e9))), o.moving+running)
}

// bindWords names a limit, with the calls for which it binds.
func bindWords(name, per, value string) string {
	switch {
	case per == limit.Pool && value != "*":
		return Cause(name) + ", for " + whoseWords(per, value)
	case per == "" || per == limit.Pool:
		return Cause(name)
	}
	return Cause(name) + " for " + whoseWords(per, value)
}

// cooling reports whether a cooldown holds up all calls: in a pool, only if no member is open.
func (f facts) cooling(p *Policy) bool {
	open := slices.ContainsFunc(p.Members, func(m Member) bool { return m.State == Open })
	return slices.ContainsFunc(f.state.Gates, func(g limit.Gate) bool { return f.coolsAll(g) && (g.Member == "" || !open) })
}

// coolsAll reports whether a gate is in a cooldown that holds up all of its member's calls, or all of the policy's.
func (f facts) coolsAll(g limit.Gate) bool {
	return g.Cooldown > 0 && g.Tenant == "" && (g.Value == "" || f.isOnlyScope(g.Value))
}

// halt gives a policy a state in which its line does not move.
func (p *Policy) halt(state, waitingOn, binding string) {
	p.State, p.WaitingOn, p.Binding, p.Drain = state, waitingOn, binding, 0
	if p.Waiting > 0 {
		p.DrainUnknown = "the line stands still"
	}
}

// judge says what a policy's tasks wait for, and for how long.
func (f facts) judge(p *Policy) {
	o := f.outlook(max(p.Waiting-p.HeldUpWaiting-int64(len(f.line.Aside)), 0))
	p.State = Open
	if o.moving > 0 {
		f.estimate(p, o)
	}
	needed := f.handlers(o, p.Running)
	switch stopped := f.state.Stopped(); {
	case f.state.Paused:
		p.halt(Paused, Stoppage(f.state), f.line.Binding)
	case f.line.Unserved || p.unserved && p.Waiting == 0:
		p.halt(NeedsWorkers, noWorker, "")
	case stopped != nil && stopped.Kind == limit.StopDown:
		p.halt(Down, Stoppage(f.state), p.Binding)
	case stopped != nil:
		p.halt(Held, Stoppage(f.state), p.Binding)
	case f.cooling(p):
		p.State, p.WaitingOn = Cooling, Stoppage(f.state)
	case o.moving == 0 && len(f.heldUp) > 0:
		p.waitOnHeldUp(len(f.heldUp))
	case o.moving == 0 && len(f.line.Aside) > 0:
		p.WaitingOn = furtherTries + Printable(reasonOfHistory(f.line.Aside[0].History))
	case f.line.Crowded && p.Running > 0 && o.slowest.Next < time.Second && (needed == 0 || needed > p.Running):
		p.State, p.WaitingOn, p.Binding, p.BindingValue = NeedsWorkers, fmt.Sprintf("a free handler: all %d are busy", p.Running), "", ""
		p.HandlersNeeded = needed
		if needed > 0 {
			p.WaitingOn += fmt.Sprintf(", and about %d would do", needed)
		}
	case o.moving > 0:
		p.State, p.WaitingOn = AtQuota, bindWords(p.Binding, o.slowest.Per, o.slowest.Value)
	}
}

// estimate names the limit that binds, and says how long the waiters that are not held up will take.
func (f facts) estimate(p *Policy, o outlook) {
	p.Binding, p.BindingValue = o.slowest.Limit, o.slowest.Value
	if len(f.heldUp) == 0 {
		p.Binding = cmp.Or(p.Binding, f.line.Binding)
	}
	if o.slowest.Per == limit.Pool && o.slowest.Value == "*" {
		p.BindingValue = ""
	}
	p.DrainUnknown = o.unknown
	if o.unknown != "" {
		return
	}
	p.Drain = o.drain
	if o.slowest.Next < standsStillPast && o.slowest.Limit != limit.Cooldown {
		p.Drain = max(p.Drain, float64(o.moving)*f.line.Gap.Seconds())
	}
	// Pending tasks will join the line.
	p.Drain = min(p.Drain*float64(o.moving+p.Pending)/float64(o.moving), limit.Forever.Seconds())
}

// waitOnHeldUp is for a policy all of whose waiters are held up, by so many causes.
func (p *Policy) waitOnHeldUp(causes int) {
	first := p.HeldUp[0]
	p.WaitingOn, p.Binding, p.BindingValue = first.words()+andMore(causes-1), first.Limit, first.Value
	if first.Per == "" {
		p.State = AtQuota
	} else {
		p.WaitingOn += "; others may go"
	}
}
