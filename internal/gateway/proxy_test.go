package gateway_test

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

func TestCredentialsCrossInNeitherDirection(t *testing.T) {
	s := start(t, "", "", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Echo", r.Header.Get("Authorization"))
		dump, _ := httputil.DumpRequest(r, true)
		for _, b := range dump {
			_, _ = w.Write([]byte{b})
			_ = http.NewResponseController(w).Flush()
		}
	})
	for _, header := range []string{"X-Api-Key", "Api-Key", "X-Goog-Api-Key"} {
		got := s.send("POST", "/proxy/api/v1/a%2Fb?x=1;2&key="+token, `{"n": 12345678901234567890}`,
			"Authorization", "", header, token, "X-Copy", "is "+token, "Sluice-Tenant", "t", "X-Forwarded-Host", "evil", "Openai-Beta", "kept")
		for _, part := range []string{"POST /base/v1/a%2Fb?sig=[redacted]###&x=1;2 HTTP", `{"n": 12345678901234567890}`, "Openai-Beta: kept"} {
			s.expect(got, 200, part)
		}
		if text := got.body + got.header.Get("X-Echo"); regexp.MustCompile(token + "|" + apiKey + "|evil|Sluice-").MatchString(text) {
			t.Errorf("too much has crossed:\n%s", text)
		}
	}
	if got := s.seen()[0].Header.Get("Authorization"); got != "Bearer "+apiKey {
		t.Errorf("the API got %q", got)
	}
}

func TestNobodyGetsInWhoShouldNot(t *testing.T) {
	s := start(t, "", "", ok)
	for _, path := range []string{"/proxy/api/x", "/tasks/api", "/", "/metrics", "/proxy/../x"} {
		s.expect(s.send("POST", path, "", "Authorization", "Bearer token-of-web-2"), 401, "invalid_api_key")
	}
	for _, path := range []string{"/", "/metrics", "/page.json", "/healthz", "/proxy/none/x"} {
		s.expect(s.send("GET", path, ""), 404, "")
	}
	for _, path := range []string{"/proxy/other/x", "/tasks/other", "/proxy/none/x"} {
		s.expect(s.send("POST", path, "", "Authorization", "Bearer token-of-fixed"), 403, "only these APIs: api")
	}
	for _, path := range []string{"../x", "a/%2e%2e/%2e%2e/x", "%252e%252e/x", "a%5c..%5c..", "/evil.invalid/x", "..;/x", token} {
		s.expect(s.send("GET", "/proxy/api/"+path, ""), 400, "")
	}
	s.expect(s.send("TRACE", "/proxy/api/x", ""), 405, "")
	s.expect(s.send("GET", "/proxy/api/x", "", "Sluice-Priority", "high"), 400, "Sluice-Priority")
	s.expect(s.send("GET", "/proxy/api/x", "", "Sluice-Max-Wait", "-1"), 400, "Sluice-Max-Wait")
	if calls := s.seen(); len(calls) > 0 {
		t.Errorf("the API got %s", calls[0].URL)
	}
}

func TestClientsTenantAndPriorityHold(t *testing.T) {
	s := start(t, "limits: [{name: one, concurrency: 1}]", "", ok)
	rig.Must(t, s.line.Pause(t.Context(), ""))
	s.queue("/proxy/api/asks-for-much", nil, "Sluice-Priority", "100")
	s.awaitWaiting(1)
	s.queue("/proxy/api/may-have-5", nil, "Authorization", "Bearer token-of-fixed", "Sluice-Priority", "100", "Sluice-Tenant", "another")
	s.queue("/proxy/api/low", nil, "Sluice-Priority", "-1", "Sluice-Tenant", "named")
	s.awaitWaiting(3)
	if survey, _ := s.line.Survey(t.Context()); fmt.Sprint(survey.Busiest) != "[{web 1} {named 1} {acme 1}]" {
		t.Errorf("the tenants are %v", survey.Busiest)
	}
	rig.Must(t, s.line.Resume(t.Context()))
	testredis.Eventually(t, patience, "all have gone", func() bool { return len(s.seen()) == 3 })
	if calls := s.seen(); calls[0].URL.Path != "/base/may-have-5" || calls[2].URL.Path != "/base/low" {
		t.Errorf("first went %s and last %s", calls[0].URL.Path, calls[2].URL.Path)
	}
}

