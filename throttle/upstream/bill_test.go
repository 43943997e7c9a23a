package upstream_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
)

type answerer func(*http.Request) (*http.Response, error)

func (a answerer) RoundTrip(r *http.Request) (*http.Response, error) { return a(r) }

// A token of input costs 2,500 billionths, a cached one 1,250, one written to the cache 3,125 and one of output 10,000.
func budgeted(t *testing.T) *throttle.Limiter {
	limiter, err := throttle.NewLocal(throttle.Policy{
		Name: "api", Limits: []throttle.Limit{{Name: "budget", Spend: throttle.Budget{Amount: 1e9, Period: throttle.Month}}},
		Prices: map[string]throttle.Price{"m": {Input: 2.5e9, CachedInput: new(throttle.Money(1.25e9)), CacheWrite: new(throttle.Money(3.125e9)), Output: 10e9}},
	})
	rig.Must(t, err)
	return limiter
}

func post(ctx context.Context, t *testing.T, transport *upstream.Transport, path, body string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://api.invalid"+path, strings.NewReader(body))
	rig.Must(t, err)
	resp, err := transport.RoundTrip(req)
	if err == nil {
		_, _ = io.Copy(io.Discard, resp.Body)
		_ = resp.Body.Close()
	}
	return resp, err
}

func TestWhatACallIsBilled(t *testing.T) {
	const estimate = int64(len(request))*3125 + 400*10_000
	stream := func(events string) func() *http.Response {
		return reply(200, events, "Content-Type", "text/event-stream")
	}
	const started = `data: {"type":"message_start","message":{"usage":{"input_tokens":8,"cache_read_input_tokens":100,"cache_creation_input_tokens":4,"output_tokens":1}}}` + "\n\n"
	for name, c := range map[string]struct {
		dialect upstream.Dialect
		body    string
		reply   func() *http.Response
		want    int64
	}{
		"cached input": {upstream.OpenAI(), request,
			reply(200, `{"usage":{"prompt_tokens":10,"completion_tokens":7,"total_tokens":17,"prompt_tokens_details":{"cached_tokens":4}}}`), 6*2500 + 4*1250 + 70_000},
		"an explicit zero":   {upstream.OpenAI(), request, reply(200, `{"usage":{"prompt_tokens":0,"completion_tokens":0}}`), 0},
		"no usage":           {upstream.OpenAI(), request, reply(200, `{"usage":null}`), estimate},
		"a bad request":      {upstream.OpenAI(), request, reply(400, `{}`), 0},
		"a timeout":          {upstream.OpenAI(), request, reply(504, ``), estimate},
		"no cap":             {upstream.OpenAI(), `{"model":"m"}`, reply(200, `{}`), 13*3125 + 16_384*10_000},
		"an image":           {upstream.OpenAI(), `{"model":"m","max_tokens":1,"input":[{"image_url":"u"}]}`, reply(200, `{}`), (56-3+4000)*3125 + 10_000},
		"a stream cut short": {upstream.Anthropic(), request, stream(started), estimate},
		"a whole stream": {upstream.Anthropic(), request,
			stream(started + `data: {"type":"message_delta","usage":{"output_tokens":20}}` + "\n\n"), 8*2500 + 100*1250 + 4*3125 + 200_000},
		"thoughts": {upstream.Gemini(), request,
			reply(200, `{"usageMetadata":{"promptTokenCount":10,"cachedContentTokenCount":2,"candidatesTokenCount":3,"thoughtsTokenCount":5}}`), 8*2500 + 2*1250 + 80_000},
	} {
		limiter := budgeted(t)
		base := answerer(func(*http.Request) (*http.Response, error) { return c.reply(), nil })
		_, err := post(t.Context(), t, &upstream.Transport{Limiter: limiter, Dialect: c.dialect, Base: base}, "/v1/chat", c.body)
		level, failure := limiter.Level(t.Context(), "budget", "")
		rig.Must(t, errors.Join(err, failure))
		if level.Capacity-level.Remaining != c.want {
			t.Errorf("%s: billed %d, want %d", name, level.Capacity-level.Remaining, c.want)
		}
	}
}

func TestCallWithNoPriceIsNotMade(t *testing.T) {
	base := answerer(func(*http.Request) (*http.Response, error) { return nil, errors.New("it was sent") })
	for _, body := range []string{`{"model":"other"}`, `{"input":"no model"}`} {
		for _, dialect := range []upstream.Dialect{upstream.OpenAI(), upstream.Generic()} {
			_, err := post(t.Context(), t, &upstream.Transport{Limiter: budgeted(t), Dialect: dialect, Base: base}, "/v1/chat", body)
			if !errors.Is(err, throttle.ErrNoPrice) {
				t.Errorf("%s: got %v", body, err)
			}
		}
	}
}

func TestTransportDirectsACallAndGoesRoundARevokedKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, err := throttle.NewLocal(throttle.Policy{Name: "api", Pool: []throttle.Member{{Name: "east"}, {Name: "west"}}})
		rig.Must(t, err)
		revoked := 0
		transport := &upstream.Transport{
			Limiter: limiter, Direct: func(req *http.Request, member string) { req.URL.Host = member + ".invalid" },
			Base: answerer(func(req *http.Request) (*http.Response, error) {
				resp := reply(200, "{}")()
				resp.Request = req
				if req.Host == "west.invalid" {
					resp.StatusCode, revoked = http.StatusUnauthorized, revoked+1
				}
				return resp, nil
			}),
		}
		for range 50 {
			resp, err := post(t.Context(), t, transport, "/", "{}")
			rig.Must(t, err)
			if resp.StatusCode != http.StatusOK || throttle.MemberOf(resp.Request.Context()) != "east" {
				t.Fatalf("got %d from %q", resp.StatusCode, throttle.MemberOf(resp.Request.Context()))
			}
		}
		if revoked < 1 || revoked > 8 {
			t.Errorf("the revoked key had %d calls", revoked)
		}
		resp, err := post(upstream.WithRequest(t.Context(), throttle.Request{Member: "west"}), t, transport, "/", "{}")
		rig.Must(t, err)
		if resp.StatusCode != http.StatusUnauthorized {
			t.Errorf("a call that is pinned to it got %d", resp.StatusCode)
		}
		if _, err := post(upstream.WithRequest(t.Context(), throttle.Request{Member: "north"}), t, transport, "/", "{}"); err == nil || !strings.Contains(err.Error(), "has east, west") {
			t.Errorf("got %v", err)
		}
	})
}
