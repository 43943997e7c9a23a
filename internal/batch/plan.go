package batch

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/httptask"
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
	spec := (*engine.Limiter)(limiter).Spec()
	plan, totals := Plan{Rows: in.Rows()}, map[demand]float64{}
	before, err := in.match(j.Out, j.RetryFailed)
	if err != nil {
		return plan, err
	}
	plan.Answered = before.succeeded + before.failed
	err = in.unanswered(ctx, func(r *row) error {
		request := engine.Request(httptask.Describe(limiter, dialect, r.payload))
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
		for i, limit := range spec.Limits {
			totals[demand{i, request.Value(limit.Per)}] += float64(engine.CostOf(request.Cost, limit.Unit))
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

func tooCostly(spec *engine.Spec, r engine.Request) error {
	for _, limit := range spec.Limits {
		cost, most := engine.CostOf(r.Cost, limit.Unit), limit.QuotaOf(r.Value(limit.Per)).Burst
		if cost > most && limit.Kind != engine.KindLeaky {
			return &throttle.CostError{Limit: limit.Name, Unit: limit.Unit, Cost: cost, Capacity: most}
		}
	}
	return nil
}
