package main

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

var pools = []scenario{
	{"pool", "members at 10, 20 and 30/s, and the second's key is revoked; tasks with no retries, 2 workers", 3, pool},
	{"budgets", "20 tenants with budgets, 64 calls in flight, 2 workers", 3, budgets},
	billScenario,
	{"token-turns", "two tenants whose calls cost 100 to 1, with `turns: tokens`, at 10,000 tokens/s", 3, tokenTurns},
}

func pool(t *trial) {
	var members []string
	var apis []*mockapi.API
	for _, rate := range []int{10, 20, 30} {
		api := mockapi.Start(mockapi.Quota{Rate: float64(rate), Burst: 2})
		t.Cleanup(api.Close)
		members = append(members, fmt.Sprintf("{name: m%d, base_url: %q, limits: [{name: requests, rate: %[1]d/s, burst: 2}]}", rate, api.URL))
		apis = append(apis, api)
	}
	f := t.fleet(2, mockapi.Quota{}, "pool: ["+strings.Join(members, ", ")+"]")
	f.Enqueue(rig.Tasks{N: 2500, Options: oneAttempt})
	const span = 15 * time.Second
	refused := 0
	rateFrom := func(from time.Time) (rate float64) {
		time.Sleep(time.Until(from.Add(span)))
		refused = 0
		for _, api := range apis {
			rate, refused = rate+float64(len(api.Record().Between(from, span).Calls))/span.Seconds(), refused+api.Record().Refused
		}
		return rate
	}
	t.percent("use of 60/s", rateFrom(time.Now())/60).atLeast(95)
	apis[1].Misbehave(func(mockapi.Body) int { return http.StatusUnauthorized })
	t.percent("use of 40/s, from 2 s after it", rateFrom(time.Now().Add(2*time.Second))/40).atLeast(95)
	t.count("calls on the dead key in 17 s", apis[1].Record().Faults).atMost(15)
	t.count("429s", refused).atMost(0)
	t.count("failed tasks", t.failed(f)).atMost(0)
}

func budgets(t *trial) {
	// A token costs a thousandth, so the budget is 10,000 of them. A call reserves its body's bytes and its cap.
	const tenants, budget, most, estimate = 20, 10_000, 400, 400 + 90
	f := t.fleet(2, mockapi.Quota{}, `dialect: openai, prices: {none: {input: 1000, output: 1000}},
  limits: [{name: budget, spend: 10/month, per: tenant, when_spent: fail}, {name: in-flight, concurrency: 64}]`)
	random := rand.New(rand.NewPCG(1, 14))
	uses := make([]int, 80*tenants)
	for i := range uses {
		uses[i] = 1 + random.IntN(most)
	}
	f.Enqueue(rig.Tasks{N: len(uses), Options: oneAttempt, Vary: func(i int, body *mockapi.Body) {
		body.Tenant, body.Millis, body.MaxTokens, body.Uses = fmt.Sprint("t", i%tenants), 300, most, uses[i]
	}})
	testredis.Eventually(t, 5*time.Minute, "every task has ended", func() bool { return len(f.API.Record().Calls)+t.failed(f) >= len(uses) })
	spent := map[string]int{}
	for _, call := range f.API.Record().Calls {
		spent[call.Tenant] += call.Uses
	}
	sums := slices.Sorted(maps.Values(spent))
	t.count("most calls in flight", f.API.Record().MostInFlight).atMost(64)
	t.percent("the most that a tenant spent of its budget", float64(sums[tenants-1])/budget).atMost(100)
	t.note("the most that one left, in estimates", float64(budget-sums[0])/estimate, "").atMost(1)
}

func tokenTurns(t *trial) {
	f := t.fleet(2, mockapi.Quota{}, "dialect: openai, turns: tokens, limits: [{name: tokens, rate: 10000/s, burst: 3000, unit: tokens}]")
	f.Run("worker", "pause", "api")
	f.Enqueue(rig.Tasks{N: 200, Plain: true, Body: mockapi.Body{Tenant: "large", MaxTokens: 2000, Uses: 2000}})
	f.Enqueue(rig.Tasks{N: 8000, Plain: true, Body: mockapi.Body{Tenant: "small", MaxTokens: 20, Uses: 20}})
	testredis.Eventually(t, time.Minute, "all are in line", func() bool { return f.Waiting() == 8200 })
	f.Run("worker", "resume", "api")
	used := map[string]float64{}
	for _, call := range f.AwaitCalls(5000, 5*time.Minute).Calls {
		used[call.Tenant] += float64(call.Uses)
	}
	t.percent("the difference between their tokens", math.Abs(used["large"]/used["small"]-1)).atMost(10)
}
