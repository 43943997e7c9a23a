package upstream

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/throttle"
)

// modelInPath finds the model where Gemini and Azure put it.
var modelInPath = regexp.MustCompile(`/(?:models|deployments)/([^/:?]+)`)

// A route is the start of a path, up to the first segment that is no version or prefix.
var (
	routePrefix = regexp.MustCompile(`^(?:(?:/[^/]+){0,2}/v\d[a-z0-9.]*(?:/openai)?|/api|/rest)?/[^/]*`)
	identifier  = regexp.MustCompile(`/[^/]*\d[^/]*$`)
)

func routeOf(path string) string {
	path, _, _ = strings.Cut(path, "?")
	return identifier.ReplaceAllString(routePrefix.FindString("/"+strings.TrimPrefix(path, "/")), "/*")
}

func (d Dialect) modelOf(path string, body []byte) string {
	var inPath string
	if found := modelInPath.FindStringSubmatch(path); found != nil {
		inPath = found[1]
	}
	if d.ModelInPath && inPath != "" {
		return inPath
	}
	// Of two fields with one name, the API reads the last.
	var inBody string
	gjson.ParseBytes(body).ForEach(func(key, value gjson.Result) bool {
		if key.Str == "model" {
			inBody = strings.Clone(value.String())
		}
		return true
	})
	return cmp.Or(inBody, inPath)
}

// Describe works out what a call with this path and JSON body asks of a limiter:
// its estimated cost, the value of each key that the policy uses, such as "model",
// from the top of the body, and under keys that begin with "@", what a bad reply
// may be charged to. It suits a worker.Describer.
func (d Dialect) Describe(limiter *throttle.Limiter, path string, body []byte) throttle.Request {
	spec := line.Of(limiter).Spec()
	r := throttle.Request{Keys: map[string]string{limit.KeyRoute: routeOf(path)}}
	modelKey := limit.KeyModel
	for _, key := range spec.KeyNames() {
		if key == "model" {
			modelKey = key
		} else if key != limit.PerTenant {
			r.Keys[key] = gjson.GetBytes(body, gjson.Escape(key)).String()
		}
	}
	model := d.modelOf(path, body)
	r.Keys[modelKey] = model
	if d.PerModel && spec.Scope == "" {
		delete(r.Keys, limit.KeyModel)
		r.Keys[limit.KeyQuota] = model
	}
	if d.Estimate != nil {
		r.Cost = d.Estimate(body)
		maps.DeleteFunc(r.Cost, func(unit string, _ int64) bool { return !d.counts(spec, unit) })
	}
	if len(body) > 0 {
		r = withSpend(spec, r, body)
	} else if len(spec.Prices) > 0 || spec.HasBudget() {
		r = withCost(r, throttle.Spend, 0)
	}
	return r
}

// counts reports whether a limit or the API's headers keep track of a unit.
func (d Dialect) counts(spec *limit.Spec, unit string) bool {
	return unit == spec.Turns || slices.ContainsFunc(spec.Limits, func(l limit.Limit) bool { return l.Unit == unit }) ||
		slices.ContainsFunc(d.Quotas, func(q QuotaHeaders) bool { return q.Unit == unit })
}
