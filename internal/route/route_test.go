package route_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/route"
)

func TestMostSpecificRouteMatches(t *testing.T) {
	table, err := route.New(map[string][]string{
		"search":  {"/search", "POST /v2/{kind}/search"},
		"records": {"/v0/{base}/"},
		"meta":    {"/v0/meta/"},
		"predict": {"/models/{model}:predict"},
		"model":   {"/models/{model}"},
		"special": {"/models/veo:predict"},
		"files":   {"GET /files/{name...}"},
		"home":    {"/{$}"},
	})
	if err != nil {
		t.Fatal(err)
	}
	for call, want := range map[string]string{
		"GET /search":                  "search map[]",
		"GET //search/":                "search map[]",
		"GET /x/./../search":           "search map[]",
		"GET /search/more":             " map[]",
		"POST /v2/deals/search":        "search map[kind:deals]",
		"GET /v2/deals/search":         " map[]",
		"GET /v0/app 1/Table/rec":      "records map[base:app 1]",
		"GET /v0/app1":                 "records map[base:app1]",
		"GET /v0/meta/bases":           "meta map[]",
		"POST /models/imagen:predict":  "predict map[model:imagen]",
		"POST /models/:predict":        "model map[model::predict]",
		"POST /models/veo:predict":     "special map[]",
		"GET /models/imagen":           "model map[model:imagen]",
		"HEAD /files/2026/report.docx": "files map[name:2026/report.docx]",
		"GET /":                        "home map[]",
	} {
		method, path, _ := strings.Cut(call, " ")
		name, values := table.Match(method, path)
		if got := fmt.Sprint(name, " ", values); got != want {
			t.Errorf("%s: got %q, want %q", call, got, want)
		}
	}
}

func TestFaultsAreNamed(t *testing.T) {
	for pattern, want := range map[string]string{
		"search":                    "begins with /",
		"https://example.com/a":     "begins with /",
		"post /a":                   "is not a method",
		"/a?q=1":                    "cannot have a query",
		"/a//b":                     "can never match",
		"/a/{base":                  "is not a wildcard",
		"/a/x{base}":                "is not a wildcard",
		"/a/{x}/{x}":                "twice",
		"/a/{x...}/b":               "must come last",
		"/a/{route}":                "a key of its own",
		"/a/%zz":                    "invalid URL escape",
		"/users/{other}":            "neither is more specific",
		"/{kind}/me":                "neither is more specific",
		strings.Repeat("/many", 33): "more than 32 segments",
	} {
		_, err := route.New(map[string][]string{"first": {"/users/{id}"}, "second": {pattern}})
		if err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "the route second: ") {
			t.Errorf("%s: got %v, want %q", pattern, err, want)
		}
	}
}
