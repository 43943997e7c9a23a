package gateway_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/testredis"
)

// issuer is a token service, and an API that takes only each tenant's newest token.
type issuer struct {
	mu sync.Mutex
	// asked has the query of each fetch, and tokens each tenant's newest.
	asked  []string
	tokens map[string]string
	// status is the service's answer for a tenant, if that is not 200.
	status map[string]int
}

func newIssuer(t *testing.T) (*issuer, string) {
	i := &issuer{tokens: map[string]string{}, status: map[string]int{"stranger": 404}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		i.mu.Lock()
		defer i.mu.Unlock()
		tenant := r.FormValue("tenant")
		i.asked = append(i.asked, r.URL.RawQuery)
		w.Header().Set("Content-Type", "application/json")
		if status := i.status[tenant]; status != 0 {
			w.WriteHeader(status)
			_, _ = io.WriteString(w, `{"error":"invalid_client"}`)
			return
		}
		i.tokens[tenant] = fmt.Sprintf("fetched-token-%d", len(i.asked))
		_, _ = fmt.Fprintf(w, `{"access_token":%q,"headers":{"X-Session":%[1]q},"expires_in":3600}`, i.tokens[tenant])
	}))
	t.Cleanup(server.Close)
	return i, server.URL
}

func (i *issuer) api(w http.ResponseWriter, r *http.Request) {
	i.mu.Lock()
	defer i.mu.Unlock()
	token := r.Header.Get("X-Session")
	if token == "" {
		token = strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	}
	for tenant, newest := range i.tokens {
		if token == newest && tenant != "revoked" {
			_, _ = fmt.Fprintf(w, "%s has %s", tenant, token)
			return
		}
	}
	w.WriteHeader(http.StatusUnauthorized)
	_, _ = fmt.Fprintf(w, `{"errorCode":"INVALID_SESSION_ID","got":%q}`, token)
}

func (i *issuer) change(f func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	f()
}

func startWithLookup(t *testing.T) (*site, *issuer) {
	i, url := newIssuer(t)
	s := start(t, fmt.Sprintf("credentials: {lookup: {url: %q}}, limits: [{name: slots, concurrency: 2}]", url), "", i.api)
	s.expect(s.send("GET", "/proxy/api/x", "", "Sluice-Tenant", "acme"), 403, "a fixed tenant, or trusted")
	s.expect(s.send("POST", "/tasks/api", `{"url":"/x","tenant":"acme"}`), 403, "a fixed tenant, or trusted")
	s.reload("token: "+token, "trusted: true, token: "+token)
	return s, i
}

func (s *site) taskOf(tenant string) string {
	return s.submit(fmt.Sprintf(`{"url":"/x","tenant":%q}`, tenant))
}

func (s *site) awaitStop(reason string) {
	s.Helper()
	testredis.Eventually(s, patience, "a stop for "+reason, func() bool {
		status, _ := s.line.Status(s.Context(), limit.Request{})
		return slices.ContainsFunc(status.Stops, func(stop limit.Stop) bool { return strings.Contains(stop.Reason, reason) })
	})
}

func (s *site) expectNoTokenInRedis() {
	s.Helper()
	for _, key := range s.redis.Keys(s.Context(), "*").Val() {
		ctx := s.Context()
		stored := fmt.Sprint(key, s.redis.Get(ctx, key).Val(), s.redis.HGetAll(ctx, key).Val(), s.redis.ZRange(ctx, key, 0, -1).Val())
		if strings.Contains(stored, "fetched-token") {
			s.Errorf("Redis has a token: %.300s", stored)
		}
	}
}

