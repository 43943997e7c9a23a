package status

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/remote"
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
	// A tenant whose next task is over cappedPast away, or that the API has stopped, is capped: it says nothing of how the line moves.
	cappedPast = time.Minute
	// overhead is how long a task holds its handler beyond its call, in seconds.
	overhead = 0.15
)

// facts is what Redis says of a policy.
type facts struct {
	spec  *limit.Spec
	state limit.Status
	line  script.SurveyReply
	pulse limit.Pulse
	spend *Spend
	// overrides has, by limit, the values that have one.
	overrides map[string][]string
	paused    []PausedTenant
	// polls is the line of its jobs' polls, and pollsWaitOn what stops those. They are read only while it has jobs.
	polls       script.SurveyReply
	pollsWaitOn string
}

func gather(ctx context.Context, limiter *line.Line) (f facts, err error) {
	f.spec = limiter.Spec()
	f.state, err = limiter.Status(ctx, limit.Request{})
	if err != nil {
		return f, err
	}
	var errs [7]error
	rdb := limiter.Runner().Redis()
	f.line, errs[0] = limiter.Survey(ctx)
	f.pulse, errs[1] = registry.FleetPulse(ctx, rdb, f.spec.Name)
	f.spend, errs[2] = readSpend(ctx, rdb, f.spec)
	f.overrides, f.paused, errs[3] = readRules(ctx, rdb, f.spec)
	if f.state.Jobs > 0 {
		polls := limiter.PollsAsSeen()
		var state limit.Status
		f.polls, errs[4] = polls.Survey(ctx)
		state, errs[5] = polls.Status(ctx, limit.Request{})
		var failure string
		failure, errs[6] = remote.FailingPoll(ctx, limiter)
		f.pollsWaitOn = pollsWords(f.polls, state)
		if f.pollsWaitOn == "" && failure != "" {
			f.pollsWaitOn = "further tries, after " + Printable(Reason(failure))
		}
	}
	return f, cmp.Or(errs[:]...)
}

func pollsWords(polls script.SurveyReply, state limit.Status) string {
	switch {
	case polls.Unserved && polls.Waiting > 0:
		return "a worker"
	case len(state.Gates) == 0:
		return ""
	case Stoppage(state) == "" && len(state.Stops) > 0:
		return StopWords(state.Stops[0])
	}
	return Stoppage(state)
}

// isFull reports whether Redis refuses writes for lack of memory.
func isFull(ctx context.Context, rdb redis.UniversalClient) bool {
	// With XX, this writes nothing.
	return redis.HasErrorPrefix(rdb.SetXX(ctx, script.KeyPrefix2+"absent", "", 0).Err(), "OOM")
}

// slowest returns how long the line takes by its limits alone, and the slowest of those that
// bind now, which may not be the one that will in the end. It leaves out capped tenants,
// and returns the first of them and how many of their tasks wait.
func (f facts) slowest() (slowest script.Bind, drain float64, capped *script.Bind, aside int64) {
	isCapped := func(b script.Bind) bool {
		return b.Per == limit.PerTenant && (b.Next > cappedPast || b.Limit == limit.Cooldown || b.Limit == limit.Down)
	}
	tenants := map[string]bool{}
	for _, b := range f.line.Binds {
		if isCapped(b) && !tenants[b.Value] {
			tenants[b.Value], capped, aside = true, cmp.Or(capped, &b), aside+b.Waiting
		}
	}
	rank := -1.0
	for _, b := range f.line.Binds {
		if b.Per == limit.PerTenant && tenants[b.Value] || b.Waiting <= aside && b.Per != limit.PerTenant {
			continue
		}
		seconds := b.Drain.Seconds()
		if b.Per == "" {
			seconds *= float64(b.Waiting-aside) / float64(b.Waiting)
		}
		// Calls may be settled for less than their estimates, or for more.
		if rule, _ := f.spec.Find(b.Limit); rule != nil && rule.Kind != limit.KindSlots && rule.Unit != limit.UnitRequests {
			if use := useOf(f.pulse, b.Limit, b.Value); use.Calls > 0 {
				seconds = max(seconds*use.Units/use.Calls/float64(b.Cost), b.Next.Seconds())
			}
		}
		drain = max(drain, seconds)
		if b.Next > 0 {
			seconds += 2 * limit.Forever.Seconds()
		} else if b.Limit == f.line.Binding {
			seconds += limit.Forever.Seconds()
		}
		if seconds > rank {
			slowest, rank = b, seconds
		}
	}
	return slowest, min(drain, limit.Forever.Seconds()), capped, aside
}