func TestOnlyARefusedCallIsSentAgain(t *testing.T) {
	var refused sync.Map
	s := start(t, "", "", func(w http.ResponseWriter, r *http.Request) {
		size, _ := io.Copy(io.Discard, r.Body)
		_, again := refused.LoadOrStore(r.URL.Path, true)
		switch {
		case strings.HasSuffix(r.URL.Path, "500"):
			w.WriteHeader(http.StatusInternalServerError)
		case strings.HasSuffix(r.URL.Path, "cut"):
			panic(http.ErrAbortHandler)
		case !again:
			w.Header().Set("Retry-After", "0.2")
			w.WriteHeader(http.StatusTooManyRequests)
		}
		_, _ = fmt.Fprint(w, size, " bytes")
	})
	s.expect(s.send("POST", "/proxy/api/json", `{"a":1}`), 200, "7 bytes")
	s.expect(s.send("POST", "/proxy/api/upload", strings.Repeat("x", 3<<20), "Content-Type", "audio/mpeg"), 200, "3145728 bytes")
	s.expect(s.send("POST", "/proxy/api/500", `{}`), 500, "2 bytes")
	s.expect(s.send("POST", "/proxy/api/cut", `{}`, "Idempotency-Key", "k"), 502, "may have been carried out")
	if n := len(s.seen()); n != 6 {
		t.Errorf("the API had %d calls, want 6", n)
	}
}

func TestStreamsAndUploadsAreNotHeldBackAndOutliveAShutdown(t *testing.T) {
	s := start(t, "", "", func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		w.Header().Set("Content-Type", "text/event-stream")
		for lines := bufio.NewScanner(r.Body); lines.Scan(); _ = control.Flush() {
			_, _ = fmt.Fprintf(w, "data: %s\n", lines.Text())
		}
	})
	body, feed := io.Pipe()
	go func() { _, _ = io.WriteString(feed, "one\n") }()
	resp, err := s.open(t.Context(), "POST", "/proxy/api/x", body, "Content-Type", "application/octet-stream")
	rig.Must(t, err)
	defer func() { _ = resp.Body.Close() }()
	events := bufio.NewReader(resp.Body)
	first, _ := events.ReadString('\n')
	s.stop()
	testredis.Eventually(t, patience, "it takes no more", func() bool { return s.send("GET", "/", "").status == 0 })
	_, _ = io.WriteString(feed, "two\n")
	_ = feed.Close()
	if rest, err := io.ReadAll(events); first+string(rest) != "data: one\ndata: two\n" || err != nil {
		t.Errorf("got %q, %q, %v", first, rest, err)
	}
}

func TestTooLongAWaitIsRefusedAtOnceAndCostsNothing(t *testing.T) {
	s := start(t, "limits: [{name: requests, rate: 1/100s}]", "", ok)
	s.expect(s.send("GET", "/proxy/api/x", "", "Sluice-Max-Wait", "0"), 200, "")
	waits := func(want int, header ...string) {
		t.Helper()
		got := s.expect(s.send("GET", "/proxy/api/x", "", header...), 429, `"type":"rate_limit_error"`)
		if n, _ := strconv.Atoi(got.header.Get("Retry-After")); n > want || n < want-30 {
			t.Errorf("%v: told to wait %d s, want %d", header, n, want)
		}
	}
	waits(100)
	for range 5 {
		s.send("POST", "/tasks/api", `{"url":"/x","tenant":"busy"}`)
	}
	s.awaitWaiting(5)
	time.Sleep(500 * time.Millisecond) // the worker says that it has room for them
	waits(600, "Sluice-Tenant", "busy", "Sluice-Max-Wait", "8min")
	waits(200, "Sluice-Tenant", "quiet")
	waits(600, "Sluice-Tenant", "quiet", "Sluice-Priority", "-1")
	waits(100, "Authorization", "Bearer token-of-fixed", "Sluice-Priority", "1")
	s.awaitWaiting(5)
}

func TestSpentBudgetIsAnErrorThatSDKsDoNotRetry(t *testing.T) {
	s := start(t, "dialect: openai, prices: {m: {input: 1, output: 1000}}, limits: [{name: budget, spend: 0.15/month}]", "", ok)
	const body = `{"model":"m","max_tokens":100}`
	// A body is read whatever its type is said to be, and as the API would read it.
	s.expect(s.send("POST", "/proxy/api/x", `{"model":"m","model":"dear"}`+strings.Repeat(" ", 1<<20), "Content-Type", "text/plain"), 400, `no price for the model \"dear\"`)
	s.expect(s.send("POST", "/proxy/api/x", body), 200, "")
	testredis.Eventually(t, patience, "the call is settled", func() bool {
		status, _ := s.line.Status(t.Context(), limit.Request{})
		return status.Levels[0].Reserved == 0
	})
	if got := s.expect(s.send("POST", "/proxy/api/x", body), 429, "insufficient_quota"); got.header.Get("X-Should-Retry") != "false" {
		t.Errorf("got %v", got.header)
	}
}

