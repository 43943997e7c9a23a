package gateway_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

func TestAddressesInHeadersLeadThroughTheGateway(t *testing.T) {
	s := start(t, "", "", func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		w.Header().Set(query.Get("name"), strings.ReplaceAll(query.Get("value"), "API", "http://"+r.Host))
		if query.Has("redirect") {
			w.WriteHeader(http.StatusFound)
		}
	})
	for _, c := range []struct{ name, value, more, want string }{
		{"Link", `<API/base/items?z=1&a=%2F&sig=a-signature-9>; rel="next", <https://docs.invalid/x>; rel="help"`, "", `<GATE/items?z=1&a=%2F>; rel="next", <https://docs.invalid/x>; rel="help"`},
		{"Link", `</base/items?page=2>; rel="next"`, "", `<GATE/items?page=2>; rel="next"`},
		{"Operation-Location", "API/base/operations/7", "", "GATE/operations/7"},
		{"X-Goog-Upload-Url", "API/base/upload?id=1&key=" + apiKey, "", "GATE/upload?id=1"},
		{"Location", "API/base/items/7", "", "GATE/items/7"},
		{"Location", "/base/y?sig=a-signature-9&n=1", "&redirect", "/proxy/api/y?n=1"},
		{"Location", "https://storage.invalid/a%2Fb?expires=60", "&redirect", "https://storage.invalid/a%2Fb?expires=60"},
		{"Location", "/basement", "&redirect", "API/basement"},
		{"X-Server-Location", "Frankfurt", "", "Frankfurt"},
	} {
		got := s.send("GET", "/proxy/api/x?name="+c.name+"&value="+url.QueryEscape(c.value)+c.more, "")
		want := strings.NewReplacer("GATE", s.url+"/proxy/api", "API", "http://"+s.seen()[0].Host).Replace(c.want)
		if got.header.Get(c.name) != want {
			t.Errorf("%s: %s\n got %d %s\nwant %s", c.name, c.value, got.status, got.header.Get(c.name), want)
		}
	}
}

func TestResultsOfABatchAreFetchedThroughTheGatewayFromTheirMember(t *testing.T) {
	s := start(t, "dialect: anthropic, pool: [{name: one}, {name: two}]", "", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `{"data":[{"results_url":null},{"results_url":"http:\/\/%s/base/v1/messages/batches/b/results"}]}`, r.Host)
	})
	list := s.send("GET", "/proxy/api/v1/messages/batches", "")
	path, inside := strings.CutPrefix(gjson.Get(list.body, "data.1.results_url").Str, s.url)
	if !inside {
		t.Fatalf("got %s", list.body)
	}
	for range 3 {
		if got := s.send("GET", path, ""); got.header.Get("Sluice-Member") != list.header.Get("Sluice-Member") {
			t.Errorf("%s went to %s", path, got.header.Get("Sluice-Member"))
		}
	}
	if got := s.seen()[1].URL.String(); got != "/base/v1/messages/batches/b/results?sig=a-signature-9" {
		t.Errorf("the API got %s", got)
	}
}
