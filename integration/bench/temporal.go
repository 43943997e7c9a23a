package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

// temporalSettings turn fairness on. One partition is the setting under which its order and its rate are most exact.
var temporalSettings = []string{
	"activity.enableStandalone=true", "history.enableChasm=true", "history.enableTransitionHistory=true",
	"matching.useNewMatcher=true", "matching.enableFairness=true",
	"matching.numTaskqueueReadPartitions=1", "matching.numTaskqueueWritePartitions=1",
}

var hasTemporal = sync.OnceValue(func() bool {
	if !withPeers {
		return false
	}
	_, err := exec.LookPath("temporal")
	if err == nil {
		err = runIn(filepath.Join(here, "peers"), "go", "build", "-o", filepath.Join(rig.Bin, "temporal-peer"), "./temporal")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench: Temporal is left out, since it needs its command temporal:", err)
	}
	return err == nil
})

// startTemporal runs a development server, and returns its address.
func (t *trial) startTemporal() string {
	port := testredis.FreePort(t)
	args := []string{"server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port, "--log-level", "error"}
	for _, setting := range temporalSettings {
		args = append(args, "--dynamic-config-value", setting)
	}
	rig.Start(t, exec.Command("temporal", args...)).Await("Server:")
	return "127.0.0.1:" + port
}

// temporalAdd enqueues a tenant's tasks, and returns when it began to.
func (t *trial) temporalAdd(server string, n int, tenant string) time.Time {
	p := rig.Start(t, rig.Command("temporal-peer", "-server", server, "-add", fmt.Sprint(n), "-tenant", tenant))
	code := p.Wait()
	var nanos int64
	if _, err := fmt.Sscan(p.Output(), &nanos); code != 0 || err != nil {
		t.Fatalf("%s", p.Output())
	}
	return time.Unix(0, nanos)
}

// temporalFair is the scenario fair. A queue's rate has no setting for the burst, so this API allows a second's worth.
func temporalFair(t *trial) {
	const rate, span = 50, 10 * time.Second
	f, server := rig.NewFleet(t, "", mockapi.Quota{Rate: rate, Burst: rate}, ""), t.startTemporal()
	t.temporalAdd(server, 5000, "busy")
	for range 4 {
		rig.Start(t, rig.Command("temporal-peer", "-server", server, "-api", f.API.URL, "-rate", fmt.Sprint(rate))).Await("ready")
	}
	time.Sleep(5 * time.Second)
	start := t.temporalAdd(server, 10, "quiet")
	t.note("Temporal: the 10 are done after", t.awaitTenant(f, "quiet", 10, start), " s")
	time.Sleep(span)
	t.percent("Temporal: quota use", float64(len(f.API.Record().Between(start, span).Calls))/(rate*span.Seconds()))
	t.count("Temporal: 429s", f.API.Record().Refused)
}