func TestCallerThatHangsUpLosesItsPlaceAndItsSlot(t *testing.T) {
	s := start(t, "limits: [{name: one, concurrency: 1}]", "", func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/base/slow" {
			<-r.Context().Done()
		}
	})
	inFlight := s.queue("/proxy/api/slow", nil)
	testredis.Eventually(t, patience, "the first is in flight", func() bool { return len(s.seen()) == 1 })
	plain := s.queue("/proxy/api/never", strings.NewReader("{}"))
	upload := s.queue("/proxy/api/never", strings.NewReader(strings.Repeat("x", 2<<20)), "Content-Type", "image/png")
	s.awaitWaiting(2)
	plain()
	upload()
	s.awaitWaiting(0)
	inFlight()
	s.expect(s.send("GET", "/proxy/api/next", "", "Sluice-Max-Wait", "2s"), 200, "")
	if len(s.seen()) != 2 {
		t.Errorf("the API had %d calls", len(s.seen()))
	}
}

func TestBounds(t *testing.T) {
	s := start(t, "", "max_body_bytes: 100, max_upload_bytes: 1000, max_waiting: 8, max_waiting_bytes: 150", ok)
	s.expect(s.send("POST", "/proxy/api/x", strings.Repeat(" ", 101)), 413, "max_body_bytes, 100")
	s.expect(s.send("POST", "/tasks/api", strings.Repeat(" ", 101)), 413, "max_body_bytes, 100")
	s.expect(s.send("POST", "/proxy/api/x", strings.Repeat(" ", 1001), "Content-Type", "image/png"), 413, "max_upload_bytes, 1000")
	rig.Must(t, s.line.Pause(t.Context(), ""))
	unannounced, err := s.open(t.Context(), "POST", "/proxy/api/x", io.LimitReader(rand.Reader, 5000), "Content-Type", "image/png")
	rig.Must(t, err)
	if unannounced.Body.Close() != nil || unannounced.StatusCode != 413 {
		t.Errorf("an upload of unknown length got %d", unannounced.StatusCode)
	}
	s.awaitWaiting(0)
	hangUp := s.queue("/proxy/api/x", strings.NewReader(strings.Repeat(" ", 100)))
	s.awaitWaiting(1)
	s.expect(s.send("POST", "/proxy/api/x", strings.Repeat(" ", 51)), 503, "fill its 150 bytes")
	s.queue("/proxy/api/x", nil)
	s.queue("/proxy/api/x", nil)
	s.queue("/proxy/api/x", nil)
	s.awaitWaiting(4)
	s.expect(s.send("GET", "/proxy/api/x", ""), 503, "max_waiting")
	// Another tenant and another client still have room.
	s.queue("/proxy/api/x", nil, "Sluice-Tenant", "another")
	s.queue("/proxy/api/x", strings.NewReader(strings.Repeat(" ", 100)), "Authorization", "Bearer token-of-fixed")
	s.awaitWaiting(6)
	hangUp()
	rig.Must(t, s.line.Resume(t.Context()))
	testredis.Eventually(t, patience, "the room is free again", func() bool { return s.send("POST", "/proxy/api/x", strings.Repeat(" ", 100)).status == 200 })
}

func TestWaitingCallersFollowAReloadAndGoRoundADeadMember(t *testing.T) {
	const pool = "pool: [{name: old, limits: [{name: requests, rate: 1/min}]}]"
	s := start(t, pool, "", ok)
	s.expect(s.send("GET", "/proxy/api/x", ""), 200, "")
	answers := make(chan answer)
	for range 6 {
		go func() { answers <- s.send("POST", "/proxy/api/x", "{}", "Sluice-Max-Wait", "1h") }()
	}
	s.awaitWaiting(6)
	s.reload(pool, `pool: [{name: dead, base_url: "http://127.0.0.1:`+testredis.FreePort(t)+`"}, {name: new}]`)
	for range 6 {
		if got := <-answers; got.status != 200 || got.header.Get("Sluice-Member") != "new" {
			t.Errorf("got %+v", got)
		}
	}
}
