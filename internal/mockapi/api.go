// Package mockapi is an API on loopback that enforces a quota and records every
// call, for the quickstart, the tests and the benchmark. It shares no code with
// the limiter that it judges.
package mockapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"time"
)

// Quota is what the API allows. A field that is zero sets no limit.
type Quota struct {
	// Rate, Burst and the like are token buckets, with rates a second.
	Rate, Burst             float64
	TenantRate, TenantBurst float64
	// TokenRate holds one second's worth, and is charged what a call uses.
	TokenRate float64
	// Window is the most calls in any span of WindowSpan.
	Window     int
	WindowSpan time.Duration
	// Forgiven is the timing noise that is not held against a caller. The default is 100 ms.
	Forgiven time.Duration
	// Headers has replies carry OpenAI's quota headers.
	Headers bool
}

// Body is a call's JSON, which says how the API is to answer it.
type Body struct {
	ID     string `json:"id,omitempty"`
	Tenant string `json:"tenant,omitempty"`
	// Millis is how long the call takes, and Status its answer if it is within the quota.
	Millis    int `json:"millis,omitempty"`
	Status    int `json:"status,omitempty"`
	MaxTokens int `json:"max_tokens,omitempty"`
	Uses      int `json:"uses,omitempty"`
}

// API is a running server.
type API struct {
	*httptest.Server
	quota Quota

	mu       sync.Mutex
	requests bucket
	tokens   bucket
	tenants  map[string]*bucket
	inFlight int
	record   Record
	fault    func(Body) int
}

// Start starts an API.
func Start(q Quota) *API {
	q.Forgiven = cmp.Or(q.Forgiven, 100*time.Millisecond)
	a := &API{quota: q, requests: q.bucket(q.Rate, q.Burst), tokens: q.bucket(q.TokenRate, q.TokenRate), tenants: map[string]*bucket{}}
	a.Server = httptest.NewServer(a)
	return a
}

type bucket struct {
	rate, size, level float64
	at                time.Time
}

func (q Quota) bucket(rate, burst float64) bucket {
	size := burst + rate*q.Forgiven.Seconds()
	return bucket{rate, size, size, time.Now()}
}

// lacks refills the bucket, and returns the seconds until n fits.
func (b *bucket) lacks(n float64, now time.Time) float64 {
	if b.rate == 0 {
		return 0
	}
	b.level, b.at = min(b.level+now.Sub(b.at).Seconds()*b.rate, b.size), now
	return max(n-b.level, 0) / b.rate
}

func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var body Body
	_ = json.NewDecoder(r.Body).Decode(&body) // any other body is a plain call
	w.Header().Set("Content-Type", "application/json")
	if status := a.faultFor(body); status != 0 {
		w.WriteHeader(status)
		return
	}
	if wait := a.admit(body, w.Header()); wait > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(wait))))
		w.WriteHeader(http.StatusTooManyRequests)
		_, _ = fmt.Fprint(w, `{"error":{"code":"rate_limit_exceeded"}}`)
		return
	}
	select {
	case <-time.After(time.Duration(body.Millis) * time.Millisecond):
	case <-r.Context().Done():
	}
	a.mu.Lock()
	a.inFlight--
	a.mu.Unlock()
	w.WriteHeader(cmp.Or(body.Status, http.StatusOK))
	id, _ := json.Marshal(body.ID)
	_, _ = fmt.Fprintf(w, `{"id":%s,"usage":{"total_tokens":%d}}`+"\n", id, body.Uses)
}

// Misbehave has fault see each call first, one at a time. It returns a status with which to fail it, or 0.
func (a *API) Misbehave(fault func(Body) int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.fault = fault
}

func (a *API) faultFor(body Body) (status int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.fault != nil {
		status = a.fault(body)
		if status != 0 {
			a.record.Faults++
		}
	}
	return status
}

// admit charges a call, or returns the seconds that it must wait.
func (a *API) admit(body Body, header http.Header) (wait float64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now, q, calls := time.Now(), a.quota, a.record.Calls
	tenant := a.tenants[body.Tenant]
	if tenant == nil {
		tenant = new(q.bucket(q.TenantRate, q.TenantBurst))
		a.tenants[body.Tenant] = tenant
	}
	wait = max(a.requests.lacks(1, now), tenant.lacks(1, now), a.tokens.lacks(float64(body.Uses), now))
	if q.Window > 0 && len(calls) >= q.Window {
		wait = max(wait, calls[len(calls)-q.Window].At.Add(q.WindowSpan-q.Forgiven).Sub(now).Seconds())
	}
	if wait > 0 {
		a.record.Refused++
	} else {
		a.requests.level, tenant.level, a.tokens.level = a.requests.level-1, tenant.level-1, a.tokens.level-float64(body.Uses)
		a.inFlight++
		a.record.Calls, a.record.MostInFlight = append(calls, Call{now, body}), max(a.record.MostInFlight, a.inFlight)
	}
	if missing := a.requests.size - a.requests.level; q.Headers {
		header.Set("X-Ratelimit-Limit-Requests", fmt.Sprint(int(q.Burst)))
		header.Set("X-Ratelimit-Remaining-Requests", fmt.Sprint(int(max(q.Burst-missing, 0))))
		header.Set("X-Ratelimit-Reset-Requests", time.Duration(min(missing, q.Burst)/q.Rate*1e9).Round(time.Millisecond).String())
	}
	return wait
}

// Take spends one request for another client, if there is one to spend.
func (a *API) Take() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.requests.lacks(1, time.Now()) == 0 {
		a.requests.level--
	}
}

// Record returns what the API has seen so far.
func (a *API) Record() Record {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.record
}
