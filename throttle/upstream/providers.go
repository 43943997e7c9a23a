package upstream

import (
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/secret"
	"github.com/sluice/sluice/throttle"
)

// The units that the dialects estimate and settle.
const (
	Tokens       = "tokens"
	InputTokens  = "input_tokens"
	OutputTokens = "output_tokens"
)

const (
	keyRefused = secret.Refused
	noCredit   = "the account's credit is exhausted"
	tooLarge   = "the request is larger than the quota"
	dailyQuota = "the daily quota is spent"
	overloaded = "the API is overloaded"
	tooFast    = "the rate limit is reached"
	spendLimit = "the spend limit is reached"
)

// answers is where a 2xx has what was asked for. Beside one, an error is that of other work, such as a stored batch.
var answers = []string{"choices.0", "data", "content", "candidates", "output", "status", "name", "object"}

var (
	bareError    = Rule{Field: "error", Unless: answers}
	graphQLLimit = Rule{Field: "errors.#.type", Contains: "RATE_LIMIT", Class: SlowDown, Reason: tooFast}
)

// Generic reads RFC 9110, the IETF RateLimit drafts and the common X-RateLimit
// headers. It serves Slack, Discord, Shopify and Stripe as far as they share those.
func Generic() Dialect {
	return Dialect{
		WaitField: "retry_after", QuotaName: []string{"X-Ratelimit-Resource", "X-Ratelimit-Bucket"},
		Hidden: []Rule{
			graphQLLimit,
			{Field: "errors.#.extensions.code", Contains: "THROTTLED", Class: SlowDown, Reason: tooFast},
			{Field: "[ok,error]", Contains: `[false,"ratelimited"]`, Class: SlowDown, Reason: tooFast},
			{Field: "[ok]", Contains: "[false]", Class: Failed, Reason: "the reply is not ok"},
			{Field: "error.code", Unless: append([]string{"id", "result"}, answers...)},
		},
		Rules: []Rule{
			{Header: "Stripe-Should-Retry", Equals: "true", Statuses: []int{400, 402, 404, 409, 424}, Class: Transient},
			{Statuses: []int{403}, Field: "error.errors.#.reason", Contains: "rateLimitExceeded", Class: SlowDown, Reason: tooFast},
			{Statuses: []int{400}, Field: "__type", Contains: "Throttling", Class: SlowDown, Reason: tooFast},
			{Statuses: []int{400}, Header: "X-Amzn-Errortype", Equals: "ThrottlingException", Class: SlowDown, Reason: tooFast},
			{Header: "Stripe-Should-Retry", Equals: "false", Class: Failed},
			{Statuses: []int{429}, Field: "error.code", Contains: "lock_timeout", Class: Transient, Reason: "a lock timed out"},
			// Stripe's 402 is a declined card, and says nothing of the account.
			{Statuses: []int{402}, Class: Failed},
		},
	}
}

func openAIQuota(unit string) QuotaHeaders {
	return QuotaHeaders{
		Unit: unit, Refills: true,
		Limit: "X-Ratelimit-Limit-" + unit, Remaining: "X-Ratelimit-Remaining-" + unit, Reset: "X-Ratelimit-Reset-" + unit,
	}
}

