package config

import (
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
}

// apply returns a dialect with the settings.
func (s requestSettings) apply(d upstream.Dialect) (upstream.Dialect, error) {
	return d.WithRoutes(s.Routes, s.Free...)
}

// dialectReader gathers what an API's keys say of its dialect, in whichever order they come.
type dialectReader struct {
	api     *httptask.API
	request requestSettings
	rules   []upstream.Rule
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
		"rules":  func(n node) { r.rules = readRules(n) },
		"routes": r.readRoutes,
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
	r.api.Dialect, err = r.request.apply(r.api.Dialect.WithRules(r.rules...))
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
