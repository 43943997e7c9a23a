package vendors

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/throttle"
)

func TestSlack(t *testing.T) {
	v := start(t, "slack", "slack", map[string][]reply{
		"/api/conversations.history": {answer(429, `{"ok":false,"error":"ratelimited"}`, "Retry-After", "600")},
		"/api/users.info":            {answer(200, `{"ok":true,"user":{}}`)},
		"/api/chat.postMessage":      {answer(200, `{"ok":true,"ts":"1"}`), answer(200, `{"ok":false,"error":"channel_not_found"}`)},
		"/api/team.info":             {answer(200, `{"ok":false,"error":"token_revoked"}`)},
	})
	v.send("/conversations.history?channel=C1", "", 0)
	v.shows(`cooldown \[other,conversations.history\] of (9|10)m`)
	v.succeeds("/users.info?user=U1", "", "user")
	v.succeeds("/chat.postMessage", `{"channel":"C1","text":"hi"}`, "ts")
	v.fails("/chat.postMessage", `{"channel":"C2","text":"hi"}`, "channel_not_found")
	v.send("/team.info", "", 0)
	v.shows(`hold: .*token_revoked`)
}

func TestShopifyREST(t *testing.T) {
	const next = `<https://shop.myshopify.com/admin/api/2026-07/orders.json?page_info=abc>; rel="next"`
	v := start(t, "shopify", "shopify-rest", map[string][]reply{
		"/admin/api/2026-07/orders.json": {
			answer(429, `{"errors":"Exceeded 2 calls per second for api client."}`, "Retry-After", "0.5"),
			answer(200, `{"orders":[]}`, "X-Shopify-Shop-Api-Call-Limit", "32/40", "Link", next),
		},
	})
	if got := v.succeeds("/orders.json", "", "orders").Headers["Link"]; got != next {
		t.Errorf("the link is %q", got)
	}
	v.shows(`\n[1-3]?\d left`)
}

func TestShopifyGraphQL(t *testing.T) {
	const cost = `"extensions":{"cost":{"requestedQueryCost":752,"actualQueryCost":%s,"throttleStatus":{"maximumAvailable":1000,"currentlyAvailable":90,"restoreRate":100}}}`
	v := start(t, "shopify", "shopify-graphql", map[string][]reply{
		"/admin/api/2026-07/graphql.json": {
			answer(200, fmt.Sprintf(`{"errors":[{"message":"Throttled","extensions":{"code":"THROTTLED"}}],`+cost+`}`, "null")),
			answer(200, fmt.Sprintf(`{"data":{"shop":{"name":%q}},`+cost+`}`, strings.Repeat("x", 100_000), "700")),
			answer(200, `{"errors":[{"message":"Field 'colour' doesn't exist on type 'Shop'"}]}`),
		},
	})
	rig.Must(t, v.limiter.Override(t.Context(), "points", "", throttle.Quota{Rate: throttle.Rate{N: 1, Period: throttle.Day}}))
	v.succeeds("/graphql.json", `{"query":"{shop{name}}"}`, "shop")
	v.hasLeft("points", "", 250, 300)
	v.fails("/graphql.json", `{"query":"{shop{colour}}"}`, "doesn't exist")
}

func TestHubSpot(t *testing.T) {
	const refusal = `{"status":"error","errorType":"RATE_LIMIT","policyName":%q}`
	v := start(t, "hubspot", "hubspot", map[string][]reply{
		"/crm/v3/objects/deals/search": {answer(429, fmt.Sprintf(refusal, "TEN_SECONDLY_ROLLING")), answer(200, `{"total":0}`)},
		"/crm/v3/objects/contacts": {
			answer(200, `{"results":[]}`, "X-HubSpot-RateLimit-Max", "100", "X-HubSpot-RateLimit-Remaining", "99",
				"X-HubSpot-RateLimit-Daily", "250000", "X-HubSpot-RateLimit-Daily-Remaining", "1"),
			answer(429, fmt.Sprintf(refusal, "DAILY")),
		},
	})
	v.succeeds("/crm/v3/objects/deals/search", `{"limit":1}`, "total")
	v.succeeds("/crm/v3/objects/contacts", "", "results")
	v.send("/crm/v3/objects/contacts", "", 0)
	v.shows(`cooldown .*: HTTP 429: the quota is spent \(DAILY\)`)
}

func TestSalesforce(t *testing.T) {
	const query, token = "/services/data/v62.0/query", `{"access_token":"00D!session-%d","instance_url":"https://example.my.salesforce.com","token_type":"Bearer"}`
	v := start(t, "salesforce", "salesforce", map[string][]reply{
		"/services/oauth2/token": {answer(200, fmt.Sprintf(token, 1)), answer(200, fmt.Sprintf(token, 2))},
		query: {
			answer(401, `[{"message":"Session expired or invalid","errorCode":"INVALID_SESSION_ID"}]`),
			answer(403, `[{"message":"ConcurrentPerOrgLongTxn Limit exceeded.","errorCode":"REQUEST_LIMIT_EXCEEDED"}]`),
			answer(200, `{"done":true}`, "Sforce-Limit-Info", "api-usage=14990/15000"),
			answer(403, `[{"message":"insufficient access rights","errorCode":"INSUFFICIENT_ACCESS"}]`),
			answer(403, `[{"message":"TotalRequests Limit exceeded.","errorCode":"REQUEST_LIMIT_EXCEEDED"}]`, "Sforce-Limit-Info", "api-usage=15001/15000"),
		},
	})
	v.succeeds(query+"?q=SELECT+Id+FROM+Account", "", "done")
	if got := v.callsTo(query)[2].header.Get("Authorization"); got != "Bearer 00D!session-2" {
		t.Errorf("the call had %q", got)
	}
	v.fails(query, "", "INSUFFICIENT_ACCESS")
	v.send(query, "", 0)
	v.shows(`cooldown \[\] of (59m|1h).*REQUEST_LIMIT_EXCEEDED`)
}

