package upstream

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/route"
)

// WithRoutes returns the dialect with names for the API's routes. Each has one or more patterns of
// [http.ServeMux], under BasePath. A wildcard may have a suffix, as in "/models/{model}:predict".
//
// A call's route is its key "route", for [throttle.Limit.Route], and each wildcard is a key too.
// Calls on the free routes cost no money and no tokens.
func (d Dialect) WithRoutes(routes map[string][]string, free ...string) (Dialect, error) {
	for _, name := range free {
		if len(routes[name]) == 0 {
			return d, fmt.Errorf("no route is called %.70q, so it cannot be free", name)
		}
	}
	table, err := route.New(routes)
	d.routes, d.free = table, slices.Clone(free)
	return d, err
}

// target is what a call is sent to. Its path is decoded, and has no query.
type target struct{ method, path string }

// parseTarget reads a path that may follow a method, as in "PUT /v1/files?page=2".
func parseTarget(text string, hasBody bool) target {
	t := target{method: http.MethodGet}
	if method, path, found := strings.Cut(text, " "); found && !strings.Contains(method, "/") {
		t.method, text = method, path
	} else if hasBody {
		t.method = http.MethodPost
	}
	t.path, _, _ = strings.Cut(text, "?")
	if decoded, err := url.PathUnescape(t.path); err == nil {
		t.path = decoded
	}
	return t
}

func targetOf(req *http.Request) target {
	if req.Method == "" {
		return target{http.MethodGet, req.URL.Path}
	}
	return target{req.Method, req.URL.Path}
}

func (t target) endsInAny(endings []string) bool {
	return slices.ContainsFunc(endings, func(ending string) bool { return strings.HasSuffix(t.path, ending) })
}

// match returns the name of a call's route, or "", and the values of its wildcards.
func (d Dialect) match(t target) (name string, wildcards map[string]string) {
	path := t.path
	if under, found := strings.CutPrefix(path+"/", strings.TrimSuffix(d.BasePath, "/")+"/"); found {
		path = under
	}
	return d.routes.Match(t.method, path)
}

// isFree reports whether a request's keys name a route that costs no money and no tokens.
func (d Dialect) isFree(keys map[string]string) bool { return slices.Contains(d.free, keys[route.Key]) }

var (
	routePrefix = regexp.MustCompile(`^(?:(?:/[^/]+){0,2}/v\d[a-z0-9.]*(?:/openai)?|/api|/rest)?/[^/]*`)
	identifier  = regexp.MustCompile(`/[^/]*\d[^/]*$`)
)

// guessRoute returns the start of a path, up to the first segment that is no version or prefix.
func guessRoute(path string) string {
	return identifier.ReplaceAllString(routePrefix.FindString("/"+strings.TrimPrefix(path, "/")), "/*")
}