// OpenAI charges the greater of the prompt and its max_tokens.
func OpenAI() Dialect {
	return Dialect{
		PerModel: true, generates: true, Hidden: []Rule{bareError},
		Rules: []Rule{
			{Field: "error.code", Contains: "billing_hard_limit_reached", Class: Blocked, Reason: spendLimit},
			{Statuses: []int{401}, Field: "error.message", Contains: "Missing scopes", Reason: "the API key may not use this route"},
			{Field: "error.[type,code]", Contains: "insufficient_quota", Class: Blocked, Reason: noCredit + " (insufficient_quota)"},
			{Statuses: []int{429}, Field: "error.message", Contains: "Request too large", Class: Failed, Reason: tooLarge},
			{Statuses: []int{429}, Field: "error.message", Contains: " per day", Class: QuotaSpent, Reason: dailyQuota, Wait: time.Minute},
			{Statuses: []int{503, statusOverloaded}, Class: SlowDown, Reason: overloaded},
		},
		Quotas:   []QuotaHeaders{openAIQuota("requests"), openAIQuota(Tokens)},
		Estimate: estimator(func(input, output int64) throttle.Cost { return tokenCost(max(input, output), input, output) }),
		Usage: Usage{
			Object: "usage", Total: "total_tokens",
			Input: []string{"prompt_tokens", "input_tokens"}, Output: []string{"completion_tokens", "output_tokens"},
			Cached:     []string{"prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens"},
			CacheWrite: []string{"prompt_tokens_details.cache_write_tokens", "input_tokens_details.cache_write_tokens"},
		},
		freeRoutes: []string{"/moderations"}, countingRoutes: []string{"/responses/input_tokens"}, hidesUsage: isCompletion,
	}
}

func isCompletion(u *url.URL) bool { return strings.HasSuffix(u.Path, "/completions") }

// firstAzureStreamUsage is the first api-version that takes stream_options. Earlier ones refuse a request that has it.
const firstAzureStreamUsage = "2024-09-01"

// AzureOpenAI charges the prompt and its max_tokens together, gives none back, and counts in windows.
func AzureOpenAI() Dialect {
	d := OpenAI()
	d.Estimate = estimator(func(input, output int64) throttle.Cost { return tokenCost(input+output, input, output) })
	d.ModelInPath, d.Usage.NoRefund = true, true
	d.hidesUsage = func(u *url.URL) bool {
		version := u.Query().Get("api-version")
		return isCompletion(u) && (version == "" || version >= firstAzureStreamUsage)
	}
	for i := range d.Quotas {
		d.Quotas[i].Refills = false
	}
	return d
}

// Groq uses OpenAI's headers, but its requests are those of a day.
func Groq() Dialect {
	d := OpenAI()
	d.Rules = append(d.Rules,
		Rule{Statuses: []int{statusFlexFull}, Class: SlowDown, Reason: "the flex tier is at capacity"},
		Rule{Field: "error.code", Contains: "blocked_api_access", Class: Blocked, Reason: spendLimit})
	d.Quotas[0].Period = throttle.Day
	return d
}

// Anthropic charges input on arrival, and output as it is generated. Cache reads are free.
func Anthropic() Dialect {
	quota := func(unit, name string, grain int64) QuotaHeaders {
		name = "Anthropic-Ratelimit-" + name
		return QuotaHeaders{
			Unit: unit, Refills: true, Period: time.Minute, RoundedTo: grain,
			Limit: name + "-Limit", Remaining: name + "-Remaining", Reset: name + "-Reset",
		}
	}
	return Dialect{
		PerModel: true, generates: true, Hidden: []Rule{bareError},
		Rules: []Rule{
			{Statuses: []int{400}, Field: "error.message", Contains: "API usage limits", Class: Blocked, Reason: spendLimit},
			{Field: "error.details.error_code", Contains: "enforced_spend_limit_reached", Class: Blocked, Reason: spendLimit},
			{Statuses: []int{400}, Field: "error.message", Contains: "credit balance is too low", Class: Blocked, Reason: noCredit},
			{Statuses: []int{statusOverloaded}, Class: SlowDown, Reason: overloaded},
		},
		Quotas: []QuotaHeaders{
			quota("requests", "Requests", 0), quota(Tokens, "Tokens", 1000),
			quota(InputTokens, "Input-Tokens", 1000), quota(OutputTokens, "Output-Tokens", 1000),
		},
		// One output token stands for the rest, so that a call waits while none is left.
		Estimate: estimator(func(input, _ int64) throttle.Cost { return tokenCost(input, input, 1) }),
		Usage: Usage{
			Object: "usage", Input: withIterations("input_tokens", "cache_creation_input_tokens"), Output: withIterations("output_tokens"),
			CacheRead: withIterations("cache_read_input_tokens"), CacheWrite: withIterations("cache_creation_input_tokens"),
		},
		countingRoutes: []string{"/messages/count_tokens"},
	}
}

