package httptask_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/tokenservice"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
	"github.com/sluice/sluice/worker/workertest"
)

const key = "sk-0123456789"

func serve(t *testing.T) *httptask.API {
	outside := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("a call reached %s%s", r.Host, r.URL) })
	elsewhere := httptest.NewServer(outside)
	t.Cleanup(elsewhere.Close)
	mux := http.NewServeMux()
	mux.Handle("/", outside)
	mux.HandleFunc("/base/status/{code}", func(w http.ResponseWriter, r *http.Request) {
		code, _ := strconv.Atoi(r.PathValue("code"))
		w.WriteHeader(code)
	})
	mux.HandleFunc("/base/echo", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("X-Request-Id", r.Header.Get("Authorization"))
		_, _ = fmt.Fprint(w, r.Method, " ", r.URL.RawQuery, " ", r.Header.Get("Authorization"), " ", r.Header.Get("X-Own"), " ", string(body))
	})
	mux.HandleFunc("/base/idempotency", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Header.Get("Idempotency-Key"))
	})
	mux.HandleFunc("/base/large", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 1001)) })
	mux.HandleFunc("/base/image", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "\x89PNG") })
	mux.HandleFunc("/base/hang", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	for name, target := range map[string]string{"inside": "/base/status/200", "sibling": "/base-other/x", "up": "/base/%2e%2e/x", "away": elsewhere.URL + "/base/x"} {
		mux.HandleFunc("/base/redirect/"+name, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", target)
			w.WriteHeader(http.StatusTemporaryRedirect)
		})
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)

	api := config.NewAPI("api")
	base, _ := tokenservice.ParseURL(server.URL + "/base?v=1")
	api.Dialect.BasePath = base.Path
	api.Endpoints.Set("", httptask.Endpoint{BaseURL: base, Headers: http.Header{"Authorization": {"Bearer " + key}}})
	api.MaxReplyBytes, api.IdempotencyHeader = 1000, "Idempotency-Key"
	return api
}

// run returns what became of a task, in a word, and its result.
func run(t *testing.T, api *httptask.API, payload string) (string, httptask.Result) {
	limiter, err := throttle.NewLocal(api.Policy)
	rig.Must(t, err)
	var result httptask.Result
	outcome := workertest.Run(httptask.Capture(t.Context(), &result), limiter, httptask.NewHandler(api, limiter, 1),
		worker.Task{Payload: []byte(payload), Headers: map[string]string{httptask.BatchHeader: "b"}})
	switch {
	case outcome.Deferred:
		return "deferred", result
	case outcome.Err == nil:
		return "done", result
	case !outcome.Ran || errors.Is(outcome.Err, asynq.SkipRetry):
		return "failed: " + outcome.Err.Error(), result
	}
	return "retried: " + outcome.Err.Error(), result
}

func TestResultKeepsTheNamedHeadersWithoutTheKey(t *testing.T) {
	api := serve(t)
	api.KeepHeaders = []string{"x-request-id", "Link"}
	if _, result := run(t, api, `{"url":"/echo"}`); fmt.Sprint(result.Response.Headers) != "map[x-request-id:Bearer [redacted]]" {
		t.Errorf("got %v", result.Response.Headers)
	}
}

func TestWhatBecomesOfATask(t *testing.T) {
	api := serve(t)
	for url, want := range map[string]string{
		"/status/201": "done", "status/200": "done", "/status/429": "deferred", "/status/401": "deferred",
		"/status/408": "retried: HTTP 408", "/status/500": "retried: HTTP 500", "/status/400": "failed: HTTP 400",
		"/large":           "failed: the reply is larger than max_reply_bytes",
		"/redirect/inside": "done", "/redirect/sibling": "failed: HTTP 307", "/redirect/up": "failed: HTTP 307", "/redirect/away": "failed: HTTP 307",
		"": "url is missing", "http://api.invalid/x": "no scheme or host", "//api.invalid/x": "no scheme or host",
		"/../x": "must stay under", "/a/%2e%2e/%2E%2E/x": "must stay under", "/%252e%252e/x": "must stay under", `/..\x`: "must stay under", "/..;/x": "must stay under",
	} {
		if got, _ := run(t, api, fmt.Sprintf(`{"url":%q}`, url)); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", url, got, want)
		}
	}
	for field, want := range map[string]string{
		`"headers":{"host":"api.invalid"}`: "cannot set host", `"headers":{"Authorization":"x"}`: "is a credential",
		`"headers":{"X":"a\r\nY: b"}`: "not a valid header", `"method":"CONNECT"`: "method",
		`"priority":"high"`: "priority must be a whole number", `"cost":{"tokens":-1}`: "not between 0",
	} {
		if got, _ := run(t, api, `{"url":"/echo",`+field+`}`); !strings.HasPrefix(got, "failed") || !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", field, got, want)
		}
	}
	api.Timeout = 50 * time.Millisecond
	if got, _ := run(t, api, `{"url":"/hang"}`); !strings.HasPrefix(got, "retried: no whole reply") {
		t.Errorf("a call that hangs: %s", got)
	}
}

func TestBodiesPassUnchangedAndTheKeyIsNotKept(t *testing.T) {
	api := serve(t)
	_, result := run(t, api, `{"url":"/echo?q=é 2","headers":{"X-Own":"mine"},"body":{"n": 12345678901234567890123, "f": 1.0}}`)
	if got, want := string(result.Response.Body), `"POST v=1\u0026q=%C3%A9%202 Bearer [redacted] mine {\"n\": 12345678901234567890123, \"f\": 1.0}"`; got != want || strings.Contains(result.Response.RequestID, key) {
		t.Errorf("got %s with the ID %s, want %s", got, result.Response.RequestID, want)
	}
	_, result = run(t, api, `{"url":"/image"}`)
	if string(result.Response.Body) != `"iVBORw=="` || result.Response.BodyEncoding != "base64" {
		t.Errorf("an image became %+v", result.Response)
	}
}

func TestIdempotencyKeyFollowsTheTask(t *testing.T) {
	api := serve(t)
	keyOf := func(id string) string {
		_, result := run(t, api, `{"url":"/idempotency","custom_id":"`+id+`"}`)
		return string(result.Response.Body)
	}
	if first, again, other := keyOf("a"), keyOf("a"), keyOf("b"); first != again || first == other {
		t.Errorf("the keys are %s, %s and %s", first, again, other)
	}
}

func TestFormBody(t *testing.T) {
	const form = `{"url":"/echo","headers":{"Content-Type":"application/x-www-form-urlencoded"},"body":{"to":"a&b c","items":[{"n":2}]}}`
	outcome, result := run(t, serve(t), form)
	if want := "to=a%26b+c"; outcome != "done" || !strings.Contains(string(result.Response.Body), want) {
		t.Fatalf("%s: got %s, want %s in it", outcome, result.Response.Body, want)
	}
}
