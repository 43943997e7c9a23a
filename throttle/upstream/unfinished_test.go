package upstream_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
)

func TestGoodStatusWithNoWholeAnswerIsAFailure(t *testing.T) {
	const chat, gemini = "/v1/chat/completions", "/v1beta/models/m:streamGenerateContent"
	const part = "data: {\"choices\":[{\"delta\":{\"content\":\"hi\"}}]}\n\n"
	long := strings.Repeat("x", 300<<10)
	for _, c := range []struct {
		dialect    upstream.Dialect
		path, body string
		whole      bool
	}{
		{upstream.OpenAI(), chat, "", false},
		{upstream.Groq(), chat, "\n \n", false},
		{upstream.Anthropic(), "/v1/messages", " ", false},
		{upstream.OpenAI(), chat, part, false},
		{upstream.Anthropic(), "/v1/messages", "data: {\"type\":\"message_start\"}\n\n", false},
		{upstream.Gemini(), gemini, `[{"candidates":[{"content":{}}]}]`, false},

		{upstream.Generic(), chat, "", true},
		{upstream.OpenAI(), "/v1/audio/transcriptions", "\n", true},
		{upstream.OpenAI().WithRules(upstream.Rule{Statuses: []int{200}, Class: upstream.Accepted}), chat, "", true},
		{upstream.OpenAI(), chat, part + "data: [DONE]", true},
		{upstream.OpenAI(), chat, part + "data: {\"choices\":[{\"finish_reason\":\"length\"}]}\n\n", true},
		{upstream.OpenAI(), "/v1/responses", "data: {\"type\":\"response.completed\",\"response\":{\"text\":\"" + long + "\"}}\n\n", true},
		{upstream.Anthropic(), "/v1/messages", "data: {}\n\nevent: message_stop\ndata: {}\n\n", true},
		{upstream.Gemini(), gemini, "data: {\"promptFeedback\":{\"blockReason\":\"SAFETY\"}}\n\n", true},
		{upstream.Gemini(), gemini, `[{"candidates":[{}]},{"candidates":[{"finishReason":"STOP"}]}]`, true},
	} {
		for _, chunked := range []bool{false, true} {
			api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if strings.HasPrefix(c.body, "data:") {
					w.Header().Set("Content-Type", "text/event-stream")
				}
				if chunked {
					_ = http.NewResponseController(w).Flush()
				}
				_, _ = io.WriteString(w, c.body)
			}))
			limiter, err := throttle.NewLocal(throttle.Policy{Name: "api"})
			rig.Must(t, err)
			req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, api.URL+c.path, strings.NewReader("{}"))
			rig.Must(t, err)
			resp, err := (&upstream.Transport{Limiter: limiter, Dialect: c.dialect}).RoundTrip(req)
			if err == nil {
				_, err = io.Copy(io.Discard, resp.Body)
				_ = resp.Body.Close()
			}
			if (err == nil) != c.whole || err != nil && !strings.HasPrefix(err.Error(), "HTTP 200 with no") {
				t.Errorf("%s, %.80q, chunked %v: got %v", c.path, c.body, chunked, err)
			}
			api.Close()
		}
	}
}
