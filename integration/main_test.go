//go:build unix

// Package integration tests the commands as real processes. The mock API's own record is the judge.
// The tag "slow" adds the tests that build other code, need a browser or wait out real leases.
package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/testredis"
)

func TestMain(m *testing.M) {
	testredis.Tune()
	logging.Disable()
	dir, err := os.MkdirTemp("", "sluice-bin-")
	if err == nil {
		err = rig.Build(dir)
	}
	code := 1
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	} else {
		code = m.Run()
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// patience covers asynq's recovery of a task whose worker is gone, which takes up to two minutes.
const patience = 4 * time.Minute

// The API forgives a second, so that a busy machine fails no test. A fleet that
// went a tenth too fast would still use that up in ten seconds.
var quota = mockapi.Quota{Rate: 20, Burst: 5, Forgiven: time.Second}

const (
	slots  = 6
	limits = "limits: [{name: requests, rate: 20/s, burst: 5}, {name: per-user, rate: 10/s, per: tenant}, {name: in-flight, concurrency: 6}]"
)

func newFleet(t *testing.T, redisURL string, workers int) *rig.Fleet {
	f := rig.NewFleet(t, redisURL, quota, limits)
	f.AddWorkers(workers)
	return f
}

// backlog enqueues ten seconds of work, from both kinds of client, and returns once it is under way.
func backlog(f *rig.Fleet) {
	for _, plain := range []bool{true, false} {
		f.Enqueue(rig.Tasks{N: 100, Plain: plain, Body: mockapi.Body{Millis: 100}, Vary: func(i int, body *mockapi.Body) { body.Tenant = fmt.Sprint(i % 4) }})
	}
	f.AwaitCalls(30, patience)
}

// drains checks that every task arrives, inside the quota, and that nothing of ours is left for good.
func drains(t *testing.T, f *rig.Fleet, repeats int) {
	t.Helper()
	f.Drain(patience)
	var left []string
	defer func() {
		if len(left) > 0 {
			t.Logf("these keys do not expire: %q", left)
		}
	}()
	testredis.Eventually(t, patience, "only keys that expire are left", func() bool {
		left = lasting(t, f)
		return len(left) == 0
	})
	if r := f.API.Record(); r.Refused > 0 || r.Repeats() > repeats {
		t.Errorf("%d calls were refused and %d repeated, want 0 and at most %d", r.Refused, r.Repeats(), repeats)
	}
}

func lasting(t *testing.T, f *rig.Fleet) (keys []string) {
	// A script with a key is run, even on a Cluster, where that key is.
	all, err := f.Redis.Eval(t.Context(), "return redis.call('KEYS', 'sluice:*')", []string{script.LimitsPrefix("api")}).StringSlice()
	if err != nil {
		return []string{err.Error()}
	}
	for _, key := range all {
		if f.Redis.TTL(t.Context(), key).Val() == -1 {
			keys = append(keys, key)
		}
	}
	return keys
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}