func TestAirtable(t *testing.T) {
	v := start(t, "airtable", "airtable", map[string][]reply{
		"/v0/appBusy/Tasks":             {answer(429, `{"errors":[{"error":"RATE_LIMIT_REACHED","message":"Rate limit exceeded. Please try again later"}]}`)},
		"/v0/appCalm/Tasks":             {answer(200, `{"records":[]}`), answer(422, `{"error":{"type":"INVALID_REQUEST_UNKNOWN"}}`)},
		"/v0/meta/bases/appCalm/tables": {answer(200, `{"tables":[]}`)},
	})
	v.send("/v0/appBusy/Tasks", "", 0)
	v.shows(`cooldown \[appBusy\] of [23]\ds`)
	v.succeeds("/v0/appCalm/Tasks", "", "records")
	v.succeeds("/v0/meta/bases/appCalm/tables", "", "tables")
	v.fails("/v0/appCalm/Tasks", `{"fields":1}`, "INVALID_REQUEST_UNKNOWN")
}

func TestStripe(t *testing.T) {
	v := start(t, "stripe", "stripe", map[string][]reply{
		"/v1/customers": {
			answer(429, `{"error":{"code":"rate_limit"}}`, "Stripe-Rate-Limited-Reason", "endpoint-rate"),
			answer(429, `{"error":{"code":"lock_timeout"}}`), answer(200, `{"id":"cus_1"}`),
		},
		"/v1/charges": {answer(402, `{"error":{"type":"card_error","code":"card_declined"}}`)},
	})
	v.ends(v.send("/v1/customers", `{"metadata":{"plan":"pro"}}`, 1), true, "cus_1")
	calls := v.callsTo("/v1/customers")
	form, _ := url.ParseQuery(calls[2].body)
	if key := calls[0].header.Get("Idempotency-Key"); key == "" || calls[2].header.Get("Idempotency-Key") != key || form.Get("metadata[plan]") != "pro" {
		t.Errorf("the calls were %v", calls)
	}
	v.fails("/v1/charges", `{"amount":100}`, "card_declined")
}

func TestElevenLabs(t *testing.T) {
	v := start(t, "elevenlabs", "elevenlabs", map[string][]reply{
		"/v1/text-to-speech/voice1": {
			answer(200, "ID3 audio", "Content-Type", "audio/mpeg"),
			answer(401, `{"detail":{"status":"quota_exceeded","message":"This request exceeds your quota."}}`),
		},
		"/v1/text-to-speech/voice2/stream": {
			answer(429, `{"detail":{"status":"too_many_concurrent_requests"}}`), answer(200, "ID3 audio", "Content-Type", "audio/mpeg"),
		},
	})
	v.succeeds("/v1/text-to-speech/voice1", `{"text":"héllo"}`, "ID3")
	v.hasLeft("characters", "", 99_995, 99_995)
	v.succeeds("/v1/text-to-speech/voice2/stream", `{"text":"hi"}`, "ID3")
	v.send("/v1/text-to-speech/voice1", `{"text":"more"}`, 0)
	v.shows(`hold: HTTP 401: the credits are gone \(quota_exceeded\)`)
}

const completion = `{"choices":[{"message":{"content":"fine"},"finish_reason":"stop"}],"usage":{"total_tokens":9}}`

func TestOpenRouter(t *testing.T) {
	const body = `{"model":"vendor/model","messages":[]}`
	v := start(t, "openrouter", "openrouter", map[string][]reply{
		"/api/v1/chat/completions": {
			answer(200, "\n\n"+`{"error":{"code":429,"message":"Provider returned error"}}`),
			answer(200, `{"choices":[{"message":{"content":"fi"},"finish_reason":"error"}]}`),
			answer(200, "\n\n"+completion),
			answer(403, `{"error":{"code":403,"message":"Your input was flagged"}}`),
			answer(402, `{"error":{"code":402,"message":"Insufficient credits"}}`),
		},
	})
	v.ends(v.send("/chat/completions", body, 1), true, "fine")
	v.fails("/chat/completions", body, "flagged")
	v.send("/chat/completions", body, 0)
	v.shows(`hold: HTTP 402: the account's credit is exhausted`)
}

func TestAzureOpenAIWithEntra(t *testing.T) {
	const chat, tokens = "/openai/deployments/prod/chat/completions", "/AZURE_TENANT_ID/oauth2/v2.0/token"
	v := start(t, "azure-openai-entra", "azure", map[string][]reply{
		tokens: {answer(200, `{"token_type":"Bearer","expires_in":3599,"access_token":"eyJ0.entra-1"}`)},
		chat:   {answer(429, `{"error":{"code":"429"}}`, "Retry-After-Ms", "300"), answer(200, completion)},
	})
	for range 2 {
		v.succeeds(chat+"?api-version=2024-10-21", `{"messages":[],"max_tokens":100}`, "fine")
	}
	fetches := v.callsTo(tokens)
	form, _ := url.ParseQuery(fetches[0].body)
	if len(fetches) != 1 || form.Get("scope") != "https://cognitiveservices.azure.com/.default" || form.Get("grant_type") != "client_credentials" {
		t.Errorf("the fetches were %v", fetches)
	}
	if got := v.callsTo(chat)[2].header.Get("Authorization"); got != "Bearer eyJ0.entra-1" {
		t.Errorf("the call had %q", got)
	}
	v.hasLeft("tokens", "prod", 99_700, 99_800)
}
