package main

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

var gateways = []scenario{
	{"gateway-shared", "500 callers of 5 tenants on two gateways, and a sixth's backlog of tasks, share 50/s", 3, sharedGateways},
	{"gateway-speed", "a chat request through the gateway when no limit binds", 5, gatewaySpeed},
	{"gateway-pool", "5,000 callers of 4,000 tenants arrive at two gateways within 10 s; 32 members at 3/s, 4 models", 3, bigPool},
	{"gateway-crowd", "500 and then 5,000 callers wait on one gateway, at 20/s", 3, gatewayCrowd},
}

// crowd has callers repeat a call until stop, which returns how many answers were no 200.
func crowd(callers int, call func(ctx context.Context, i int) int) (stop func() int) {
	ctx, cancel := context.WithCancel(context.Background())
	var bad atomic.Int64
	var running sync.WaitGroup
	for i := range callers {
		running.Go(func() {
			for ctx.Err() == nil {
				if call(ctx, i) != http.StatusOK && ctx.Err() == nil {
					bad.Add(1)
				}
			}
		})
	}
	return func() int {
		cancel()
		running.Wait()
		return int(bad.Load())
	}
}

func sharedGateways(t *trial) {
	f := t.bucketFleet(1, 50, 5)
	both := []rig.Gateway{f.AddGateway(), f.AddGateway()}
	f.Enqueue(rig.Tasks{N: 2000, Body: mockapi.Body{Tenant: "tasks"}})
	stop := crowd(500, func(ctx context.Context, i int) int {
		return both[i%2].Call(ctx, mockapi.Body{Tenant: fmt.Sprint("t", i%5)})
	})
	const span = 30 * time.Second
	from, slowest, bad := time.Now().Add(2*time.Second), time.Duration(0), 0
	for i := 0; time.Since(from) < span; i++ {
		time.Sleep(time.Second)
		start := time.Now()
		if both[i%2].Call(context.Background(), mockapi.Body{Tenant: "urgent"}, "Sluice-Priority", "5") != http.StatusOK {
			bad++
		}
		slowest = max(slowest, time.Since(start))
	}
	bad += stop()
	record, turns := f.API.Record(), map[string]float64{"tasks": 0, "t0": 0, "t1": 0, "t2": 0, "t3": 0, "t4": 0}
	for _, call := range record.Between(from, span).Calls {
		turns[call.Tenant]++
	}
	delete(turns, "urgent")
	counts := slices.Sorted(maps.Values(turns))
	t.percent("quota use", float64(len(record.Between(from, span).Calls))/50/span.Seconds()).atLeast(98)
	t.count("429s, from the API or a gateway", record.Refused+bad).atMost(0)
	t.percent("the fewest turns of a tenant, against the most", counts[0]/counts[len(counts)-1]).atLeast(95)
	t.note("the slowest reply at a higher priority", slowest.Seconds(), " s").atMost(0.3)
}

const chatRequest = `{"model":"m","max_tokens":100,"messages":[{"role":"user","content":"Say a few words about canals and their locks."}]}`

// contender is a proxy under test. rate is in requests a second.
type contender struct {
	url     string
	header  []string
	rate    float64
	latency []time.Duration
}

func (c *contender) call(ctx context.Context, _ int) int {
	return rig.Post(ctx, c.url+"/v1/chat/completions", []byte(chatRequest), c.header...)
}

// takeTurn adds a part to the rate with 64 callers, and to the latencies with one.
func (c *contender) takeTurn(t *trial, parts float64) {
	var done atomic.Int64
	start := time.Now()
	stop := crowd(64, func(ctx context.Context, i int) int {
		defer done.Add(1)
		return c.call(context.WithoutCancel(ctx), i)
	})
	time.Sleep(time.Second)
	if stop() > 0 {
		t.Fatalf("%s has failed some calls", c.url)
	}
	c.rate += float64(done.Load()) / time.Since(start).Seconds() / parts
	for range 100 {
		start := time.Now()
		c.call(context.Background(), 0)
		c.latency = append(c.latency, time.Since(start))
	}
}

func (c *contender) median() float64 {
	return slices.Sorted(slices.Values(c.latency))[len(c.latency)/2].Seconds() * 1000
}

func gatewaySpeed(t *trial) {
	f := t.fleet(0, mockapi.Quota{}, "dialect: openai, headers: {Authorization: Bearer sk-0123456789}, limits: [{name: requests, rate: 1000000/s}]")
	ours := &contender{url: f.AddGateway().URL, header: []string{"Authorization", "Bearer " + rig.Token}}
	bare, portkey, all := &contender{}, &contender{}, []*contender{ours}
	if withPeers {
		address := "127.0.0.1:" + testredis.FreePort(t)
		t.peer("proxy", "-redis", f.RedisURL, "-api", f.API.URL, "-listen", address).Await("ready")
		bare.url, all = "http://"+address, append(all, bare)
	}
	if hasPortkey() {
		port := testredis.FreePort(t)
		cmd := exec.Command("node", filepath.Join(rig.Bin, "portkey/node_modules/@portkey-ai/gateway/build/start-server.js"), "--port="+port, "--headless")
		cmd.Env = append(os.Environ(), "NODE_ENV=production")
		rig.Start(t, cmd).Await("Ready")
		portkey.url, all = "http://127.0.0.1:"+port, append(all, portkey)
		portkey.header = []string{"Authorization", "Bearer k", "X-Portkey-Provider", "openai", "X-Portkey-Custom-Host", f.API.URL + "/v1"}
	}
	const warmUps, turns = 2, 6
	for turn := range warmUps + turns {
		for _, c := range all {
			if turn == warmUps {
				c.rate, c.latency = 0, nil
			}
			c.takeTurn(t, turns)
		}
	}
	t.note("requests a second, 64 callers", ours.rate, "")
	t.note("median latency, one caller", ours.median(), " ms")
	if withPeers {
		t.percent("requests a second against a bare `ReverseProxy`", ours.rate/bare.rate).atLeast(60)
	}
	if hasPortkey() {
		t.note("requests a second against Portkey's gateway", ours.rate/portkey.rate, "×").atLeast(8)
		t.note("latency against Portkey's", ours.median()/portkey.median(), "×").atMost(0.5)
	}
}

func gatewayCrowd(t *trial) {
	f := t.bucketFleet(0, 20, 2)
	g := f.AddGateway()
	var commands []float64
	var peak float64
	for _, callers := range []int{500, 5000} {
		stop := crowd(callers, func(ctx context.Context, i int) int {
			return g.Call(ctx, mockapi.Body{Tenant: fmt.Sprint("t", i%10)}, "Sluice-Max-Wait", "1h")
		})
		testredis.Eventually(t, time.Minute, "they wait", func() bool { return f.Waiting() > callers-20 })
		before := t.load(f.Redis)
		time.Sleep(10 * time.Second)
		load, seconds := t.since(f.Redis, before)
		commands, peak = append(commands, load.commands/seconds), peakMB(g.Process)
		t.count(fmt.Sprint("calls that failed, of ", callers), stop()).atMost(0)
		testredis.Eventually(t, time.Minute, "they have left", func() bool { return f.Waiting() == 0 })
	}
	t.note("peak memory", peak, " MB").atMost(150)
	t.note("Redis commands a second, larger against smaller", commands[1]/commands[0], "×").atMost(1.3)
}
