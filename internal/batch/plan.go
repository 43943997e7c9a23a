package batch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
)

// Plan is what a batch would take, if it had the quota to itself and every
// estimate were right.
type Plan struct {
	Rows, Answered, Bad int
	Tokens              int64
	// Binding is the limit that takes longest, or "" if none makes a row wait.
	Binding  string
	Duration time.Duration
}

type demand struct {
	limit int
	value string
}

// DryRun works out the plan, and reports bad rows to Progress. It calls nothing.
func DryRun(ctx context.Context, j Job) (Plan, error) {
	in, limiter, dialect := j.Input, j.Limiter, j.API.Dialect
	spec := line.Of(limiter).Spec()
	plan, totals := Plan{Rows: in.Rows()}, map[demand]float64{}
	before, err := in.match(j.Out, j.RetryFailed)
	if err != nil {
		return plan, err
	}
	plan.Answered = before.succeeded + before.failed
	err = in.unanswered(ctx, func(r *row) error {
		request := limit.Request(j.API.Describe(limiter, r.payload))
		if r.fault == nil {
			request, r.fault = spec.Prepare(request)
		}
		if r.fault == nil {
			r.fault = tooCostly(spec, request)
		}
		if r.fault != nil {
			plan.Bad++
			_, _ = fmt.Fprintf(j.Progress, "%s: line %d: %v\n", in.name, r.line, r.fault)
			return nil
		}
		plan.Tokens += request.Cost[upstream.Tokens]
		if _, counted := request.Cost[upstream.Tokens]; !counted && dialect.Estimate != nil {
			plan.Tokens += dialect.Estimate(r.payload.Body)[upstream.Tokens]
		}
		for i, rule := range spec.Limits {
			totals[demand{i, request.Value(rule.Per)}] += float64(limit.CostOf(request.Cost, rule.Unit))
		}
		return nil
	})
	for d, total := range totals {
		if took := spec.Limits[d.limit].TimeFor(d.value, total); took > plan.Duration {
			plan.Binding, plan.Duration = spec.Limits[d.limit].Name, took
		}
	}
	return plan, err
}

// tooCostly finds a limit that a request can never fit: one of the policy's, or one of every member that it may have.
func tooCostly(spec *limit.Spec, r limit.Request) error {
	faults := map[string]error{}
	for _, rule := range spec.Limits {
		cost, most := limit.CostOf(r.Cost, rule.Unit), rule.QuotaOf(r.Value(rule.Per)).Burst
		if cost > most && rule.Kind != limit.KindLeaky {
			faults[rule.Member] = &throttle.CostError{Limit: rule.Name, Unit: rule.Unit, Cost: cost, Capacity: most}
		}
	}
	if len(spec.Pool) > 0 && !slices.ContainsFunc(spec.Pool, func(m limit.Member) bool { return faults[m.Name] == nil }) {
		return faults[spec.Pool[0].Name]
	}
	return cmp.Or(faults[""], faults[r.Member])
}