// withIterations adds to some of Anthropic's counts those of the iterations that it bills, but leaves out of them.
func withIterations(fields ...string) (paths []string) {
	for _, field := range fields {
		paths = append(paths, field, `iterations.#(type=="compaction")#.`+field, `iterations.#(type=="advisor_message")#.`+field)
	}
	return paths
}

// pacific is where Gemini's day begins. Without a zone database, winter time
// errs on the late side.
var pacific = sync.OnceValue(func() *time.Location {
	if zone, err := time.LoadLocation("America/Los_Angeles"); err == nil {
		return zone
	}
	return time.FixedZone("PST", -8*3600)
})

// Gemini charges input alone, and explains a refusal only in its body.
func Gemini() Dialect {
	return Dialect{
		WaitField: "error.details.#.retryDelay|0", PerModel: true, ModelInPath: true, generates: true, Hidden: []Rule{bareError},
		Rules: []Rule{
			{Statuses: []int{503}, Class: SlowDown, Reason: overloaded},
			{Statuses: []int{403}, Field: "error.message", Contains: "leaked", Class: Blocked, Reason: keyRefused},
			{Statuses: []int{429}, Field: "error.details.#.violations.#.quotaId", Contains: "PerDay", Class: QuotaSpent, Reason: dailyQuota, Midnight: pacific()},
			{Statuses: []int{400}, Field: "error.details.#.reason", Contains: "API_KEY_INVALID", Class: Blocked, Reason: keyRefused},
		},
		Estimate: estimator(func(input, _ int64) throttle.Cost { return tokenCost(input, input, 0) }),
		// The names in snake case are those of the Interactions API. A new cache has only a total, which is all input.
		Usage: Usage{
			Object: "usageMetadata", otherObject: "usage", Total: "[promptTokenCount,total_input_tokens,totalTokenCount].0",
			Input:  []string{"[promptTokenCount,totalTokenCount].0", "toolUsePromptTokenCount", "total_input_tokens", "total_tool_use_tokens"},
			Output: []string{"candidatesTokenCount", "thoughtsTokenCount", "total_output_tokens", "total_thought_tokens"},
			Cached: []string{"cachedContentTokenCount", "total_cached_tokens"},
		},
		countingRoutes: []string{":countTokens"},
	}
}

// GitHub refuses with 403 as well as 429. A 403 with no sign of a limit is a plain failure.
func GitHub() Dialect {
	refusal := []int{403, 429}
	spent := graphQLLimit
	spent.Header, spent.Equals, spent.Class, spent.Wait = "X-Ratelimit-Remaining", "0", QuotaSpent, time.Minute
	return Dialect{
		QuotaName: []string{"X-Ratelimit-Resource"}, Hidden: []Rule{spent, graphQLLimit},
		Rules: []Rule{
			{Statuses: refusal, Header: "Retry-After", Class: SlowDown, Reason: "a secondary rate limit", Wait: time.Minute},
			{Statuses: refusal, Header: "X-Ratelimit-Remaining", Equals: "0", Class: QuotaSpent, Reason: "the hourly quota is spent", Wait: time.Minute},
			{Statuses: refusal, Field: "message", Contains: "rate limit", Class: SlowDown, Reason: "a secondary rate limit", Wait: time.Minute},
			{Statuses: []int{429}, Class: SlowDown, Wait: time.Minute},
		},
		Quotas: []QuotaHeaders{{Unit: "requests", Limit: "X-Ratelimit-Limit", Remaining: "X-Ratelimit-Remaining", Reset: "X-Ratelimit-Reset"}},
	}
}
