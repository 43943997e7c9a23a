package mockapi_test

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/mockapi"
)

// noRefill is a rate at which a bucket gains nothing while a test runs.
const noRefill = 1e-6

func call(api *mockapi.API, body string) *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	api.ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)))
	return reply
}

func TestEachKindOfQuotaRefusesTheCallPastIt(t *testing.T) {
	const a, b = `{"tenant":"a"}`, `{"tenant":"b"}`
	for name, c := range map[string]struct {
		quota  mockapi.Quota
		bodies []string
		want   []int
	}{
		"requests": {mockapi.Quota{Rate: noRefill, Burst: 2}, []string{a, b, a}, []int{200, 200, 429}},
		"tenant":   {mockapi.Quota{TenantRate: noRefill, TenantBurst: 1}, []string{a, a, b}, []int{200, 429, 200}},
		"tokens":   {mockapi.Quota{TokenRate: 100}, []string{`{"uses":111}`, `{"uses":100}`}, []int{429, 200}},
		"window":   {mockapi.Quota{Window: 2, WindowSpan: time.Hour}, []string{a, b, b}, []int{200, 200, 429}},
	} {
		api := mockapi.Start(c.quota)
		var got []int
		for _, body := range c.bodies {
			reply := call(api, body)
			got = append(got, reply.Code)
			if reply.Code == http.StatusTooManyRequests && reply.Header().Get("Retry-After") == "" {
				t.Errorf("%s: a refusal names no wait", name)
			}
		}
		record := api.Record()
		if !slices.Equal(got, c.want) || record.Refused != 1 || len(record.Calls) != len(c.want)-1 {
			t.Errorf("%s: answered %v and recorded %+v, want %v", name, got, record, c.want)
		}
		api.Close()
	}
}

func TestHeadersCountAnotherClientsCalls(t *testing.T) {
	api := mockapi.Start(mockapi.Quota{Rate: noRefill, Burst: 5, Headers: true})
	defer api.Close()
	api.Take()
	left := call(api, "{}").Header().Get("X-Ratelimit-Remaining-Requests")
	if left != "3" {
		t.Errorf("%s of 5 requests are left after two", left)
	}
}

func TestRecordMeasuresUseAndRepeats(t *testing.T) {
	start := time.Unix(0, 0)
	var record mockapi.Record
	for second, id := range []string{"a", "b", "a", "c", "d"} {
		record.Calls = append(record.Calls, mockapi.Call{At: start.Add(time.Duration(second) * time.Second), Body: mockapi.Body{ID: id}})
	}
	// In 4 s, a burst of 2 and 2 a second allow 10 calls.
	if record.Use(2, 2) != 0.5 || record.Repeats() != 1 {
		t.Errorf("use %v and %d repeats, want 0.5 and 1", record.Use(2, 2), record.Repeats())
	}
	middle := record.Between(start.Add(time.Second), 2*time.Second)
	if len(middle.Calls) != 2 || middle.Span() != time.Second {
		t.Errorf("the two seconds from the second call hold %+v", middle.Calls)
	}
}