// handlers is about how many would keep up with the limits, or 0 if no call has ended lately.
func (f facts) handlers(drain float64, p *Policy) int64 {
	if f.pulse.Calls == 0 {
		return 0
	}
	took := f.pulse.Busy / f.pulse.Calls
	needed := float64(p.Waiting) / max(drain, 1e-3) * (took + overhead)
	for i, rule := range f.spec.Limits {
		if rule.Kind == limit.KindSlots && rule.Per == "" {
			needed = min(needed, float64(f.state.Levels[i].Burst))
		}
	}
	return min(int64(math.Ceil(min(needed, 1e9))), p.Waiting+p.Running)
}

func bindWords(b script.Bind) string {
	if b.Limit == limit.TenantPaused {
		return "the pause of the tenant " + Printable(b.Value)
	} else if b.Per == limit.Pool && b.Value != "*" {
		return Cause(b.Limit) + ", for calls that need the member " + b.Value
	} else if b.Per == "" || b.Per[0] == '@' {
		return Cause(b.Limit)
	}
	return fmt.Sprintf("%s for %s %s", Cause(b.Limit), b.Per, cmp.Or(Printable(b.Value), "(none)"))
}

// cappedWords says what a capped tenant waits for.
func (f facts) cappedWords(b script.Bind) string {
	for _, stop := range f.state.Stops {
		if stop.Shared["tenant"] == b.Value {
			return fmt.Sprintf("%s, for tenant %s", StopWords(stop), Printable(b.Value))
		}
	}
	return bindWords(b)
}

// judge says what a policy's tasks wait for, and for how long.
func (f facts) judge(p *Policy) {
	slowest, drain, capped, aside := f.slowest()
	moving := max(p.Waiting-aside, 0)
	p.State, p.WaitingOn, p.Drain = Open, Stoppage(f.state), min(max(drain, float64(moving)*f.line.Gap.Seconds()), limit.Forever.Seconds())
	if p.Waiting > 0 {
		// Pending tasks will join the line.
		p.Drain = min(p.Drain*float64(p.Waiting+p.Pending)/float64(p.Waiting), limit.Forever.Seconds())
		p.Binding, p.BindingValue = cmp.Or(slowest.Limit, f.line.Binding), slowest.Value
		if slowest.Per == limit.Pool && slowest.Value == "*" {
			p.BindingValue = ""
		}
	}
	if len(p.Members) > 0 && !f.state.Paused && f.state.Stopped() == nil && !f.cooling(p) {
		p.WaitingOn = ""
	}
	needed := f.handlers(drain, p)
	switch stopped := f.state.Stopped(); {
	case f.state.Paused:
		p.State, p.Binding = Paused, f.line.Binding
	case f.line.Unserved || p.unserved && p.Waiting == 0:
		p.State, p.WaitingOn, p.Binding = NeedsWorkers, "a worker: no worker serves its tasks", ""
	case stopped != nil && stopped.Kind == limit.StopDown:
		p.State = Down
	case stopped != nil:
		p.State = Held
	case f.cooling(p):
		p.State = Cooling
	case moving == 0 && capped != nil:
		p.WaitingOn, p.Binding, p.BindingValue = f.cappedWords(*capped)+"; others may go", capped.Limit, capped.Value
	case f.line.Crowded && p.Running > 0 && slowest.Next < time.Second && (needed == 0 || needed > p.Running):
		p.State, p.WaitingOn, p.Binding, p.BindingValue = NeedsWorkers, fmt.Sprintf("a free handler: all %d are busy", p.Running), "", ""
		p.HandlersNeeded = needed
		if needed > 0 {
			p.WaitingOn += fmt.Sprintf(", and about %d would do", needed)
		}
	case moving > 0:
		slowest.Limit = p.Binding
		p.State, p.WaitingOn = AtQuota, bindWords(slowest)
	}
}
