package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/hibiken/asynq"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
	"github.com/sluice/sluice/worker"
	"github.com/sluice/sluice/worker/workertest"
)

func Example() {
	main()
	// Output: Rain on the lock gate.
}

// sdk is a vendor's client, and replies in which 30 tokens were used.
type sdk struct {
	dialect upstream.Dialect
	call    func(ctx context.Context, client *http.Client, url string, stream bool) error
	reply   string
	events  [][2]string
}

var sdks = map[string]sdk{
	"openai": {upstream.OpenAI(), callOpenAI, `{"choices":[],"usage":{"total_tokens":30}}`, [][2]string{
		{"", `{"choices":[{"delta":{"content":"Hi"}}],"usage":null}`}, {"", `{"choices":[],"usage":{"total_tokens":30}}`}, {"", "[DONE]"},
	}},
	"anthropic": {upstream.Anthropic(), callAnthropic, `{"content":[],"usage":{"input_tokens":10,"output_tokens":20}}`, [][2]string{
		{"message_start", `{"type":"message_start","message":{"usage":{"input_tokens":10,"output_tokens":1}}}`},
		{"message_delta", `{"type":"message_delta","usage":{"output_tokens":20}}`}, {"message_stop", `{"type":"message_stop"}`},
	}},
}

type eventStream interface {
	Next() bool
	Err() error
	Close() error
}

func drain(s eventStream) error {
	defer func() { _ = s.Close() }()
	for s.Next() {
		continue
	}
	return s.Err()
}

func callOpenAI(ctx context.Context, h *http.Client, url string, stream bool) error {
	client := openai.NewClient(option.WithBaseURL(url), option.WithAPIKey("k"), option.WithHTTPClient(h), option.WithMaxRetries(0))
	params := openai.ChatCompletionNewParams{Model: "m", MaxTokens: openai.Int(500), Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Hi")}}
	if stream {
		return drain(client.Chat.Completions.NewStreaming(ctx, params))
	}
	_, err := client.Chat.Completions.New(ctx, params)
	return err
}

func callAnthropic(ctx context.Context, h *http.Client, url string, stream bool) error {
	client := anthropic.NewClient(anthropicoption.WithBaseURL(url), anthropicoption.WithAPIKey("k"), anthropicoption.WithHTTPClient(h), anthropicoption.WithMaxRetries(0))
	params := anthropic.MessageNewParams{Model: "m", MaxTokens: 500, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock("Hi"))}}
	if stream {
		return drain(client.Messages.NewStreaming(ctx, params))
	}
	_, err := client.Messages.New(ctx, params)
	return err
}

func (s sdk) stream(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range s.events {
		if event[0] != "" {
			_, _ = fmt.Fprintf(w, "event: %s\n", event[0])
		}
		_, _ = fmt.Fprintf(w, "data: %s\n\n", event[1])
		_ = http.NewResponseController(w).Flush()
	}
}

func (s sdk) against(t *testing.T, api http.HandlerFunc) (*throttle.Limiter, func(context.Context, bool) error) {
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	month := throttle.Rate{N: 1000, Period: throttle.Month}
	limiter, err := throttle.NewLocal(throttle.Policy{Name: "api", NoLearning: true, Limits: []throttle.Limit{
		{Name: "requests", Rate: month, Burst: 1000}, {Name: "tokens", Rate: month, Unit: upstream.Tokens},
	}})
	if err != nil {
		t.Fatal(err)
	}
	client := &http.Client{Transport: &upstream.Transport{Limiter: limiter, Dialect: s.dialect}}
	return limiter, func(ctx context.Context, stream bool) error { return s.call(ctx, client, server.URL, stream) }
}

func inTask(t *testing.T, limiter *throttle.Limiter, call func(context.Context, bool) error, stream bool) workertest.Outcome {
	return workertest.Run(t.Context(), limiter, asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error { return call(ctx, stream) }), worker.Task{})
}

func TestStreamInATaskIsChargedOnceAndSettled(t *testing.T) {
	for name, s := range sdks {
		limiter, call := s.against(t, s.stream)
		if outcome := inTask(t, limiter, call, true); outcome.Err != nil || outcome.Deferred {
			t.Errorf("%s: got %+v", name, outcome)
		}
		for unit, want := range map[string]int64{"requests": 999, upstream.Tokens: 970} {
			if p, _ := limiter.Peek(t.Context(), throttle.Request{Cost: throttle.Cost{unit: 1000}}); p.Remaining != want {
				t.Errorf("%s: %d %s are left, want %d", name, p.Remaining, unit, want)
			}
		}
	}
}

func TestRefusalDefersATaskAndIsWaitedOutElsewhere(t *testing.T) {
	for name, s := range sdks {
		limiter, call := s.against(t, busyAtFirst(s.reply))
		if outcome := inTask(t, limiter, call, false); !outcome.Ran || !outcome.Deferred {
			t.Errorf("%s in a task: got %+v", name, outcome)
		}
		_, call = s.against(t, busyAtFirst(s.reply))
		if err := call(t.Context(), false); err != nil {
			t.Errorf("%s outside a task: %v", name, err)
		}
	}
}
