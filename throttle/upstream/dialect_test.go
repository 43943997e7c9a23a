package upstream

import (
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/throttle"
)

var dialects = map[string]Dialect{
	"generic": Generic(), "openai": OpenAI(), "azure": AzureOpenAI(), "anthropic": Anthropic(), "gemini": Gemini(), "groq": Groq(), "github": GitHub(),
}

func headerOf(lines string) http.Header {
	header := http.Header{}
	for line := range strings.Lines(lines) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
		header.Add(name, value)
	}
	return header
}

const stream = "Content-Type: text/event-stream"

// The clock of testing/synctest reads 2000-01-01 00:00 UTC.
var replies = []struct {
	dialect      string
	status       int
	header, body string
	class        Class
	wait         time.Duration
}{
	{"generic", 204, "Retry-After: 9", "", Accepted, 0},
	{"generic", 429, "Retry-After: 7", "", SlowDown, 7 * time.Second},
	{"generic", 429, "Retry-After: 2.0", "", SlowDown, 2 * time.Second},
	{"generic", 503, "Retry-After: Sat, 01 Jan 2000 00:00:30 GMT", "", SlowDown, 30 * time.Second},
	{"generic", 429, "Date: Sat, 01 Jan 2000 05:00:00 GMT\nRetry-After: Sat, 01 Jan 2000 05:00:30 GMT", "", SlowDown, 30 * time.Second},
	{"generic", 429, "", `{"retry_after": 64.5}`, SlowDown, 64500 * time.Millisecond},
	{"generic", 429, "RateLimit: \"default\";r=0;t=30", "", SlowDown, 30 * time.Second},
	{"generic", 429, "RateLimit: \"default\";r=0;t=30\nRetry-After: 4", "", SlowDown, 4 * time.Second},
	{"generic", 429, "Retry-After: -5", "", SlowDown, 0},
	{"generic", 429, "Retry-After: NaN", "", SlowDown, 0},
	{"generic", 429, "Retry-After: 99999999999999999999", "", SlowDown, 0},
	{"generic", 429, "Retry-After: Fri, 31 Dec 1999 00:00:00 GMT", "", SlowDown, 0},
	{"generic", 429, "Stripe-Should-Retry: false", "", Failed, 0},
	{"generic", 503, "", "", Transient, 0},
	{"generic", 408, "", "", Transient, 0},
	{"generic", 404, "", "", Failed, 0},
	{"generic", 402, "", "", Failed, 0},
	{"generic", 401, "", "", Blocked, 0},
	{"openai", 429, "X-Ratelimit-Limit-Requests: 60\nX-Ratelimit-Remaining-Requests: 0\nX-Ratelimit-Reset-Requests: 6m0s", "", SlowDown, 0},
	{"openai", 429, "", `{"error":{"message":"Please try again in 1.5s."}}`, SlowDown, 1500 * time.Millisecond},
	{"openai", 429, "", `{"error":{"type":"insufficient_quota"}}`, Blocked, 0},
	{"openai", 429, "", `{"error":{"code":"rate_limit_exceeded","message":"Request too large for m"}}`, Failed, 0},
	{"openai", 503, "", "", SlowDown, 0},
	{"azure", 429, "Retry-After-Ms: 2000\nRetry-After: 9", "", SlowDown, 2 * time.Second},
	{"anthropic", 529, "", "", SlowDown, 0},
	{"anthropic", 429, "", `{"error":{"details":{"error_code":"enforced_spend_limit_reached"}}}`, Blocked, 0},
	{"gemini", 429, "", `{"error":{"details":[{"violations":[{"quotaId":"PerMinute"}]},{"retryDelay":"34.07s"}]}}`, SlowDown, 34070 * time.Millisecond},
	{"gemini", 429, "", `{"error":{"details":[{"violations":[{"quotaId":"RequestsPerDay"}]},{"retryDelay":"3s"}]}}`, QuotaSpent, 8 * time.Hour},
	{"groq", 498, "", "", SlowDown, 0},
	{"github", 403, "Retry-After: 12", "", SlowDown, 12 * time.Second},
	{"github", 403, "X-Ratelimit-Remaining: 0\nDate: Tue, 14 Nov 2023 22:13:20 GMT\nX-Ratelimit-Reset: 1700000600", "", QuotaSpent, 10 * time.Minute},
	{"github", 429, "", "", SlowDown, time.Minute},
	{"github", 403, "X-Ratelimit-Remaining: 4000", `{"message":"Resource not accessible"}`, Failed, 0},

	// Replies that are not what their status says.
	{"github", 200, "Retry-After: 3", `{"data":null,"errors":[{"type":"RATE_LIMITED"}]}`, SlowDown, 3 * time.Second},
	{"github", 304, "", "", Accepted, 0},
	{"generic", 200, "", `{"errors":[{"extensions":{"code":"THROTTLED"}}]}`, SlowDown, 0},
	{"generic", 200, "", `{"ok":false,"error":"channel_not_found"}`, Failed, 0},
	{"generic", 403, "", `{"error":{"errors":[{"reason":"userRateLimitExceeded"}]}}`, SlowDown, 0},
	{"generic", 400, "", `{"__type":"ThrottlingException"}`, SlowDown, 0},
	{"generic", 409, "Stripe-Should-Retry: true", "", Transient, 0},
	{"openai", 200, "", `{"error":{"code":429}}`, SlowDown, 0},
	{"openai", 200, "", `{"error":{"code":502}}`, Transient, 0},
	{"openai", 200, stream, "data: {}\n\ndata: {\"error\":{\"type\":\"insufficient_quota\"}}\n\ndata: [DONE]\n\n", Blocked, 0},
	{"openai", 200, stream, "event: response.failed\ndata: {\"response\":{\"error\":{\"code\":\"server_error\"}}}\n\n", Transient, 0},
	{"openai", 400, "", `{"error":{"code":"billing_hard_limit_reached"}}`, Blocked, 0},
	{"anthropic", 200, stream, "event:error\r\ndata:{\"error\":{\"type\":\"overloaded_error\"}}\r\n\r\n", SlowDown, 0},
	{"anthropic", 400, "", `{"error":{"message":"You have reached your specified API usage limits."}}`, Blocked, 0},
	{"groq", 400, "", `{"error":{"code":"blocked_api_access"}}`, Blocked, 0},
	{"gemini", 429, "", `[{"error":{"details":[{"retryDelay":"12s"}]}}]`, SlowDown, 12 * time.Second},

	// Answers that only talk of an error.
	{"openai", 200, "", `{"choices":[{"message":{"content":"{\"error\":{\"code\":429}}"}}],"error":null}`, Accepted, 0},
	{"openai", 200, stream, "data: {\"choices\":[{\"delta\":{\"content\":\"event: error\"}}]}\n\n", Accepted, 0},
	{"github", 200, "", `{"body":"RATE_LIMITED"}`, Accepted, 0},
}

