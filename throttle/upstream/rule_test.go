package upstream

import (
	"strings"
	"testing"
	"time"
)

func TestOwnRulesComeFirstOnAnyStatus(t *testing.T) {
	d := Generic().WithRules(
		Rule{Statuses: []int{403}, Field: "0.errorCode", Contains: "request_limit", Class: QuotaSpent, Wait: time.Hour},
		Rule{Field: "base_resp.status_code", Values: []string{"1002", "1039"}, Class: SlowDown},
		Rule{Field: "error", Values: []string{"already_reacted"}, Class: Accepted},
		Rule{Statuses: []int{409}, Class: Accepted},
		Rule{Header: "X-Reason", Contains: "burst", Class: SlowDown},
		Rule{Statuses: []int{400}, Contains: "<Code>Busy", Class: Transient},
		Rule{Statuses: []int{200}, Field: "errors.#.code", Values: []string{"LOCKED"}, Class: Transient},
		Rule{Statuses: []int{201}, Field: "warnings", Class: Failed},
		Rule{Event: "stalled", Class: Transient},
	)
	padding := `"data":"` + strings.Repeat("x", 2*maxErrorBytes) + `",`
	for _, c := range []struct {
		status       int
		header, body string
		class        Class
		wait         time.Duration
	}{
		{403, "", `[{"errorCode":"REQUEST_LIMIT_EXCEEDED"}]`, QuotaSpent, time.Hour},
		{403, "X-Ratelimit-Remaining: 0", `[{"errorCode":"REQUEST_LIMIT_EXCEEDED"}]`, QuotaSpent, time.Hour},
		{403, "Retry-After: 9", `[{"errorCode":"REQUEST_LIMIT_EXCEEDED"}]`, QuotaSpent, 9 * time.Second},
		{403, "", `[{"errorCode":"INSUFFICIENT_ACCESS"}]`, Failed, 0},
		{200, "", `{"base_resp":{"status_code":1002}}`, SlowDown, 0},
		{500, "", `{"base_resp":{"status_code":"1039"}}`, SlowDown, 0},
		{200, "", `{` + padding + `"base_resp":{"status_code":1002.0}}`, SlowDown, 0},
		{200, stream, "data: {}\n\ndata: {\"base_resp\":{\"status_code\":1002}}\n\n", SlowDown, 0},
		{200, "", `{"base_resp":{"status_code":10020}}`, Accepted, 0},
		{200, "", `{"ok":false,"error":"already_reacted"}`, Accepted, 0},
		{200, "", `{"ok":false,"error":"channel_not_found"}`, Failed, 0},
		{409, "", "", Accepted, 0},
		{200, "X-Reason: jira-burst-based", "", SlowDown, 0},
		{400, "", "<Error><Code>Busy</Code></Error>", Transient, 0},
		{200, "", `{"errors":[{"code":"OTHER"},{"code":"locked"}]}`, Transient, 0},
		{201, "", `{"warnings":[]}`, Accepted, 0},
		{201, "", `{"warnings":["cut"]}`, Failed, 0},
		{200, stream, "event: stalled\ndata: {}\n\n", Transient, 0},
	} {
		if got := d.Read(c.status, headerOf(c.header), []byte(c.body)); got.Class != c.class || got.Wait != c.wait || got.Down {
			t.Errorf("%d %s %.80s: got %+v", c.status, c.header, c.body, got)
		}
	}
}

func TestHoldHasTheProvidersCode(t *testing.T) {
	for body, want := range map[string]string{
		`{"detail":{"status":"quota_exceeded"}}`:                      noCredit + " (quota_exceeded)",
		`[{"errorCode":"INVALID_SESSION_ID"}]`:                        keyRefused + " (INVALID_SESSION_ID)",
		`{"error":{"code":401,"status":"UNAUTHENTICATED"}}`:           keyRefused + " (UNAUTHENTICATED)",
		`{"error":{"code":"sk-a1b2c3d4e5f6"},"code":"no key, sorry"}`: keyRefused,
	} {
		if got := Generic().Read(401, nil, []byte(body)).Reason; got != "HTTP 401: "+want {
			t.Errorf("%s: got %q", body, got)
		}
	}
}
