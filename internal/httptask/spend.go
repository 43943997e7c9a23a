package httptask

import (
	"bytes"
	"context"
	"encoding/json"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/internal/remote"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/usage"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
)

// spendStep is the step in which a batch's task keeps what its failed attempts have cost.
const spendStep = "@spend"

// totalSpend returns what all of a task's attempts have cost. If this one has failed, the sum is kept for the next.
func (a *attempt) totalSpend(ctx context.Context, failed bool) json.Number {
	switch {
	case a.job != nil:
		return json.Number(limit.FormatMoney(a.followed.Charge()))
	case a.earlierSpend != "":
		return a.earlierSpend
	}
	steps, spend := broker.StepsOf(ctx), a.spend
	if steps == nil {
		return json.Number(limit.FormatMoney(spend))
	}
	// The call is over, and is worth more than its sum, so an outage of Redis only leaves that sum short.
	stored, _ := steps.LoadStep(ctx, spendStep)
	earlier, _ := throttle.ParseMoney(string(stored))
	sum := limit.FormatMoney(int64(earlier) + spend)
	if failed && spend > 0 {
		_ = steps.StoreStep(ctx, spendStep, []byte(sum))
	}
	return json.Number(sum)
}

// SpendOf is what a row's calls cost. A worker with prices has put that in the result. Any
// other result, such as one of format version 2, is charged here for the reply that it holds.
func (a *API) SpendOf(limiter *throttle.Limiter, asked limit.Request, result Result) int64 {
	if spend, err := throttle.ParseMoney(string(result.Spend)); err == nil {
		return int64(spend)
	}
	spec := line.Of(limiter).Spec()
	if !spec.CountsMoney() || result.DuplicateOf != "" {
		return 0
	}
	return spec.Charge(asked, a.UsageOf(spec, asked, result), script.UsualAnswer).Amount
}

// UsageOf is what a result shows of its call's usage.
func (a *API) UsageOf(spec *limit.Spec, asked limit.Request, result Result) price.Usage {
	if result.Response == nil {
		return price.Usage{Unbilled: result.Error.Code != RequestFailed && result.Error.Code != remote.OutcomeUnknown}
	}
	u := a.Dialect.Usage
	if spec.IsBodiless(asked) {
		u.Object = "" // the tokens in its reply are other work's
	}
	reading := readUsage(spec, asked, u, result.Text(), isEventStream(result.Response.ContentType))
	return reading.WithStatus(result.Response.StatusCode, result.Error != nil).Usage
}

// readUsage returns the usage that a whole body shows.
func readUsage(spec *limit.Spec, asked limit.Request, u upstream.Usage, body []byte, isStream bool) usage.Reading {
	fields := usage.Fields{
		Objects: []string{u.Object}, Total: u.Total, Input: u.Input, Output: u.Output, Cached: u.Cached, CacheWrite: u.CacheWrite, CacheRead: u.CacheRead,
	}
	meter := usage.MeterFor(spec, asked, fields, isStream)
	meter.Feed(body)
	return meter.Finish(true)
}

// Text returns the body of a result's reply. A stream is kept as a string.
func (r Result) Text() []byte {
	if body := r.Response.Body; !bytes.HasPrefix(body, []byte(`"`)) {
		return body
	}
	return []byte(gjson.ParseBytes(r.Response.Body).Str)
}
