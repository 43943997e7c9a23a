package upstream_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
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
func budgeted(t *testing.T, changes ...func(*throttle.Policy)) *throttle.Limiter {
	policy := throttle.Policy{
		Name: "api", Limits: []throttle.Limit{{Name: "budget", Spend: throttle.Budget{Amount: 1e9, Period: throttle.Month}}},
		Prices: map[string]throttle.Price{"m": {Input: 2.5e9, CachedInput: new(throttle.Money(1.25e9)), CacheWrite: new(throttle.Money(3.125e9)), Output: 10e9}},
	}
	for _, change := range changes {
		change(&policy)
	}
	limiter, err := throttle.NewLocal(policy)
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

// charged is what a limiter's budget holds.
func charged(t *testing.T, limiter *throttle.Limiter) int64 {
	level, err := limiter.Level(t.Context(), "budget", "")
	rig.Must(t, err)
	return level.Capacity - level.Remaining
}

func events(data ...string) func() *http.Response {
	return reply(200, "data: "+strings.Join(data, "\n\ndata: ")+"\n\n", "Content-Type", "text/event-stream")
}

// chat has a prompt of 3 tokens, by the usual rule.
const chat = `{"model":"m","messages":[{"role":"user","content":"Tell a tale."}]}`

func TestWhatACallIsBilled(t *testing.T) {
	const (
		prompt, usualAnswer = 3 * 2500, 1000 * 10_000
		started             = `{"type":"message_start","message":{"usage":{"input_tokens":8,"cache_read_input_tokens":100,"cache_creation_input_tokens":4,"output_tokens":1}}}`
		startedInput        = 8*2500 + 100*1250 + 4*3125
		twoTokens           = `{"choices":[{"delta":{"content":"Once, a "}}]}`
	)
	openAI, anthropic, gemini := upstream.OpenAI(), upstream.Anthropic(), upstream.Gemini()
	for name, c := range map[string]struct {
		dialect    upstream.Dialect
		path, body string
		reply      func() *http.Response
		want       int64
	}{
		"cached input": {openAI, "/v1/chat", chat,
			reply(200, `{"usage":{"prompt_tokens":10,"completion_tokens":7,"total_tokens":17,"prompt_tokens_details":{"cached_tokens":4}}}`), 6*2500 + 4*1250 + 70_000},
		"input written to the cache": {openAI, "/v1/responses", chat,
			reply(200, `{"usage":{"input_tokens":10,"output_tokens":0,"input_tokens_details":{"cache_write_tokens":4}}}`), 6*2500 + 4*3125},
		"an explicit zero": {openAI, "/v1/chat", chat, reply(200, `{"usage":{"prompt_tokens":0,"completion_tokens":0}}`), 0},
		"no usage":         {openAI, "/v1/chat", chat, reply(200, `{"choices":[{"message":{"content":"Once, a "}}],"usage":null}`), prompt + 20_000},
		"tool arguments": {openAI, "/v1/chat", chat,
			reply(200, `{"choices":[{"message":{"tool_calls":[{"id":"c1","function":{"name":"f","arguments":"[1,2,30]"}}]}}]}`), prompt + 20_000},
		"a bad request":          {openAI, "/v1/chat", chat, reply(400, `{}`), 0},
		"a refusal in a 200":     {openAI, "/v1/chat", chat, reply(200, `{"error":{"code":400}}`), 0},
		"a stream of one error":  {anthropic, "/v1/messages", chat, events(`{"type":"error","error":{"type":"api_error"}}`), 0},
		"a gateway's timeout":    {openAI, "/v1/chat", chat, reply(504, `{"message":"too slow"}`), prompt + usualAnswer},
		"a timeout, with a cap":  {openAI, "/v1/chat", request, reply(504, ``), 400 * 10_000},
		"a stream with no usage": {openAI, "/v1/chat", chat, events(twoTokens, twoTokens, "[DONE]"), prompt + 40_000},
		"a stream that is cut":   {openAI, "/v1/chat", chat, events(twoTokens), prompt + usualAnswer},
		"a cut after some usage": {anthropic, "/v1/messages", chat, events(started), startedInput + usualAnswer},
		"an error after some text": {anthropic, "/v1/messages", chat,
			events(started, `{"type":"content_block_delta","delta":{"text":"Once, a "}}`, `{"type":"error","error":{"type":"api_error"}}`), startedInput + 20_000},
		"a moderation":             {openAI, "/v1/moderations", chat, reply(200, `{"results":[]}`), 0},
		"a moderation with usage":  {openAI, "/v1/moderations", chat, reply(200, `{"usage":{"prompt_tokens":2,"completion_tokens":0}}`), 5000},
		"a whole Anthropic stream": {anthropic, "/v1/messages", chat, events(started, `{"type":"message_delta","usage":{"output_tokens":20}}`), startedInput + 200_000},
		"a compaction": {anthropic, "/v1/messages", chat, reply(200, `{"usage":{"input_tokens":9,"output_tokens":4,"iterations":[`+
			`{"type":"compaction","input_tokens":160,"output_tokens":3},{"type":"message","input_tokens":9,"output_tokens":4}]}}`), 169*2500 + 70_000},
		"thoughts and tools": {gemini, "/v1/models/m:generateContent", chat, reply(200, `{"usageMetadata":{"promptTokenCount":10,"cachedContentTokenCount":2,`+
			`"toolUsePromptTokenCount":30,"candidatesTokenCount":3,"thoughtsTokenCount":5,"totalTokenCount":48}}`), 38*2500 + 2*1250 + 80_000},
		"an interaction": {gemini, "/v1/interactions", chat,
			reply(200, `{"status":"completed","usage":{"total_input_tokens":20,"total_output_tokens":1,"total_thought_tokens":3,"total_tokens":24}}`), 20*2500 + 40_000},
		"a new cache":            {gemini, "/v1/cachedContents", `{"model":"models/m"}`, reply(200, `{"usageMetadata":{"totalTokenCount":50}}`), 50 * 2500},
		"counting, at Anthropic": {anthropic, "/v1/messages/count_tokens", chat, reply(200, `{"input_tokens":3}`), 0},
		"counting, at Gemini":    {gemini, "/v1/models/m:countTokens", chat, reply(200, `{"totalTokens":3}`), 0},
		"counting, at OpenAI":    {openAI, "/v1/responses/input_tokens", `{"model":"unpriced"}`, reply(200, `{"input_tokens":3}`), 0},
		"no body":                {openAI, "/v1/models/m/cancel", "", reply(200, `{"usage":{"input_tokens":9,"output_tokens":4}}`), 0},
	} {
		limiter := budgeted(t)
		_, err := post(t.Context(), t, &upstream.Transport{Limiter: limiter, Dialect: c.dialect, Base: always(c.reply)}, c.path, c.body)
		rig.Must(t, err)
		if got := charged(t, limiter); got != c.want {
			t.Errorf("%s: billed %d, want %d", name, got, c.want)
		}
	}
}

func always(reply func() *http.Response) answerer {
	return func(*http.Request) (*http.Response, error) { return reply(), nil }
}

// hangUp reads a stream up to a word, and leaves while the API still holds the connection open.
func hangUp(t *testing.T, transport *upstream.Transport, stream, word string) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, stream)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}))
	defer api.Close()
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, api.URL, strings.NewReader(chat))
	rig.Must(t, err)
	resp, err := transport.RoundTrip(req)
	rig.Must(t, err)
	for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
		if strings.Contains(lines.Text(), word) {
			leave()
		}
	}
	_ = resp.Body.Close()
}

