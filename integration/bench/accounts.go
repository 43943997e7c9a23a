package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

var accountsScenario = scenario{
	"accounts", "300 customers at 1/s each, with tokens from a lookup; the first 10 are spent for 29 minutes; tasks with no retries, 2 workers", 3, accounts,
}

func accounts(t *trial) {
	const customers, spent, each, span = 300, 10, 45, 30 * time.Second
	api := mockapi.Start(mockapi.Quota{TenantRate: 1, TenantBurst: 2})
	t.Cleanup(api.Close)
	var fetches, intoSpent atomic.Int64
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		customer, _ := strconv.Atoi(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer token-of-"))
		switch {
		case r.URL.Path == "/token":
			fetches.Add(1)
			_, _ = fmt.Fprintf(w, `{"headers": {"Authorization": "Bearer token-of-%s"}}`, r.FormValue("tenant"))
		case customer < spent:
			intoSpent.Add(1)
			w.Header().Set("Retry-After", "1740")
			w.WriteHeader(http.StatusTooManyRequests)
		default:
			api.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(front.Close)
	f := rig.NewFleet(t, testredis.Start(t).URL(), mockapi.Quota{}, "")
	f.Config = rig.WriteFile(t, "sluice.yaml", fmt.Sprintf(
		`apis: {api: {base_url: %q, credentials: {lookup: {url: "%[1]s/token"}}, limits: [{name: each, rate: 1/s, burst: 2, per: tenant}]}}`, front.URL))
	f.AddWorkers(2)
	f.Run("worker", "pause", "api")
	f.Enqueue(rig.Tasks{N: customers * each, Options: oneAttempt, Vary: func(i int, body *mockapi.Body) { body.Tenant = strconv.Itoa(i % customers) }})
	f.Run("worker", "resume", "api")
	start := time.Now()
	time.Sleep(span)
	record := api.Record().Between(start, span)
	t.percent("the others' use of their quotas", record.Use(customers-spent, 2*(customers-spent))).atLeast(95)
	t.count("their 429s", record.Refused).atMost(0)
	t.count("calls of the spent", int(intoSpent.Load()))
	t.count("fetches", int(fetches.Load())).atMost(2 * customers)
	t.count("failed tasks", t.failed(f)).atMost(0)
}
