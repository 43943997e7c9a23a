package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

func bigPool(t *trial) {
	const members, rate, callers, tenants, models = 32, 3, 5000, 4000, 4
	const arriving, span = 10 * time.Second, 30 * time.Second
	var entries []string
	var apis []*mockapi.API
	for i := range members {
		api := mockapi.Start(mockapi.Quota{Rate: rate, Burst: 3})
		t.Cleanup(api.Close)
		limits := fmt.Sprintf("[{name: requests, rate: %d/s, burst: 2}, {name: tokens, rate: 100000/min, unit: tokens, per: model}]", rate)
		entries, apis = append(entries, fmt.Sprintf("{name: m%d, base_url: %q, limits: %s}", i, api.URL, limits)), append(apis, api)
	}
	f := t.fleet(0, mockapi.Quota{}, "dialect: openai, pool: ["+strings.Join(entries, ", ")+"]")
	both := []rig.Gateway{f.AddGateway(), f.AddGateway()}
	// SLOWLOG times a script by the clock. The less often Redis waits for a core, the nearer that is to its CPU time.
	server := redis.NewInfoCmd(context.Background(), "info", "server")
	rig.Must(t, f.Redis.Process(context.Background(), server))
	_ = exec.Command("renice", "-n", "-20", "-p", server.Item("Server", "process_id")).Run() // it needs root
	testredis.Do(t, f.Redis, "config", "set", "slowlog-log-slower-than", "5000", "slowlog-max-len", "100000")
	testredis.Do(t, f.Redis, "slowlog", "reset")

	start, before := time.Now(), t.load(f.Redis)
	stop := crowd(callers, func(ctx context.Context, i int) int {
		time.Sleep(time.Until(start.Add(arriving * time.Duration(i) / callers)))
		body := fmt.Appendf(nil, `{"model":"m%d","max_tokens":10}`, rand.IntN(models))
		return rig.Post(ctx, both[i%2].URL+"/v1/chat/completions", body,
			"Authorization", "Bearer "+rig.Token, "Sluice-Tenant", fmt.Sprint("t", i%tenants), "Sluice-Max-Wait", "1h")
	})
	time.Sleep(span + time.Second)
	used, seconds := t.since(f.Redis, before)
	bad, calls := stop(), 0
	testredis.Eventually(t, time.Minute, "they have left", func() bool { return f.Waiting() == 0 })
	for _, api := range apis {
		calls, bad = calls+len(api.Record().Between(start.Add(time.Second), span).Calls), bad+api.Record().Refused
	}
	slow, err := f.Redis.SlowLogGet(context.Background(), 100_000).Result()
	rig.Must(t, err)
	var longest time.Duration
	for _, entry := range slow {
		longest = max(longest, entry.Duration)
	}
	t.percent("quota use", float64(calls)/members/rate/span.Seconds()).atLeast(98)
	t.count("429s, from the API or a gateway", bad).atMost(0)
	t.note("the longest script", longest.Seconds()*1000, " ms").atMost(25)
	t.percent("of a core for Redis", used.cpu/1e6/seconds)
}