func TestHangingUpBuysNothingAndCostsNothingMore(t *testing.T) {
	limiter := budgeted(t)
	transport := &upstream.Transport{Limiter: limiter, Dialect: upstream.OpenAI()}
	const first = `data: {"choices":[{"delta":{"content":"Once"}}]}` + "\n\n"
	hangUp(t, transport, first+`data: {"choices":[],"usage":{"prompt_tokens":5,"completion_tokens":90}}`+"\n\ndata: [DONE]\n\n", "[DONE]")
	const whole = 5*2500 + 900_000
	if got := charged(t, limiter); got != whole {
		t.Fatalf("a stream that was read to its usage is billed %d, want %d", got, whole)
	}
	hangUp(t, transport, first, "Once")
	if got, want := charged(t, limiter)-whole, int64(3*2500+900_000); got != want {
		t.Errorf("a stream that was left early is billed %d, want the model's mean, %d", got, want)
	}
}

func TestCallThatWasNeverSentCostsNothing(t *testing.T) {
	untrusted := httptest.NewUnstartedServer(http.NotFoundHandler())
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	closed := httptest.NewServer(http.NotFoundHandler())
	closed.Close()
	cuts := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer cuts.Close()
	for address, want := range map[string]int64{untrusted.URL: 0, closed.URL: 0, cuts.URL: 3*2500 + 1000*10_000} {
		limiter := budgeted(t)
		client := &http.Client{Transport: &upstream.Transport{Limiter: limiter, Dialect: upstream.OpenAI()}}
		_, err := client.Post(address, "application/json", strings.NewReader(chat))
		if got := charged(t, limiter); got != want || err == nil {
			t.Errorf("%s: billed %d, want %d, after %v", address, got, want, err)
		}
	}
}

