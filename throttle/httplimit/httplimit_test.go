package httplimit_test

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/httplimit"
)

var perUser = []throttle.Limit{{Name: "user", Rate: throttle.PerMinute(2), Burst: 2, Per: throttle.PerTenant}}

func get(h http.Handler, header, value string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
	r.Header.Set(header, value)
	h.ServeHTTP(w, r)
	return w
}

func TestGatewayTurnsAwayOnlyTheUserOverTheLimit(t *testing.T) {
	var reached atomic.Int64
	backend := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Add(1) }))
	defer backend.Close()
	target, _ := url.Parse(backend.URL)
	store := testredis.FrozenMini(t)
	limiter, err := throttle.New(store.Client, throttle.Policy{Name: "gateway", Limits: perUser})
	rig.Must(t, err)
	gateway := httplimit.New(limiter, httplimit.ByHeader("Authorization"))(httputil.NewSingleHostReverseProxy(target))

	for _, want := range []struct {
		user              string
		status            int
		quota, retryAfter string
	}{
		{"secret-a", 200, `"user";r=1;t=30`, ""}, {"secret-a", 200, `"user";r=0;t=60`, ""},
		{"secret-a", 429, `"user";r=0;t=30`, "30"}, {"secret-b", 200, `"user";r=1;t=30`, ""},
	} {
		w := get(gateway, "Authorization", want.user)
		if w.Code != want.status || w.Header().Get("RateLimit") != want.quota || w.Header().Get("Retry-After") != want.retryAfter {
			t.Errorf("got %d %v, want %+v", w.Code, w.Header(), want)
		}
	}
	store.Advance(30 * time.Second)
	if w := get(gateway, "Authorization", "secret-a"); w.Code != 200 || reached.Load() != 4 {
		t.Errorf("after the wait: %d, and the backend saw %d", w.Code, reached.Load())
	}
	if keys := strings.Join(store.Client.Keys(t.Context(), "*").Val(), " "); strings.Contains(keys, "secret") {
		t.Errorf("a credential is in Redis: %s", keys)
	}
}

func TestOutageFollowsThePolicy(t *testing.T) {
	for mode, want := range map[throttle.OutageMode]int{throttle.OutageHold: 503, throttle.OutageAllow: 404, throttle.OutageLocal: 429} {
		server := miniredis.RunT(t)
		server.SetError("ERR down")
		limiter, err := throttle.New(testredis.Connect(t, server.Addr()), throttle.Policy{Name: "site", Limits: perUser, Outage: mode, FleetSize: 2})
		rig.Must(t, err)
		site := httplimit.New(limiter, httplimit.ByRoute())(http.NotFoundHandler())
		get(site, "A", "b")
		if w := get(site, "A", "b"); w.Code != want {
			t.Errorf("%s: got %d, want %d", mode, w.Code, want)
		}
	}
}

func TestByAddressBelievesOnlyOnesOwnProxies(t *testing.T) {
	for _, c := range []struct {
		proxies                 int
		remote, forwarded, want string
	}{
		{0, "192.0.2.1:5000", "198.51.100.7", "192.0.2.1"},
		{1, "192.0.2.1:5000", "203.0.113.9, 198.51.100.7", "198.51.100.7"},
		{0, "[2001:db8:1:2:3::4]:5000", "", "2001:db8:1:2::/64"},
		{0, "[::ffff:192.0.2.1]:5000", "", "192.0.2.1"},
	} {
		r := &http.Request{RemoteAddr: c.remote, Header: http.Header{"X-Forwarded-For": {c.forwarded}}}
		if got := httplimit.ByAddress(c.proxies)(r); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