func TestRepliesAreClassified(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, r := range replies {
			if got := dialects[r.dialect].Read(r.status, headerOf(r.header), []byte(r.body)); got.Class != r.class || got.Wait != r.wait {
				t.Errorf("%+v: got %+v", r, got)
			}
		}
	})
}

var quotas = []struct{ dialect, header, want string }{
	{"generic", "RateLimit-Limit: 100, 100;w=60\nRateLimit-Remaining: 50\nRateLimit-Reset: 5", "[{requests 50 100 5s false}]"},
	{"generic", "RateLimit: limit=100, remaining=50, reset=5", "[{requests 50 100 5s false}]"},
	{"generic", `RateLimit: "day";r=900;t=600, "a;r=1,b";r=50;t=30`, "[{requests 50 0 30s false}]"},
	{"generic", "X-RateLimit-Limit: 5\nX-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1470173023.123\nX-RateLimit-Reset-After: 1.5", "[{requests 0 5 1.5s false}]"},
	{"generic", "X-Shopify-Shop-Api-Call-Limit: 32/40", "[{requests 8 40 16s true}]"},
	{"generic", "RateLimit-Remaining: -3\nRateLimit-Reset: 5", "[]"},
	{"generic", "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 999999999", "[]"},
	{"openai", "X-Ratelimit-Limit-Tokens: 1000\nX-Ratelimit-Remaining-Tokens: 400\nX-Ratelimit-Reset-Tokens: 6m0s", "[{tokens 400 1000 6m0s true}]"},
	{"azure", "X-Ratelimit-Remaining-Tokens: -1\nX-Ratelimit-Remaining-Requests: 9\nX-Ratelimit-Reset-Requests: 10", "[{requests 9 0 10s false}]"},
	{"groq", "X-Ratelimit-Limit-Requests: 14400\nX-Ratelimit-Remaining-Requests: 14370\nX-Ratelimit-Reset-Requests: 2m59.56s", "[{requests 14370 14400 2m59.56s true}]"},
	{"anthropic", "Anthropic-Ratelimit-Input-Tokens-Limit: 10000\nAnthropic-Ratelimit-Input-Tokens-Remaining: 5000\nAnthropic-Ratelimit-Input-Tokens-Reset: 2000-01-01T00:00:30Z", "[{input_tokens 4500 10000 31s true}]"},
}

func TestQuotaHeadersAreRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, q := range quotas {
			if got := fmt.Sprint(dialects[q.dialect].Read(200, headerOf(q.header), nil).Allowances); got != q.want {
				t.Errorf("%+v: got %s", q, got)
			}
		}
	})
}

func TestEachProviderEstimatesItsOwnWay(t *testing.T) {
	body := fmt.Sprintf(`{"model":"m","max_tokens":300,"messages":[{"role":"user","content":%q}]}`, strings.Repeat("word", 100))
	for name, want := range map[string]int64{"openai": 300, "azure": 400, "anthropic": 100, "gemini": 100} {
		if got := dialects[name].Estimate([]byte(body)); got[Tokens] != want || got[InputTokens] != 100 {
			t.Errorf("%s: got %v, want %d tokens", name, got, want)
		}
	}
	image := `{"input":[{"image_url":"data:image/png;base64,` + strings.Repeat("A", 1<<20) + `"}]}`
	if got := OpenAI().Estimate([]byte(image))[Tokens]; got != 1000 {
		t.Errorf("an image counts as %d tokens", got)
	}
}

var usages = []struct {
	dialect, body        string
	total, input, output int64
}{
	{"openai", `{"choices":[{"text":"\"usage\":{\"total_tokens\":999}"}],"usage":{"prompt_tokens":3,"completion_tokens":4,"total_tokens":7}}`, 7, 3, 4},
	{"openai", "data: {\"usage\":null}\n\ndata: {\"response\":{\"usage\":{\"input_tokens\":5,\"output_tokens\":6,\"total_tokens\":11}}}\n\ndata: [DONE]\n\n", 11, 5, 6},
	{"anthropic", "data: {\"message\":{\"usage\":{\"input_tokens\":10,\"cache_creation_input_tokens\":5,\"cache_read_input_tokens\":900,\"output_tokens\":1}}}\n\n" +
		"data: {\"usage\":{\"output_tokens\":8}}\n\ndata: {\"usage\":{\"output_tokens\":20}}\n\n", 35, 15, 20},
	{"gemini", `{"usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 2, "totalTokenCount": 11}}`, 9, 9, 2},
}

func TestUsageIsReadFromBodiesAndStreams(t *testing.T) {
	for _, u := range usages {
		want := throttle.Cost{Tokens: u.total, InputTokens: u.input, OutputTokens: u.output}
		if got := dialects[u.dialect].Usage.Read([]byte(u.body)); !maps.Equal(got, want) {
			t.Errorf("%+v: got %v", u, got)
		}
	}
}

func FuzzDialects(f *testing.F) {
	for _, r := range replies {
		f.Add(r.status, r.header, r.body)
	}
	for _, q := range quotas {
		f.Add(200, q.header, `{"max_tokens":1e300,"n":-1e300,"input":[[[1]]]}`)
	}
	for _, u := range usages {
		f.Add(200, "", u.body)
	}
	f.Fuzz(func(t *testing.T, status int, header, body string) {
		for name, d := range dialects {
			reply := d.Read(status, headerOf(header), []byte(body))
			sane := reply.Wait >= 0 && reply.Wait <= 48*time.Hour
			for _, q := range reply.Allowances {
				sane = sane && q.Remaining >= 0 && q.Limit >= 0 && q.Reset > 0 && q.Reset <= 48*time.Hour
			}
			costs := []throttle.Cost{d.Usage.Read([]byte(body))}
			if d.Estimate != nil {
				costs = append(costs, d.Estimate([]byte(body)))
			}
			for _, cost := range costs {
				for _, n := range cost {
					sane = sane && n >= 0 && n <= 1e12
				}
			}
			if !sane {
				t.Errorf("%s read %+v and %v", name, reply, costs)
			}
		}
	})
}

func TestCustomDialectMatchesAGoodStatus(t *testing.T) {
	custom := Dialect{Hidden: []Rule{{Event: "quota", Class: Blocked}}}
	for body, want := range map[string]Class{"event: quota\ndata: {}\n\n": Blocked, "event: quota\ndata: {}\n\nevent: end\ndata: {}\n\n": Accepted} {
		if got := custom.Read(200, headerOf(stream), []byte(body)); got.Class != want {
			t.Errorf("%q: got %+v", body, got)
		}
	}
}