func TestStreamIsAskedForItsUsageWhichItsCallerDoesNotSee(t *testing.T) {
	const text, counts = `{"choices":[{"delta":{"content":"Once"}}]}`, `{"choices":[],"usage":{"prompt_tokens":5,"completion_tokens":9}}`
	const exact, reserved = 5*2500 + 90_000, 44*3125 + 100*10_000
	for name, c := range map[string]struct {
		options        string
		chargeReserved bool
		seesUsage      bool
		want           int64
	}{
		"by default":          {want: exact},
		"a caller who asks":   {options: `,"stream_options":{"include_usage":true}`, seesUsage: true, want: exact},
		"a caller who denies": {options: `,"stream_options":{"include_usage":false}`, want: exact},
		"the old conduct":     {chargeReserved: true, want: reserved},
	} {
		limiter := budgeted(t, func(p *throttle.Policy) { p.ChargeReserved = c.chargeReserved })
		base := answerer(func(req *http.Request) (*http.Response, error) {
			if body, _ := io.ReadAll(req.Body); strings.Contains(string(body), `"include_usage":true`) && int64(len(body)) == req.ContentLength {
				return events(text, counts, "[DONE]")(), nil
			}
			return events(text, "[DONE]")(), nil
		})
		client := &http.Client{Transport: &upstream.Transport{Limiter: limiter, Dialect: upstream.OpenAI(), Base: base}}
		resp, err := client.Post("http://api.invalid/v1/chat/completions", "application/json", strings.NewReader(`{"model":"m","max_tokens":100,"stream":true`+c.options+"}"))
		rig.Must(t, err)
		seen, err := io.ReadAll(resp.Body)
		rig.Must(t, errors.Join(err, resp.Body.Close()))
		if got := charged(t, limiter); got != c.want || strings.Contains(string(seen), "usage") != c.seesUsage || !strings.HasSuffix(string(seen), "[DONE]\n\n") {
			t.Errorf("%s: billed %d, want %d, and the caller saw %q", name, got, c.want, seen)
		}
	}
}

