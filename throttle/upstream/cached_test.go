package upstream_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
)

type roundTripper func(*http.Request) *http.Response

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r), nil }

func TestCachedPrefixIsLeftOutOfTheEstimate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, err := throttle.NewLocal(throttle.Policy{Name: "api", Limits: []throttle.Limit{
			{Name: "input", Unit: upstream.InputTokens, Rate: throttle.PerMinute(2500)},
		}})
		rig.Must(t, err)
		// Each turn is 1,000 tokens, and the last is marked.
		conversation := func(model, mark string, turns int) string {
			text := strings.Repeat("tide", 1000)
			earlier := strings.Repeat(fmt.Sprintf(`{"role":"user","content":%q},`, text), turns-1)
			return fmt.Sprintf(`{"model":%q,"messages":[%s{"role":"user","content":[{"type":"text","text":%q%s}]}]}`, model, earlier, text, mark)
		}
		const mark = `,"cache_control":{"type":"ephemeral"}`
		expect := func(body string, want int64) {
			t.Helper()
			if got := upstream.Anthropic().Describe(limiter, "/v1/messages", []byte(body)).Cost[upstream.InputTokens]; got != want {
				t.Errorf("the estimate is %d, want %d", got, want)
			}
		}
		expect(conversation("m", mark, 2), 2000)
		expect(conversation("m", mark, 3), 2500)
		expect(conversation("m", "", 3), 3000)

		api := roundTripper(func(*http.Request) *http.Response {
			return reply(200, `{"usage":{"cache_creation_input_tokens":2000}}`)()
		})
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://api.invalid/v1/messages", strings.NewReader(conversation("m", mark, 2)))
		rig.Must(t, err)
		resp, err := (&upstream.Transport{Limiter: limiter, Dialect: upstream.Anthropic(), Base: api}).RoundTrip(req)
		rig.Must(t, err)
		_, _ = io.Copy(io.Discard, resp.Body)
		rig.Must(t, resp.Body.Close())
		expect(conversation("m", mark, 3), 1000)
		expect(conversation("other", mark, 2), 2000)
		time.Sleep(5 * time.Minute)
		expect(conversation("m", mark, 2), 2000)
	})
}
