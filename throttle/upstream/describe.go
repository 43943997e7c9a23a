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
	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/internal/prompt"
	"github.com/sluice/sluice/internal/route"
	"github.com/sluice/sluice/internal/usage"
	"github.com/sluice/sluice/throttle"
)

// modelInPath finds the model where Gemini and Azure put it.
var modelInPath = regexp.MustCompile(`/(?:models|deployments)/([^/:?]+)`)

func (d Dialect) modelOf(path string, body []byte) string {
	var inPath string
	if found := modelInPath.FindStringSubmatch(path); found != nil {
		inPath = found[1]
	}
	if d.ModelInPath && inPath != "" {
		return inPath
	}
	inBody := strings.Clone(prompt.Field(body, "model").String())
	if d.ModelInPath {
		inBody = strings.TrimPrefix(inBody, "models/") // a body may name the model by its path
	}
	return cmp.Or(inBody, inPath)
}

// Describe works out what a call with this path and JSON body asks of a limiter:
// its estimated cost, its route, the value of each key that the policy uses, such as "model",
// from a wildcard or else the top of the body, and under keys that begin with "@", what a bad
// reply may be charged to and how the call is priced. It suits a worker.Describer.
//
// The path may follow a method, as in "PUT /v1/files". With none, a call that has a body is a POST, and any other a GET.
func (d Dialect) Describe(limiter *throttle.Limiter, path string, body []byte) throttle.Request {
	core, t := line.Of(limiter).Limiter, parseTarget(path, len(body) > 0)
	return throttle.Request(d.withCost(core, limit.Request{Keys: d.keysOf(core.Spec(), t, body)}, t, body))
}

func (d Dialect) keysOf(spec *limit.Spec, t target, body []byte) map[string]string {
	name, wildcards := d.match(t)
	guessed := guessRoute(t.path)
	keys := map[string]string{limit.KeyRoute: guessed}
	modelKey := limit.KeyModel
	for _, key := range spec.KeyNames() {
		switch {
		case key == "model":
			modelKey = key
		case wildcards[key] != "" || key == limit.PerTenant:
			keys[key] = wildcards[key]
		case key == route.Key && !d.routes.IsEmpty():
			keys[key] = guessed // a body cannot put its call on a route
		case key == route.Key:
			keys[key] = cmp.Or(gjson.GetBytes(body, key).String(), guessed)
		default:
			keys[key] = gjson.GetBytes(body, gjson.Escape(key)).String()
		}
	}
	if keys[limit.PerTenant] == "" {
		delete(keys, limit.PerTenant)
	}
	if name != "" {
		keys[route.Key] = name
	}
	model := cmp.Or(wildcards["model"], d.modelOf(t.path, body))
	keys[modelKey] = model
	if d.PerModel && spec.Scope == "" {
		delete(keys, limit.KeyModel)
		keys[limit.KeyQuota] = model
	}
	return keys
}

// withCost gives a request the cost that its call shows, in place of any other.
func (d Dialect) withCost(limiter *limit.Limiter, r limit.Request, t target, body []byte) limit.Request {
	spec := limiter.Spec()
	r.Cost = nil
	var amounts price.Amounts
	onlyCounts, isFree := t.endsInAny(d.countingRoutes), d.isFree(r.Keys)
	if d.Estimate != nil && !onlyCounts && !isFree {
		r.Cost = d.Estimate(body)
		maps.DeleteFunc(r.Cost, func(unit string, _ int64) bool { return !d.counts(spec, unit) })
		if len(d.Usage.CacheRead) > 0 {
			leaveOutCached(limiter, r, body)
		}
	}
	if !onlyCounts {
		amounts = usage.InRequest(spec.Units, body)
		maps.DeleteFunc(amounts, func(unit string, _ price.Quantity) bool { return isFree && price.IsTokens(unit) })
		r = r.WithCounts(amounts)
	}
	if !spec.CountsMoney() {
		return r
	}
	quote := usage.QuoteOf(body)
	onlyAsksOfModel := len(body) == 0 && r.Model() != "" // as a poll does whose path names the model
	quote.Free, quote.Stated = isFree || onlyCounts || onlyAsksOfModel || t.endsInAny(d.freeRoutes), amounts
	quote.Tier = cmp.Or(r.Keys[limit.KeyTier], quote.Tier)
	return spec.Quoted(r, quote)
}

// counts reports whether a limit or the API's headers keep track of a unit.
func (d Dialect) counts(spec *limit.Spec, unit string) bool {
	return spec.Counts(unit) || slices.ContainsFunc(d.Quotas, func(q QuotaHeaders) bool { return q.Unit == unit })
}
