package upstream_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
	"github.com/sluice/sluice/worker"
	"github.com/sluice/sluice/worker/workertest"
)

// script is an API that gives its replies in order, and then the last again.
type script struct {
	*testing.T
	limiter *throttle.Limiter
	replies []func() *http.Response
	calls   []time.Time
}

const request = `{"model":"m","max_tokens":400}`

func (s *script) RoundTrip(r *http.Request) (*http.Response, error) {
	if body, _ := io.ReadAll(r.Body); string(body) != request {
		s.Errorf("the API got %q", body)
	}
	s.calls = append(s.calls, time.Now())
	return s.replies[min(len(s.calls), len(s.replies))-1](), nil
}

func reply(status int, body string, header ...string) func() *http.Response {
	return func() *http.Response {
		resp := &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(iotest.OneByteReader(strings.NewReader(body)))}
		for i := 0; i < len(header); i += 2 {
			resp.Header.Set(header[i], header[i+1])
		}
		return resp
	}
}

var used100 = reply(200, `{"usage":{"total_tokens":100}}`)

func withAPI(t *testing.T, test func(*script), replies ...func() *http.Response) {
	synctest.Test(t, func(t *testing.T) {
		limiter, err := throttle.NewLocal(throttle.Policy{Name: "api", Limits: []throttle.Limit{
			{Name: "requests", Rate: throttle.Rate{N: 1000, Period: throttle.Day}, Burst: 1000},
			{Name: "tokens", Rate: throttle.Rate{N: 1000, Period: throttle.Day}, Unit: upstream.Tokens},
			{Name: "slots", Concurrency: 1},
		}})
		rig.Must(t, err)
		test(&script{T: t, limiter: limiter, replies: replies})
	})
}

func (s *script) open(ctx context.Context) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://api.invalid/v1/chat", io.MultiReader(strings.NewReader(request)))
	rig.Must(s, err)
	return (&upstream.Transport{Limiter: s.limiter, Dialect: upstream.OpenAI(), Base: s}).RoundTrip(req)
}

func (s *script) call(ctx context.Context) (int, error) {
	resp, err := s.open(ctx)
	if err != nil {
		return 0, err
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return resp.StatusCode, errors.Join(err, resp.Body.Close())
}

func (s *script) hasLeft(requests, tokens int64) {
	s.Helper()
	for unit, want := range map[string]int64{"requests": requests, upstream.Tokens: tokens} {
		if p, err := s.limiter.Peek(s.Context(), throttle.Request{Cost: throttle.Cost{unit: 1000}}); err != nil || p.Remaining != want {
			s.Errorf("got %+v, %v; want %d %s left", p, err, want, unit)
		}
	}
}

func (s *script) inTask(calls int, cost throttle.Cost) workertest.Outcome {
	return workertest.Run(s.Context(), s.limiter, asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) (err error) {
		for i := 0; i < calls && err == nil; i++ {
			_, err = s.call(ctx)
		}
		return err
	}), worker.Task{Type: "call", Request: throttle.Request{Cost: cost}})
}

func TestTaskIsChargedOnceForEachCall(t *testing.T) {
	for _, cost := range []throttle.Cost{nil, {upstream.Tokens: 500}} {
		for calls := range int64(3) {
			withAPI(t, func(s *script) {
				rig.Must(s, s.inTask(int(calls+1), cost).Err)
				s.hasLeft(999-calls, 900-100*calls)
			}, used100)
		}
	}
}

func TestRefusalInATaskDefersIt(t *testing.T) {
	withAPI(t, func(s *script) {
		if outcome := s.inTask(1, nil); !outcome.Deferred || len(s.calls) != 1 {
			s.Errorf("got %+v after %d calls", outcome, len(s.calls))
		}
		if next := s.inTask(1, nil); next.Ran || next.Probe.RetryAfter != 9*time.Second {
			s.Errorf("the next task got %+v", next)
		}
	}, reply(429, "", "Retry-After", "9"))
}