func TestQueuedCallIsChargedTheUsageOfItsFirstPoll(t *testing.T) {
	limiter := budgeted(t)
	call := func(method, body, answer string) int64 {
		client := &http.Client{Transport: &upstream.Transport{Limiter: limiter, Dialect: upstream.OpenAI(), Base: always(reply(200, answer))}}
		req, err := http.NewRequest(method, "http://api.invalid/v1/responses", strings.NewReader(body))
		rig.Must(t, err)
		resp, err := client.Do(req)
		rig.Must(t, err)
		_, err = io.Copy(io.Discard, resp.Body)
		rig.Must(t, errors.Join(err, resp.Body.Close()))
		return charged(t, limiter)
	}
	const estimate, exact = 3*2500 + 1000*10_000, 5*2500 + 90_000
	const counts = `"usage":{"input_tokens":5,"output_tokens":9}}`
	got := []int64{
		call(http.MethodPost, chat, `{"id":"r1","status":"queued","output":[],"usage":null}`),
		call(http.MethodGet, "", `{"id":"r1","status":"in_progress","usage":{"input_tokens":0,"output_tokens":0}}`),
		call(http.MethodGet, "", `{"id":"another","status":"completed",`+counts),
		call(http.MethodGet, "", `{"id":"r1","status":"completed",`+counts),
		call(http.MethodGet, "", `{"id":"r1","status":"completed",`+counts),
	}
	if want := []int64{estimate, estimate, estimate, exact, exact}; !slices.Equal(got, want) {
		t.Errorf("the budget held %v, want %v", got, want)
	}
}

func withUnitsAndTiers(p *throttle.Policy) {
	p.Units = map[string]throttle.Unit{
		"images": {Request: "n", Default: 1}, "characters": {LengthOf: "input"}, "seconds": {Default: 60, Reply: "usage.seconds"},
	}
	each := func(unit string, amount throttle.Money) throttle.Price {
		return throttle.Price{Extras: &throttle.PriceExtras{Each: map[string]throttle.Money{unit: amount}}}
	}
	p.Prices = map[string]throttle.Price{
		"painter": each("images", 40), "speaker": each("characters", 3), "listener": each("seconds", 100),
		"m": {Input: 1e6, Output: 1e6, Extras: &throttle.PriceExtras{Tiers: map[string]float64{"priority": 2, "flex": 0.5}}},
	}
}

func TestPricesByUnitAndTier(t *testing.T) {
	const tenTokens = `"usage":{"prompt_tokens":4,"completion_tokens":6}}`
	for _, c := range []struct {
		body, answer     string
		reserved, billed int64
	}{
		{`{"model":"painter"}`, `{}`, 40, 40},
		{`{"model":"painter","n":"3"}`, `{}`, 120, 120},
		{`{"model":"painter","n":-3}`, `{}`, 40, 40},
		{`{"model":"painter","n":1,"n":5}`, `{}`, 200, 200},
		{`{"model":"speaker","input":"né😀"}`, "\xff\xfb", 9, 9},
		{`{"model":"listener"}`, `{"usage":{"seconds":2.5}}`, 6000, 250},
		{`{"model":"listener"}`, `{"text":""}`, 6000, 6000},
		{`{"model":"m","max_tokens":6,"service_tier":"priority"}`, `{"service_tier":"priority",` + tenTokens, 2 * (54 + 6), 20},
		{`{"model":"m","max_tokens":6,"service_tier":"priority"}`, `{"service_tier":"default",` + tenTokens, 2 * (54 + 6), 10},
		{`{"model":"m","max_tokens":6}`, `{"service_tier":"flex",` + tenTokens, 28 + 6, 5},
		{`{"model":"m","max_tokens":6}`, `{"service_tier":"scale","metadata":{"service_tier":"flex"},` + tenTokens, 28 + 6, 10},
	} {
		limiter, reserved := budgeted(t, withUnitsAndTiers), int64(0)
		base := answerer(func(*http.Request) (*http.Response, error) {
			reserved = charged(t, limiter)
			return reply(200, c.answer)(), nil
		})
		_, err := post(t.Context(), t, &upstream.Transport{Limiter: limiter, Dialect: upstream.OpenAI(), Base: base}, "/v1/call", c.body)
		rig.Must(t, err)
		if billed := charged(t, limiter); reserved != c.reserved || billed != c.billed {
			t.Errorf("%s, then %s: reserved %d and billed %d, want %d and %d", c.body, c.answer, reserved, billed, c.reserved, c.billed)
		}
	}
}

