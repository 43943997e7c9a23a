package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/route"
	"github.com/sluice/sluice/throttle/upstream"
)

var dialects = map[string]func() upstream.Dialect{
	"generic": upstream.Generic, "openai": upstream.OpenAI, "azure-openai": upstream.AzureOpenAI,
	"anthropic": upstream.Anthropic, "gemini": upstream.Gemini, "groq": upstream.Groq, "github": upstream.GitHub,
}

// Dialect finds a dialect by its name in a config.
func Dialect(name string) (upstream.Dialect, error) {
	if dialect, ok := dialects[name]; ok {
		return dialect(), nil
	}
	return upstream.Dialect{}, fmt.Errorf("%.40q is not a dialect; there are: %s", name, strings.Join(slices.Sorted(maps.Keys(dialects)), ", "))
}

// requestSettings is what a config changes in how a dialect reads a request. Producers need it too, so it is shared as JSON.
type requestSettings struct {
	Routes map[string][]string `json:"routes,omitempty"`
	Free   []string            `json:"free,omitempty"`
	// The rest are empty for what the dialect has.
	Estimate    string          `json:"estimate,omitempty"`
	PerModel    *bool           `json:"per_model,omitempty"`
	ModelInPath *bool           `json:"model_in_path,omitempty"`
	Usage       *upstream.Usage `json:"usage,omitempty"`
}

// apply returns a dialect with the settings.
func (s requestSettings) apply(d upstream.Dialect) (upstream.Dialect, error) {
	if like := estimates[s.Estimate]; like != nil {
		d.Estimate = like().Estimate
	}
	d.PerModel, d.ModelInPath = *cmp.Or(s.PerModel, &d.PerModel), *cmp.Or(s.ModelInPath, &d.ModelInPath)
	d.Usage = *cmp.Or(s.Usage, &d.Usage)
	return d.WithRoutes(s.Routes, s.Free...)
}

// dialectReader gathers what an API's keys say of its dialect, in whichever order they come.
type dialectReader struct {
	api     *httptask.API
	request requestSettings
	// replies has what the config gives of Rules, WaitField, Quotas and QuotaName.
	replies upstream.Dialect
	// routeAt has each route's place, and uses the places that name a route.
	routeAt map[string]node
	uses    []node
}

func (r *dialectReader) fields() map[string]func(node) {
	return map[string]func(node){
		"dialect": func(n node) {
			var err error
			r.api.DialectName = n.text()
			r.api.Dialect, err = Dialect(r.api.DialectName)
			if err != nil {
				n.fail("%v", err)
			}
		},
		"rules":         func(n node) { r.replies.Rules = readRules(n) },
		"wait_field":    func(n node) { r.replies.WaitField = n.jsonPath() },
		"quota_headers": func(n node) { r.replies.Quotas = readQuotaHeaders(n) },
		"quota_name":    func(n node) { r.replies.QuotaName = headerNames(n) },
		"usage":         func(n node) { r.request.Usage = readUsage(n) },
		"estimate":      func(n node) { r.request.Estimate = readEstimate(n) },
		"per_model":     func(n node) { r.request.PerModel = new(n.boolean()) },
		"model_in_path": func(n node) { r.request.ModelInPath = new(n.boolean()) },
		"routes":        r.readRoutes,
		"free": func(n node) {
			n.oneOrMore(func(n node) { r.request.Free, r.uses = append(r.request.Free, n.text()), append(r.uses, n) })
		},
	}
}

func (r *dialectReader) readRoutes(n node) {
	r.request.Routes, r.routeAt = map[string][]string{}, map[string]node{}
	n.each(func(name string, n node) {
		if !limit.ValidName(name) {
			n.fail("a route's name %s", limit.NameRule)
		}
		r.request.Routes[name], r.routeAt[name] = n.texts(), n
	})
}

// finish gives the API its dialect, once all its keys have been read.
func (r *dialectReader) finish(n node) {
	for _, use := range r.uses {
		for _, name := range limit.KeysOf(use.names()) {
			if r.request.Routes[name] == nil {
				use.fail("no route is called %.70q; under routes there are: %s", name, orNone(slices.Sorted(maps.Keys(r.request.Routes))))
			}
		}
	}
	var err error
	r.api.Routes, err = route.New(r.request.Routes)
	if fault, ok := errors.AsType[*route.Error](err); ok {
		r.routeAt[fault.Route].fail("%s", fault.Reason)
	}
	d := r.api.Dialect.WithRules(r.replies.Rules...)
	d.WaitField = cmp.Or(r.replies.WaitField, d.WaitField)
	if r.replies.Quotas != nil {
		d.Quotas = r.replies.Quotas
	}
	if r.replies.QuotaName != nil {
		d.QuotaName = r.replies.QuotaName
	}
	r.api.Dialect, err = r.request.apply(d)
	if err != nil {
		n.fail("%v", err)
	}
}

func orNone(names []string) string {
	if len(names) == 0 {
		return "none"
	}
	return strings.Join(names, ", ")
}