func TestOutsideATaskItWaitsAndGoesAgain(t *testing.T) {
	withAPI(t, func(s *script) {
		status, err := s.call(s.Context())
		if err != nil || status != 200 || len(s.calls) != 2 || s.calls[1].Sub(s.calls[0]) < 9*time.Second {
			s.Errorf("got %d, %v after calls at %v", status, err, s.calls)
		}
	}, reply(429, "", "Retry-After", "9"), used100)
}

func TestExhaustedCreditIsReturnedAsItCame(t *testing.T) {
	withAPI(t, func(s *script) {
		if status, err := s.call(s.Context()); err != nil || status != 429 || len(s.calls) != 1 {
			s.Errorf("got %d, %v after %d calls", status, err, len(s.calls))
		}
	}, reply(429, `{"error":{"type":"insufficient_quota"}}`))
}

func TestHeadersWinOverARefund(t *testing.T) {
	withAPI(t, func(s *script) {
		for range 2 {
			_, err := s.call(s.Context())
			rig.Must(s, err)
		}
		if gap := s.calls[1].Sub(s.calls[0]); gap < 24*time.Second || gap > 30*time.Second {
			s.Errorf("the second call went after %v, want the time that 400 tokens take", gap)
		}
	}, reply(200, `{"usage":{"total_tokens":1}}`, "X-Ratelimit-Limit-Tokens", "1000", "X-Ratelimit-Remaining-Tokens", "0", "X-Ratelimit-Reset-Tokens", "1m0s"))
}

func TestStreamPassesUnbufferedAndHoldsItsSlot(t *testing.T) {
	var events *io.PipeWriter
	withAPI(t, func(s *script) {
		resp, err := s.open(s.Context())
		rig.Must(s, err)
		const event = "data: {\"usage\":{\"total_tokens\":30}}\n\n"
		go func() { _, _ = io.WriteString(events, event) }()
		_, err = io.ReadFull(resp.Body, make([]byte, len(event)))
		rig.Must(s, err)
		if p, _ := s.limiter.Peek(s.Context(), throttle.Request{}); p.Allowed {
			s.Error("the slot is free while the stream is open")
		}
		rig.Must(s, resp.Body.Close())
		s.hasLeft(999, 970)
	}, func() *http.Response {
		var body io.ReadCloser
		body, events = io.Pipe()
		return &http.Response{StatusCode: http.StatusOK, Body: body}
	})
}

func TestFirstCallThatMustWaitDefersItsTaskAtNoCost(t *testing.T) {
	withAPI(t, func(s *script) {
		s.inTask(1, nil)
		s.inTask(1, nil)
		if outcome := s.inTask(1, nil); !outcome.Deferred || len(s.calls) != 2 {
			s.Errorf("got %+v after %d calls", outcome, len(s.calls))
		}
		s.hasLeft(998, 200)
	}, reply(200, `{}`))
}

func TestTaskThatNamedNoModelIsHeldToThatOfItsCall(t *testing.T) {
	withAPI(t, func(s *script) {
		var err error
		s.limiter, err = throttle.NewLocal(throttle.Policy{Name: "api", Limits: []throttle.Limit{
			{Name: "requests", Rate: throttle.Rate{N: 1000, Period: throttle.Day}, Burst: 1000}, {Name: "slots", Concurrency: 1},
			{Name: "model", Rate: throttle.PerSecond(1000), Per: "model", Values: map[string]throttle.Quota{"m": {Rate: throttle.PerMinute(1), Burst: 2}}},
		}})
		rig.Must(s, err)
		for i := range 5 {
			if outcome := s.inTask(1, nil); outcome.Err != nil || outcome.Deferred != (i >= 2) {
				s.Errorf("task %d: %+v", i, outcome)
			}
		}
		if p, _ := s.limiter.Peek(s.Context(), throttle.Request{Cost: throttle.Cost{"requests": 1000}}); len(s.calls) != 2 || p.Remaining != 998 {
			s.Errorf("%d calls left %+v", len(s.calls), p)
		}
	}, used100)
}
