//go:build unix

package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

// shop is a fleet as its operator meets it: one worker with the page, and an API that answers each call as its order says.
type shop struct {
	*rig.Fleet
	t *testing.T
	// page is the worker's address.
	page string

	mu    sync.Mutex
	calls map[string]int
	// outage is the status of every reply, or 0.
	outage int
}

// order is a call's body. A call costs 0.001 at shopPrices, and reserves somewhat more.
type order struct {
	ID        string `json:"id"`
	Model     string `json:"model"`
	MaxTokens int    `json:"max_tokens"`
	Status    int    `json:"status,omitempty"`
	Code      string `json:"code,omitempty"`
	Millis    int    `json:"millis,omitempty"`
	Wait      int    `json:"wait,omitempty"`

	tenant, member string
}

const shopPrices = "dialect: openai, prices: {m: {input: 10, output: 10}, large: {input: 10, output: 10}}"

// openShop takes the config's apis, in which $URL stands for the API's address. One of them is called api.
func openShop(t *testing.T, apis string, args ...string) *shop {
	t.Parallel()
	return shopOn(t, testredis.AnyURL(t), apis, args...)
}

func shopOn(t *testing.T, redisURL, apis string, args ...string) *shop {
	s := &shop{Fleet: rig.NewFleet(t, redisURL, mockapi.Quota{}, ""), t: t, calls: map[string]int{}}
	api := httptest.NewServer(s)
	t.Cleanup(api.Close)
	s.Config = rig.WriteFile(t, "shop.yaml", "apis:\n  "+strings.ReplaceAll(apis, "$URL", api.URL)+"\n")
	port := testredis.FreePort(t)
	s.page = "http://127.0.0.1:" + port
	s.AddWorkers(1, append(args, "--listen", port)...)
	return s
}

func (s *shop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var o order
	_ = json.NewDecoder(r.Body).Decode(&o) // any other body is a plain call
	s.mu.Lock()
	s.calls[o.ID]++
	o.Status = max(o.Status, s.outage)
	s.mu.Unlock()
	time.Sleep(time.Duration(o.Millis) * time.Millisecond)
	w.Header().Set("Content-Type", "application/json")
	if r.Header.Get("Authorization") == "Bearer revoked-key" {
		o.Status, o.Code = http.StatusUnauthorized, "invalid_api_key"
	}
	if o.Status == 0 {
		_, _ = io.WriteString(w, `{"usage":{"prompt_tokens":10,"completion_tokens":90}}`)
		return
	}
	if o.Wait > 0 {
		w.Header().Set("Retry-After", fmt.Sprint(o.Wait))
	}
	w.WriteHeader(o.Status)
	_, _ = fmt.Fprintf(w, `{"error":{"message":"a reply's words%s","code":%q}}`, strings.Repeat(" and more", 50), o.Code)
}

func (s *shop) callsOf(id string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[id]
}

func (s *shop) breakDown(status int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outage = status
}

// feed enqueues a file of so many rows like an order, whose custom_ids are as in ID-1. It returns the batch's ID.
func (s *shop) feed(api string, n int, o order, flags ...string) string {
	s.t.Helper()
	var rows strings.Builder
	stem := o.ID
	o.MaxTokens = 150
	if o.Model == "" {
		o.Model = "m"
	}
	for i := range n {
		o.ID = fmt.Sprint(stem, "-", i+1)
		body, _ := json.Marshal(o)
		rows.Write(httptask.Payload{CustomID: o.ID, URL: "/call", Tenant: o.tenant, Member: o.member, Body: body}.Encode())
		rows.WriteString("\n")
	}
	words := strings.Fields(s.Run("enqueue", append(flags, rig.WriteFile(s.t, "rows.jsonl", rows.String()), "--api", api)...))
	return words[len(words)-1]
}

// eventually reads a text until it matches every pattern, and returns it.
func (s *shop) eventually(read func() string, patterns ...string) string {
	s.t.Helper()
	for start := time.Now(); ; time.Sleep(300 * time.Millisecond) {
		text, missing := read(), ""
		for _, pattern := range patterns {
			if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
				missing = pattern
			}
		}
		if missing == "" {
			return text
		}
		if time.Since(start) > time.Minute {
			s.t.Fatalf("no %s in:\n%s", missing, text)
		}
	}
}

// says runs a subcommand of worker until its output matches every pattern.
func (s *shop) says(command string, patterns ...string) string {
	s.t.Helper()
	return s.eventually(func() string {
		p := s.Start("worker", strings.Fields(command)...)
		p.Wait()
		return p.Output()
	}, patterns...)
}

// serves fetches a path from the worker until the reply matches every pattern.
func (s *shop) serves(path string, patterns ...string) string {
	s.t.Helper()
	return s.eventually(func() string {
		_, text := fetch(s.t, s.page+path)
		return text
	}, patterns...)
}

func lacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q is in:\n%s", part, text)
		}
	}
}

// nextMonth is when a monthly budget has room again, as the status words it.
func nextMonth() string {
	now := time.Now().UTC()
	return time.Date(now.Year(), now.Month()+1, 1, 0, 0, 0, 0, time.UTC).Format("until 2006-01-02 15:04 UTC")
}
