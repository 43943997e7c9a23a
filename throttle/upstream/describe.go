package upstream

import (
	"maps"
	"regexp"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/throttle"
)

// modelInPath finds the model where Gemini and Azure put it.
var modelInPath = regexp.MustCompile(`/(?:models|deployments)/([^/:?]+)`)

// Describe works out what a call with this path and JSON body asks of a limiter:
// its estimated cost, and the value of each key that the policy uses, such as
// "model", from the top of the body. It suits a worker.Describer.
func (d Dialect) Describe(limiter *throttle.Limiter, path string, body []byte) throttle.Request {
	spec := line.Of(limiter).Spec()
	var r throttle.Request
	for _, key := range spec.KeyNames() {
		if key == limit.PerTenant {
			continue
		}
		value := gjson.GetBytes(body, gjson.Escape(key)).String()
		if found := modelInPath.FindStringSubmatch(path); value == "" && key == "model" && found != nil {
			value = found[1]
		}
		if r.Keys == nil {
			r.Keys = map[string]string{}
		}
		r.Keys[key] = value
	}
	if d.Estimate != nil {
		r.Cost = d.Estimate(body)
		maps.DeleteFunc(r.Cost, func(unit string, _ int64) bool { return !d.counts(spec, unit) })
	}
	return r
}

// counts reports whether a limit or the API's headers keep track of a unit.
func (d Dialect) counts(spec *limit.Spec, unit string) bool {
	return slices.ContainsFunc(spec.Limits, func(l limit.Limit) bool { return l.Unit == unit }) ||
		slices.ContainsFunc(d.Quotas, func(q QuotaHeaders) bool { return q.Unit == unit })
}
