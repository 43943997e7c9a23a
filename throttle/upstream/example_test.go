package upstream_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
)

func ExampleTransport() {
	var calls atomic.Int64
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) == 1 {
			w.Header().Set("Retry-After", "0.1")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer api.Close()

	limiter, err := throttle.NewLocal(throttle.Policy{Name: "api", Limits: []throttle.Limit{{Name: "requests", Rate: throttle.PerSecond(10)}}})
	if err != nil {
		log.Panic(err)
	}
	client := &http.Client{Transport: &upstream.Transport{Limiter: limiter, Dialect: upstream.Generic()}}
	resp, err := client.Get(api.URL)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(resp.Status, "after", calls.Load(), "calls", resp.Body.Close())
	// Output: 200 OK after 2 calls <nil>
}

// A provider that says "slow down" with a 400 needs one rule.
func ExampleDialect() {
	dialect := upstream.Generic()
	dialect.Rules = append(dialect.Rules, upstream.Rule{
		Statuses: []int{400}, Field: "error.code", Contains: "throttled",
		Class: upstream.SlowDown, Reason: "throttled", Wait: 5 * time.Second,
	})

	reply := dialect.Read(400, http.Header{}, []byte(`{"error": {"code": "THROTTLED"}}`))
	fmt.Println(reply.Class, reply.Wait, reply.Reason)
	// Output: slow down 5s HTTP 400: throttled
}

func ExampleDialect_WithRules() {
	dialect := upstream.Generic().WithRules(
		upstream.Rule{Statuses: []int{200}, Field: "base_resp.status_code", Values: []string{"1002"}, Class: upstream.SlowDown},
	)
	fmt.Println(dialect.Read(200, nil, []byte(`{"base_resp": {"status_code": 1002}}`)).Class)
	// Output: slow down
}

func ExampleDialect_WithRoutes() {
	limiter, err := throttle.NewLocal(throttle.Policy{Name: "tables", Limits: []throttle.Limit{
		{Name: "bases", Rate: throttle.PerSecond(5), Route: "records", Per: "tenant,base"},
	}})
	if err != nil {
		log.Fatal(err)
	}
	dialect, err := upstream.Generic().WithRoutes(map[string][]string{"records": {"/v0/{base}/"}})
	if err != nil {
		log.Fatal(err)
	}
	keys := dialect.Describe(limiter, "/v0/app1/Tasks", nil).Keys
	fmt.Println(keys["route"], keys["base"])
	// Output: records app1
}
