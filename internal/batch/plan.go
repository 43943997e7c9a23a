package batch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/batch/batchapi"
	"github.com/sluice/sluice/internal/batch/results"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/usage"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
)

// Plan is what a batch would take, if it had the quota to itself and every
// estimate were right.
type Plan struct {
	Rows, Answered, Bad int
	// Duplicates counts the rows that need no call, since another makes the same request.
	Duplicates int
	// AtProvider counts those that a batch API has.
	AtProvider int
	// Calls is how many the other rows need.
	Calls  int
	Tokens int64
	// Models has each one's part, if the dialect counts tokens.
	Models map[string]*ModelPlan
	// Binding is the limit that takes longest, or "" if none makes a row wait.
	Binding  string
	Duration time.Duration
}

// ModelPlan is what the rows of one model would take.
type ModelPlan struct {
	// Input is an estimate, and Output the most that the rows allow. Uncapped rows allow any, and are not in it.
	Rows, Uncapped, Input, Output int64
	// Cost is of those tokens and of the rows' other units, with a price's MaxOutput for each uncapped row. It is nil for a model with no price.
	Cost *int64
	// BatchCost is the same by the provider's batch API. It is nil unless the price has that tier.
	BatchCost *int64
	// Unknown counts the rows that have a price for a unit which only their replies will give. That unit is not in Cost.
	Unknown int64
}

// add takes the request of a live call.
func (p *Plan) add(spec *limit.Spec, request limit.Request, call *row) {
	name := cmp.Or(request.Model(), limit.NoModel)
	m := cmp.Or(p.Models[name], &ModelPlan{})
	p.Models[name] = m
	quote := spec.QuoteOf(request)
	if !request.IsQuoted() {
		quote = usage.QuoteOf(call.Payload.Body)
	}
	output, capped := quote.MostOutput()
	rows := int64(call.rows())
	m.Rows, m.Input, m.Output = m.Rows+rows, m.Input+quote.Prompt(), m.Output+output
	rates, priced := spec.PriceOf(request)
	if !capped && (!priced || rates.ByTokens()) {
		m.Uncapped += rows
	}
	if rates.LacksAmounts(quote) {
		m.Unknown += rows
	}
	if priced || quote.Free {
		m.Cost = new(*cmp.Or(m.Cost, new(int64)) + rates.Planned(quote))
	}
	if priced && !rates.LacksTier(batchapi.Tier) {
		quote.Tier = batchapi.Tier
		m.BatchCost = new(*cmp.Or(m.BatchCost, new(int64)) + rates.Planned(quote))
	}
}

type demand struct {
	limit int
	value string
}

// DryRun works out the plan, and reports bad rows and likely typing errors to Progress. It calls nothing.
func DryRun(ctx context.Context, j Job) (Plan, error) {
	in, spec, dialect := j.Input, line.Of(j.Limiter).Spec(), j.API.Dialect
	plan, totals := Plan{Rows: in.Rows(), Models: map[string]*ModelPlan{}}, map[demand]float64{}
	saved, err := loadState(j.Out)
	if err != nil {
		return plan, err
	}
	before, err := j.match(ctx, j.Out, saved.Shape)
	if err != nil {
		return plan, err
	}
	j.notes, err = loadNotes(results.Resolve(j.Out))
	if err != nil {
		return plan, err
	}
	if err := cmp.Or(j.checkPack(ctx), j.checkVia(ctx), j.loadParts(results.Resolve(j.Out)), j.findDuplicates(ctx)); err != nil {
		return plan, err
	}
	plan.Answered, plan.Duplicates, plan.AtProvider = before.counts.done(), len(j.originalOf), len(j.atProvider)
	typos := newTypos(j)
	every := func(r *row) bool {
		typos.inRow(r)
		return true
	}
	err = j.calls(ctx, every, func(r *row) error {
		request := limit.Request(j.API.Describe(j.Limiter, r.Payload))
		if r.asked = request; j.Via != nil {
			_, r.Fault = j.routeOf(r)
		}
		if r.Fault == nil {
			request, r.Fault = spec.Prepare(request)
		}
		if r.Fault == nil {
			r.Fault = j.tooCostly(request)
		}
		if r.Fault != nil {
			plan.Bad += r.rows()
			_, _ = fmt.Fprintf(j.Progress, "%s: %s: %v\n", in.Name, r.Place(), r.Fault)
			return nil
		}
		plan.Calls++
		if len(r.Payload.Body) > 0 && (dialect.Estimate != nil || len(spec.Prices) > 0) || request.Cost[limit.UnitSpend] > 0 {
			plan.add(spec, request, r)
		}
		plan.Tokens += request.Cost[upstream.Tokens]
		if _, counted := request.Cost[upstream.Tokens]; !counted && dialect.Estimate != nil {
			plan.Tokens += dialect.Estimate(r.Payload.Body)[upstream.Tokens]
		}
		for i, rule := range spec.Limits {
			if rule.Applies(request) {
				totals[demand{i, request.Value(rule.Per)}] += float64(limit.CostOf(request.Cost, rule.Unit))
			}
		}
		return nil
	})
	plan.Binding, plan.Duration = slowest(spec, totals)
	return plan, err
}

// slowest finds what takes longest: one of the policy's limits, or the pool with all its members at work.
func slowest(spec *limit.Spec, totals map[demand]float64) (binding string, longest time.Duration) {
	// timeFor is how long a share of the work takes at one member, or with "" under the policy's own limits.
	timeFor := func(member string, share float64) (name string, most time.Duration) {
		for d, total := range totals {
			if rule := spec.Limits[d.limit]; rule.Member == member && rule.TimeFor(d.value, total*share) > most {
				name, most = rule.Name, rule.TimeFor(d.value, total*share)
			}
		}
		return name, most
	}
	binding, longest = timeFor("", 1)
	if len(spec.Pool) == 0 {
		return binding, longest
	}
	const parts = 100
	given, took := map[string]float64{}, time.Duration(0)
	for range parts {
		soonest, at := "", limit.Forever+1
		for _, m := range spec.Pool {
			if _, then := timeFor(m.Name, (given[m.Name]+1)/parts); then < at && !m.Standby {
				soonest, at = m.Name, then
			}
		}
		given[soonest], took = given[soonest]+1, at
	}
	if took > longest {
		return "the members' own", took
	}
	return binding, longest
}

// tooCostly finds a limit that a request can never fit: one of the policy's, or one of every member that it may have.
// Only budgets bind a batch API.
func (j *Job) tooCostly(r limit.Request) error {
	spec, faults := line.Of(j.Limiter).Spec(), map[string]error{}
	if j.Via != nil {
		r = spec.InTier(r, batchapi.Tier)
	}
	for _, rule := range spec.Limits {
		if rule.IsTooSmallFor(r) && (j.Via == nil || rule.Unit == limit.UnitSpend) {
			cost, most := limit.CostOf(r.Cost, rule.Unit), rule.QuotaOf(r.Value(rule.Per)).Burst
			faults[rule.Member] = &throttle.CostError{Limit: rule.Name, Unit: rule.Unit, Cost: cost, Capacity: most}
		}
	}
	if len(spec.Pool) > 0 && !slices.ContainsFunc(spec.Pool, func(m limit.Member) bool { return faults[m.Name] == nil }) {
		return faults[spec.Pool[0].Name]
	}
	return cmp.Or(faults[""], faults[r.Member])
}