func TestTierWithNoFactorIsLoggedOnce(t *testing.T) {
	var logged strings.Builder
	log.SetOutput(&logged) // slog's default logger writes there
	defer log.SetOutput(os.Stderr)
	limiter := budgeted(t, withUnitsAndTiers)
	for _, tier := range []string{"scale", "default", "flex", "scale"} {
		answer := reply(200, `{"service_tier":"`+tier+`","usage":{"prompt_tokens":4,"completion_tokens":6}}`)
		_, err := post(t.Context(), t, &upstream.Transport{Limiter: limiter, Dialect: upstream.OpenAI(), Base: always(answer)}, "/v1/call", chat)
		rig.Must(t, err)
	}
	if text := logged.String(); strings.Count(text, "tier=") != 1 || !strings.Contains(text, "tier=scale") {
		t.Errorf("got %q", text)
	}
}

func TestPollSettlesAQueuedCallInItsTierAndUnits(t *testing.T) {
	for _, underOnePermit := range []bool{false, true} {
		limiter := budgeted(t, withUnitsAndTiers, func(p *throttle.Policy) {
			each := map[string]throttle.Money{"images": 40, "seconds": 100}
			p.Prices["film"] = throttle.Price{Extras: &throttle.PriceExtras{Each: each, Tiers: map[string]float64{"priority": 2}}}
		})
		ctx, done := t.Context(), func(context.Context) error { return nil }
		if underOnePermit {
			permit, err := limiter.Wait(ctx, throttle.Request{})
			rig.Must(t, err)
			ctx, done = permit.Context(ctx), permit.Done
		}
		answering := func(answer string) *upstream.Transport {
			return &upstream.Transport{Limiter: limiter, Base: always(reply(200, answer))}
		}
		_, err := post(ctx, t, answering(`{"id":"v1","status":"queued"}`), "/videos", `{"model":"film","n":3,"service_tier":"priority"}`)
		rig.Must(t, err)
		for range 3 {
			_, err = post(ctx, t, answering(`{"id":"v1","status":"completed","usage":{"seconds":8}}`), "/models/film/operations/v1", "")
			rig.Must(t, err)
		}
		rig.Must(t, done(ctx))
		if got, want := charged(t, limiter), int64(2*(3*40+8*100)); got != want {
			t.Errorf("under one permit: %t: billed %d, want %d", underOnePermit, got, want)
		}
	}
}

func TestFormIsPricedByFieldsThatFollowItsFile(t *testing.T) {
	upload, writer := io.Pipe()
	parts := multipart.NewWriter(writer)
	const fileBytes = 3 << 20
	go func() {
		file, _ := parts.CreateFormFile("image", "mill.png")
		_, err := file.Write(make([]byte, fileBytes))
		_ = writer.CloseWithError(errors.Join(err, parts.WriteField("model", "painter"), parts.WriteField("n", "2"), parts.Close()))
	}()
	limiter, received := budgeted(t, withUnitsAndTiers), int64(0)
	base := answerer(func(req *http.Request) (*http.Response, error) {
		received, _ = io.Copy(io.Discard, req.Body)
		return reply(200, "{}")(), nil
	})
	client := &http.Client{Transport: &upstream.Transport{Limiter: limiter, Dialect: upstream.OpenAI(), Base: base}}
	resp, err := client.Post("http://api.invalid/v1/images/edits", parts.FormDataContentType(), upload)
	rig.Must(t, err)
	rig.Must(t, resp.Body.Close())
	if got := charged(t, limiter); got != 80 || received < fileBytes {
		t.Errorf("billed %d, want 80, and the API got %d bytes", got, received)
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
