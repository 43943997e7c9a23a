//go:build unix

package integration

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

// keyedAPI takes one key at a time, and counts the calls that it took.
type keyedAPI struct {
	*httptest.Server
	key   atomic.Pointer[string]
	calls atomic.Int64
}

func startKeyedAPI(t *testing.T, key string) *keyedAPI {
	a := &keyedAPI{}
	a.key.Store(&key)
	a.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Api-Key") != *a.key.Load() {
			http.Error(w, "wrong key "+r.Header.Get("Api-Key"), http.StatusUnauthorized)
			return
		}
		a.calls.Add(1)
		_, _ = io.WriteString(w, `{"usage":{"prompt_tokens":10,"completion_tokens":90}}`)
	}))
	t.Cleanup(a.Close)
	return a
}

func (a *keyedAPI) awaitMore(t *testing.T, n int64) {
	t.Helper()
	want := a.calls.Load() + n
	testredis.Eventually(t, patience, "the member takes calls", func() bool { return a.calls.Load() >= want })
}

func TestKeyIsRotatedAndTheConfigReloadedWhileTasksRun(t *testing.T) {
	t.Parallel()
	east, keyFile := startKeyedAPI(t, "first-key-1"), rig.WriteFile(t, "key", "first-key-1\n")
	f := rig.NewFleet(t, testredis.AnyURL(t), mockapi.Quota{}, fmt.Sprintf(`pool: [
  {name: west, limits: [{name: requests, rate: 5/s}]},
  {name: east, base_url: %q, headers: {api-key: "${file:%s}"}, limits: [{name: requests, rate: 10/s}]}]`, east.URL, keyFile))
	f.AddWorkers(1)
	f.WhilePaused(func() { f.Enqueue(rig.Tasks{N: 900, Options: []asynq.Option{asynq.MaxRetry(0)}}) })
	east.awaitMore(t, 5)
	east.key.Store(new("second-key-2"))
	awaitStatus(t, f, "member east: held")
	contains(t, f.Run("worker", "status"), "api: at quota", "member west: open")
	rig.Must(t, os.WriteFile(keyFile, []byte("second-key-2\n"), 0o600))
	east.awaitMore(t, 10)
	awaitStatus(t, f, "member east: open")

	good, err := os.ReadFile(f.Config)
	rig.Must(t, errors.Join(err, os.WriteFile(f.Config, []byte("apis: ["), 0o600)))
	f.Workers[0].Signal(syscall.SIGHUP)
	f.Workers[0].Await("the old one stays")
	east.awaitMore(t, 5)
	rig.Must(t, os.WriteFile(f.Config, bytes.Replace(good, []byte("10/s"), []byte("500/s"), 1), 0o600))
	f.Workers[0].Signal(syscall.SIGHUP)
	testredis.Eventually(t, patience, "every task has run", func() bool { return int(east.calls.Load())+len(f.API.Record().Calls) >= 900 })
	f.Workers[0].Stop()
	if west, failed := f.API.Record(), f.Run("worker", "failed", "list"); len(west.Calls) > 250 || strings.Count(failed, "\n") > 1 || int(east.calls.Load())+len(west.Calls) != 900 {
		t.Errorf("east had %d calls and west %d, and these failed:\n%s", east.calls.Load(), len(west.Calls), failed)
	}
	if log := f.Workers[0].Output(); strings.Contains(log, "-key-") {
		t.Errorf("a key is in the log:\n%s", log)
	}
}

func TestBudgetsFailTasksAndShowInTheStatus(t *testing.T) {
	t.Parallel()
	api := startKeyedAPI(t, "")
	f := rig.NewFleet(t, testredis.AnyURL(t), mockapi.Quota{}, fmt.Sprintf(`dialect: openai, pool: [{name: only, base_url: %q}],
  prices: {m: {input: 1000, output: 1000}, cheap: {input: 0.0000025}}, limits: [{name: budget, spend: 0.50/day, per: tenant, when_spent: fail}]`, api.URL))
	f.AddWorkers(1)
	f.Workers[0].Await("prices are for a million tokens")
	row := func(tenant, model string) string {
		return fmt.Sprintf(`{"url":"/v1/chat","tenant":%q,"body":{"model":%q,"max_tokens":100}}`+"\n", tenant, model)
	}
	contains(t, f.Run("worker", "pause", "api", "--tenant", "b", "--reason", "unpaid"), "tenant b paused")
	out := filepath.Join(t.TempDir(), "out.jsonl")
	batch := f.Start("enqueue", rig.WriteFile(t, "in.jsonl", strings.Repeat(row("a", "m"), 10)+row("a", "unknown")+row("b", "m")), "--api", "api", "--out", out)
	// Each call costs 0.10 and reserves 0.13, so four fit.
	batch.Await("7 failed")
	awaitStatus(t, f, "0.40 spent")
	contains(t, f.Run("worker", "status"), "tenant b: paused: unpaid", "a pause: unpaid, for tenant b", "0.10 of 0.50")
	f.Run("worker", "resume", "api", "--tenant", "b")
	batch.Wait()
	results, err := os.ReadFile(out)
	rig.Must(t, err)
	contains(t, string(results), `the limit \"budget\" is spent for \"a\"`, `no price for the model \"unknown\"`, `"member":"only"`)
	contains(t, f.Run("worker", "status", "--json"), `"total": 0.50`)
	contains(t, f.Run("worker", "limit", "set", "api/budget", "2.50/day", "--value", "a"), "api/budget for a: 2.50/day")
	if api.calls.Load() != 5 {
		t.Errorf("the API had %d calls, want 5", api.calls.Load())
	}
}
