package status

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/remote"
	"github.com/sluice/sluice/internal/script"
)

// facts is what Redis says of a policy.
type facts struct {
	at    time.Time
	spec  *limit.Spec
	state limit.Status
	line  script.SurveyReply
	pulse limit.Pulse
	spend *Spend
	// heldUp has what holds waiters up, and spent the limits that fail requests. Either may have more than was read.
	heldUp, spent               []script.Cause
	heldUpIsWhole, spentIsWhole bool
	// overrides has, by limit, the values that have one.
	overrides map[string][]string
	paused    []PausedTenant
	// polls is the line of its jobs' polls, and pollsWaitOn what stops those. They are read only while it has jobs.
	polls       script.SurveyReply
	pollsWaitOn string
}

func gather(ctx context.Context, limiter *line.Line, effort Effort) (f facts, err error) {
	f.at, f.spec, f.heldUpIsWhole = time.Now(), limiter.Spec(), true
	f.state, err = limiter.Status(ctx, limit.Request{})
	if err != nil {
		return f, err
	}
	var errs [7]error
	rdb := limiter.Runner().Redis()
	f.line, errs[0] = limiter.Survey(ctx)
	if f.line.AnyParked || len(f.state.Stops) > 0 {
		f.heldUp, f.heldUpIsWhole, errs[1] = limiter.HeldUp(ctx, effort.pages)
	}
	f.spent, f.spentIsWhole, errs[2] = limiter.Spent(ctx, effort.pages)
	f.pulse, errs[3] = registry.FleetPulse(ctx, rdb, f.spec.Name)
	f.spend, errs[4] = readSpend(ctx, rdb, f.spec)
	f.overrides, f.paused, errs[5] = readRules(ctx, rdb, f.spec)
	if f.state.Jobs > 0 {
		errs[6] = f.gatherPolls(ctx, limiter)
	}
	return f, cmp.Or(errs[:]...)
}

func (f *facts) gatherPolls(ctx context.Context, limiter *line.Line) (err error) {
	polls := limiter.PollsAsSeen()
	f.polls, err = polls.Survey(ctx)
	if err != nil {
		return err
	}
	state, err := polls.Status(ctx, limit.Request{})
	if err != nil {
		return err
	}
	failure, err := remote.FailingPoll(ctx, limiter)
	switch {
	case f.polls.Unserved && f.polls.Waiting > 0:
		f.pollsWaitOn = "a worker"
	case Stoppage(state) != "":
		f.pollsWaitOn = Stoppage(state)
	case len(state.Stops) > 0:
		f.pollsWaitOn = StopWords(state.Stops[0]) + ", for " + scopeWords(state.Stops[0].Shared) + andMore(len(state.Stops)-1)
	case failure != "":
		f.pollsWaitOn = "further tries for at least one job, after " + Printable(Reason(failure))
	}
	return err
}

// reasonOfHistory says why a waiter has stepped aside.
func reasonOfHistory(history string) string {
	if failure, _ := feedback.ParseHistory(history).Failure(); failure != "" {
		return Reason(failure)
	}
	return "a refusal by the API"
}

func (f facts) asideReasons() (reasons []string) {
	for _, waiter := range f.line.Aside {
		reasons = append(reasons, reasonOfHistory(waiter.History))
	}
	return reasons
}

// isOnlyScope reports whether all that waits and all that has lately been called is under one value's gate, such as one model's.
func (f facts) isOnlyScope(value string) bool {
	callsOther := slices.ContainsFunc(f.pulse.Use, func(u limit.Use) bool { return u.Limit == limit.OfScopes && u.Value != value })
	otherWaits := slices.ContainsFunc(f.line.Binds, func(b script.Bind) bool {
		_, ofGate, _ := strings.Cut(b.Value, "/")
		return isOfAPI(b.Limit) && b.Per != "" && b.Value != value && ofGate != value // in a pool, the member comes first
	})
	return !callsOther && !otherWaits
}
