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
	"github.com/sluice/sluice/internal/usage"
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
	inBody := strings.Clone(prompt.Field(body, "model").String())
	if d.ModelInPath {
		inBody = strings.TrimPrefix(inBody, "models/") // a body may name the model by its path
	}
	return cmp.Or(inBody, inPath)
}

// Describe works out what a call with this path and JSON body asks of a limiter:
// its estimated cost, the value of each key that the policy uses, such as "model",
// from the top of the body, and under keys that begin with "@", what a bad reply
// may be charged to and how the call is priced. It suits a worker.Describer.
func (d Dialect) Describe(limiter *throttle.Limiter, path string, body []byte) throttle.Request {
	spec := line.Of(limiter).Spec()
	return throttle.Request(d.withCost(spec, limit.Request{Keys: d.keysOf(spec, path, body)}, path, body))
}

func (d Dialect) keysOf(spec *limit.Spec, path string, body []byte) map[string]string {
	keys := map[string]string{limit.KeyRoute: routeOf(path)}
	modelKey := limit.KeyModel
	for _, key := range spec.KeyNames() {
		if key == "model" {
			modelKey = key
		} else if key != limit.PerTenant {
			keys[key] = gjson.GetBytes(body, gjson.Escape(key)).String()
		}
	}
	model := d.modelOf(path, body)
	keys[modelKey] = model
	if d.PerModel && spec.Scope == "" {
		delete(keys, limit.KeyModel)
		keys[limit.KeyQuota] = model
	}
	return keys
}

// withCost gives a request the cost that its call shows, in place of any other.
func (d Dialect) withCost(spec *limit.Spec, r limit.Request, path string, body []byte) limit.Request {
	r.Cost = nil
	var amounts price.Amounts
	onlyCounts := endsInAny(path, d.countingRoutes)
	if !onlyCounts {
		if d.Estimate != nil {
			r.Cost = d.Estimate(body)
			maps.DeleteFunc(r.Cost, func(unit string, _ int64) bool { return !d.counts(spec, unit) })
		}
		amounts = usage.InRequest(spec.Units, body)
		r = r.WithCounts(amounts)
	}
	if !spec.CountsMoney() {
		return r
	}
	quote := usage.QuoteOf(body)
	onlyAsksOfModel := len(body) == 0 && r.Model() != "" // as a poll does whose path names the model
	quote.Free, quote.Stated = onlyCounts || onlyAsksOfModel || endsInAny(path, d.freeRoutes), amounts
	quote.Tier = cmp.Or(r.Keys[limit.KeyTier], quote.Tier)
	return spec.Quoted(r, quote)
}

func endsInAny(path string, endings []string) bool {
	path, _, _ = strings.Cut(path, "?")
	return slices.ContainsFunc(endings, func(ending string) bool { return strings.HasSuffix(path, ending) })
}

// counts reports whether a limit or the API's headers keep track of a unit.
func (d Dialect) counts(spec *limit.Spec, unit string) bool {
	return spec.Counts(unit) || slices.ContainsFunc(d.Quotas, func(q QuotaHeaders) bool { return q.Unit == unit })
}