func TestEachTenantCallsWithItsOwnFetchedToken(t *testing.T) {
	s, i := startWithLookup(t)
	s.expect(s.send("GET", "/proxy/api/x", "", "Sluice-Tenant", "a&b=c"), 200, "a&b=c has [redacted]")
	s.expect(s.send("GET", "/proxy/api/x", "", "Authorization", "Bearer token-of-fixed", "Sluice-Tenant", "a&b=c"), 200, "acme has [redacted]")
	s.expect(s.send("GET", s.taskOf("acme")+"?wait=30", ""), 200, `"body":"acme has [redacted]"`)

	i.change(func() { clear(i.tokens) })
	s.expect(s.send("POST", "/proxy/api/x", "{}", "Sluice-Tenant", "a&b=c"), 200, "a&b=c has")
	s.expect(s.send("GET", s.taskOf("acme")+"?wait=30", ""), 200, `"state":"done"`)
	s.expect(s.send("GET", s.taskOf("stranger")+"?wait=30", ""), 200, `unknown tenant \"stranger\"`)
	s.expect(s.send("GET", "/proxy/api/x", "", "Sluice-Tenant", "stranger"), 400, "unknown tenant")

	want := "api=api&tenant=a%26b%3Dc api=api&tenant=acme api=api&tenant=a%26b%3Dc&refresh=1 api=api&tenant=acme&refresh=1 api=api&tenant=stranger"
	i.change(func() {
		if got := strings.Join(i.asked[:5], " "); got != want {
			t.Errorf("the service was asked %s", got)
		}
	})
	if status, _ := s.line.Status(t.Context(), limit.Request{}); len(s.seen()) != 7 || len(status.Stops) > 0 {
		t.Errorf("the API had %d calls, want 7; stopped: %v", len(s.seen()), status.Stops)
	}
	s.expectNoTokenInRedis()
}

func TestTenantWithNoWorkingTokenWaitsAlone(t *testing.T) {
	s, i := startWithLookup(t)
	i.change(func() { i.status["unlucky"] = 503 })
	var held []string
	for range 6 {
		held = append(held, s.taskOf("revoked"), s.taskOf("unlucky"))
	}
	s.awaitStop("HTTP 401: the API key was refused (INVALID_SESSION_ID)")
	s.awaitStop("the token service answered HTTP 503")
	for range 10 {
		s.expect(s.send("GET", s.taskOf("acme")+"?wait=30", ""), 200, `"state":"done"`)
	}
	s.expectNoTokenInRedis()

	i.change(func() { delete(i.status, "unlucky") })
	for n, path := range held {
		if n%2 == 1 {
			s.expect(s.send("GET", path+"?wait=60", ""), 200, `"state":"done"`)
		} else if got := s.send("GET", path, ""); strings.Contains(got.body, "failed") {
			t.Errorf("a task of the held tenant: %s", got.body)
		}
	}
}

func TestRevokedTenantsCallerIsToldAtOnce(t *testing.T) {
	s, i := startWithLookup(t)
	s.expect(s.send("GET", "/proxy/api/x", "", "Sluice-Tenant", "revoked"), 401, `"got":"[redacted]`)
	if len(s.seen()) != 2 {
		t.Errorf("the API had %d calls, want one with each of two tokens", len(s.seen()))
	}
	// A request that may not wait can be refused before the token service has answered. Its tenant is then held, so the next try has another.
	var got answer
	tries := 0
	testredis.Eventually(t, patience, "the token service answers in time", func() bool {
		tries++
		tenant := fmt.Sprint("unlucky-", tries)
		i.change(func() { i.status[tenant] = 503 })
		got = s.send("GET", "/proxy/api/x", "", "Sluice-Tenant", tenant, "Sluice-Max-Wait", "0")
		return !strings.Contains(got.body, "has not answered yet")
	})
	s.expect(got, 503, "the token service answered HTTP 503")
}

func TestOAuthTokenIsSharedAndRenewed(t *testing.T) {
	i, url := newIssuer(t)
	i.change(func() { i.status[""] = 401 })
	s := start(t, fmt.Sprintf("credentials: {oauth2: {token_url: %q, client_id: id, client_secret: hunter2}}", url), "", i.api)
	s.expect(s.send("GET", "/proxy/api/x", ""), 503, "the token service answered HTTP 401 (invalid_client)")
	waiting := s.taskOf("a")
	s.awaitStop("invalid_client")
	i.change(func() { delete(i.status, "") })
	s.expect(s.send("GET", waiting+"?wait=60", ""), 200, `"state":"done"`)

	i.change(func() { i.asked = nil; clear(i.tokens) })
	var callers sync.WaitGroup
	for n := range 20 {
		callers.Go(func() {
			s.expect(s.send("GET", "/proxy/api/x", "", "Sluice-Tenant", fmt.Sprint(n)), 200, " has [redacted]")
		})
	}
	callers.Wait()
	i.change(func() {
		if len(i.asked) != 1 {
			t.Errorf("%d fetches for one expiry", len(i.asked))
		}
	})
	s.expectNoTokenInRedis()
}
