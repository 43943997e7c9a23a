//go:build unix

package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

const (
	threeJobs = "limits: [{name: jobs, concurrency: 3}]"
	// bySecond prices a job at 1.00 for each second that its last reply says it ran, and reserves 10.00.
	bySecond = "units: {seconds: {default: 10, reply: seconds}}, prices: {none: {each: {seconds: 1}}}"
	anHour   = 3600e3
)

func orders(n, millis int) (all []mockapi.Order) {
	for i := range n {
		all = append(all, mockapi.Order{Prompt: fmt.Sprint("scene-", i), Millis: millis, Bytes: 100_000})
	}
	return all
}

// madeOnce checks the studio's own record, and the files.
func madeOnce(t *testing.T, f *rig.JobFleet, most int, all []mockapi.Order) {
	t.Helper()
	record := f.Studio.Record()
	if record.Most() != most || record.Refused+record.Repeats()+record.Leaks > 0 {
		t.Errorf("%d jobs ran at once, want %d; %d were refused, %d repeated, and %d downloads had the key",
			record.Most(), most, record.Refused, record.Repeats(), record.Leaks)
	}
	for _, o := range all {
		if !f.HasFile(o) {
			t.Errorf("the file of %s is wrong or missing", o.Prompt)
		}
	}
	if entries, _ := os.ReadDir(f.Folder); len(entries) != len(all) {
		t.Errorf("the folder has %v, want %d files", entries, len(all))
	}
}

type jobStatus struct {
	Jobs, Failed int
	OldestJob    float64 `json:"oldest_job_seconds"`
}

func policyStatus(t *testing.T, f *rig.JobFleet) jobStatus {
	t.Helper()
	var report struct{ Policies []jobStatus }
	rig.Must(t, json.Unmarshal([]byte(f.Run("worker", "status", "--json")), &report))
	return report.Policies[0]
}

// firstOfEach has a fault strike the first call of a kind for each prompt.
func firstOfEach(statuses map[string]int) func(string, mockapi.Order) int {
	var seen sync.Map
	return func(call string, o mockapi.Order) int {
		if _, before := seen.LoadOrStore(call+o.Prompt, true); before {
			return 0
		}
		return statuses[call]
	}
}

func TestJobsAreCountedAndChargedOnceThroughBadPollsAndADeploy(t *testing.T) {
	t.Parallel()
	f := rig.NewJobFleet(t, testredis.AnyURL(t), 3, threeJobs+", "+bySecond, "")
	f.Studio.SetFault(firstOfEach(map[string]int{"poll": http.StatusTooManyRequests, "download": http.StatusForbidden}))
	f.AddWorkers(2)
	all := orders(9, 2000)
	for i, o := range all {
		f.Order(o, fmt.Sprint("tenant-", i/6))
	}
	f.Order(mockapi.Order{Prompt: "forbidden", Millis: 100}, "tenant-0")
	f.AwaitJobs(4, patience)
	f.Workers[0].Stop()
	for _, o := range all {
		rig.Must(t, f.Outcome(o.Prompt, patience))
	}
	contains(t, fmt.Sprint(f.Outcome("forbidden", patience)), "job_failed: the provider has failed the job (status is failed): the prompt was flagged")
	madeOnce(t, f, 3, all)
	if text := f.Run("worker", "status"); !strings.Contains(text, " 18.00\n") || strings.Contains(text, "running at the provider") {
		t.Errorf("want 18.00 spent and no jobs in:\n%s", text)
	}
}

func TestCancelReachesTheProviderFromTheCommandAndTheGateway(t *testing.T) {
	t.Parallel()
	f := rig.NewJobFleet(t, testredis.AnyURL(t), 3, threeJobs+", "+bySecond, "")
	gateway := strings.TrimSuffix(f.AddGateway().URL, "/proxy/api")
	send := func(method, path, body string) (int, string) {
		req, err := http.NewRequestWithContext(t.Context(), method, gateway+path, strings.NewReader(body))
		rig.Must(t, err)
		req.Header.Set("Authorization", "Bearer "+rig.Token)
		resp, err := http.DefaultClient.Do(req)
		rig.Must(t, err)
		defer func() { _ = resp.Body.Close() }()
		text, _ := io.ReadAll(resp.Body)
		return resp.StatusCode, resp.Header.Get("Location") + string(text)
	}
	if code, text := send("POST", "/proxy/api/v1/jobs", "{}"); code != http.StatusBadRequest || !strings.Contains(text, "/tasks/api") {
		t.Errorf("the proxy answered a submit with %d %s", code, text)
	}
	all := orders(3, anHour)
	f.Order(all[0], "acme")
	f.Order(all[1], "globex")
	_, reply := send("POST", "/tasks/api", string(rig.OrderPayload(all[2], "")))
	task, _, _ := strings.Cut(reply, "{")
	f.AwaitJobs(3, patience)
	if p := policyStatus(t, f); p.Jobs != 3 || p.OldestJob <= 0 {
		t.Errorf("the status shows %d jobs, the oldest for %v s", p.Jobs, p.OldestJob)
	}
	_, view := send("GET", task, "")
	contains(t, view, `"state":"running"`)

	contains(t, f.Run("worker", "cancel", "scene-0"), "1 tasks cancelled")
	contains(t, f.Run("worker", "cancel", "--tenant", "globex"), "1 tasks cancelled")
	if code, text := send("DELETE", task, ""); code != http.StatusNoContent {
		t.Errorf("DELETE gave %d %s", code, text)
	}
	for _, id := range []string{"scene-0", "scene-1", filepath.Base(task)} {
		if err := f.Outcome(id, patience); !errors.Is(err, asynq.ErrTaskNotFound) {
			t.Errorf("%s ended with %v", id, err)
		}
	}
	if running, p := f.Studio.Record().RunningAt(time.Now()), policyStatus(t, f); running > 0 || p.Jobs > 0 || p.Failed > 0 {
		t.Errorf("%d jobs still run; the status shows %d, and %d failed tasks", running, p.Jobs, p.Failed)
	}
}

func TestACancelThatNoWorkerHasSeenShowsInTheStatus(t *testing.T) {
	t.Parallel()
	f := rig.NewJobFleet(t, testredis.AnyURL(t), 3, threeJobs, "")
	f.AddWorkers(1)
	f.Order(orders(1, anHour)[0], "acme")
	f.AwaitJobs(1, patience)
	f.Workers[0].Stop()
	contains(t, f.Run("worker", "cancel", "--tenant", "acme"), "1 tasks cancelled")
	contains(t, f.Run("worker", "status", "scene-0"), "the task is cancelled", "its polls wait on a worker")
	contains(t, f.Run("worker", "cancel", "--tenant", "acme"), "What is left was cancelled before")
	contains(t, f.Run("worker", "cancel", "--tenant", "globex"), "Nothing unfinished has that name")
}

func writeOrders(t *testing.T, all []mockapi.Order) string {
	var lines []string
	for _, o := range all {
		lines = append(lines, string(rig.OrderPayload(o, "")))
	}
	return rig.WriteFile(t, "orders.jsonl", strings.Join(lines, "\n"))
}

func TestAStoppedBatchTakesUpItsJobsAgain(t *testing.T) {
	for name, c := range map[string]struct {
		signal   os.Signal
		redisURL func(testredis.T) string
	}{
		"killed with no Redis": {syscall.SIGKILL, func(testredis.T) string { return "" }},
		"killed on a Redis":    {syscall.SIGKILL, testredis.AnyURL},
		"interrupted":          {syscall.SIGINT, func(testredis.T) string { return "" }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := rig.NewJobFleet(t, c.redisURL(t), 3, threeJobs+", "+bySecond, "")
			all := orders(6, 1500)
			// The first jobs cannot be seen to end until the second run, which must have their IDs by then.
			var polled sync.Map
			var waits atomic.Int64
			f.Studio.SetFault(func(call string, o mockapi.Order) int {
				if _, before := polled.LoadOrStore(o.Prompt+call, true); call == "poll" && !before {
					waits.Add(1)
					return http.StatusBadGateway
				}
				return 0
			})
			input := writeOrders(t, all)
			args := []string{"batch", input, "--api", "api", "--out", input + ".out", "--table", input + ".csv"}
			first := f.Start("worker", args...)
			testredis.Eventually(t, patience, "three jobs have been polled", func() bool { return waits.Load() >= 3 })
			first.Signal(c.signal)
			first.Wait()
			if c.signal == syscall.SIGINT {
				contains(t, first.Output(), "3 jobs are still at the provider")
			}
			changed := f.Start("worker", append([]string{"batch", writeOrders(t, orders(6, 1))}, args[2:]...)...)
			changed.Wait()
			contains(t, changed.Output(), "has left 3 jobs at the provider, whose rows have changed")
			contains(t, f.Run("worker", args...), "6 of 6 rows succeeded")
			madeOnce(t, f, 3, all)
			table, _ := os.ReadFile(input + ".csv")
			contains(t, string(table), "custom_id,file,size,type,error\r\nscene-0,"+f.Folder+"/scene-0.mp4,100000,video/mp4,\r\n")
			results, _ := os.ReadFile(input + ".out")
			if _, err := os.Stat(input + ".out.jobs"); err == nil || strings.Count(string(results), `"spend":1.50`) != 6 {
				t.Errorf("the notes are left (%v), or a row was not charged 1.50:\n%s", err, results)
			}
		})
	}
}

func TestABatchKilledDuringASubmitSaysSoAndDoesNotRepeatIt(t *testing.T) {
	for name, c := range map[string]struct{ settings, want string }{
		"with no idempotency": {threeJobs, `"code":"outcome_unknown"`},
		"with a key":          {threeJobs + ", idempotency_header: Idempotency-Key", `"status":"succeeded"`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := rig.NewJobFleet(t, "", 3, c.settings, "")
			f.Studio.SetFault(firstOfEach(map[string]int{"submit": mockapi.Hang}))
			input := writeOrders(t, orders(1, 100))
			args := []string{"batch", input, "--api", "api", "--out", input + ".out"}
			first := f.Start("worker", args...)
			f.AwaitJobs(1, patience)
			first.Kill()
			f.Start("worker", args...).Wait()
			results, _ := os.ReadFile(input + ".out")
			contains(t, string(results), c.want)
			if jobs := f.Studio.Record().Jobs; len(jobs) != 1 {
				t.Fatalf("%d jobs were paid for", len(jobs))
			}
			contains(t, f.Run("worker", append(args, "--retry-failed")...), "1 of 1 rows succeeded")
		})
	}
}

func TestABatchStopsPayingForOutputsThatItCannotKeep(t *testing.T) {
	t.Parallel()
	f := rig.NewJobFleet(t, "", 3, threeJobs, "")
	input := writeOrders(t, orders(100, 1))
	p := f.Start("worker", "batch", input, "--api", "api", "--out", input+".out", "--save-from", "video")
	p.Wait()
	contains(t, p.Output(), "stopped early, since the outputs of 20 rows in a row were not kept: the reply has no output at video")
	if paid := len(f.Studio.Record().Jobs); paid > 40 {
		t.Errorf("%d jobs were paid for", paid)
	}
}

func TestAJobWhoseMemberLeavesThePoolEndsItsCall(t *testing.T) {
	t.Parallel()
	f := rig.NewJobFleet(t, testredis.AnyURL(t), 3, threeJobs+", pool: [{name: east}]", "")
	f.AddWorkers(1)
	f.Order(orders(1, anHour)[0], "")
	f.AwaitJobs(1, patience)
	config, err := os.ReadFile(f.Config)
	rig.Must(t, errors.Join(err, os.WriteFile(f.Config, []byte(strings.Replace(string(config), "east", "west", 1)), 0o600)))
	f.Workers[0].Signal(syscall.SIGHUP)
	contains(t, fmt.Sprint(f.Outcome("scene-0", patience)), "its member has left the pool")
	if p := policyStatus(t, f); p.Jobs != 0 {
		t.Errorf("the status shows %d jobs", p.Jobs)
	}
}

func TestRetryingARowWhoseDownloadFailedPaysNothing(t *testing.T) {
	for _, command := range [][]string{{"worker", "batch"}, {"enqueue"}} {
		t.Run(command[0], func(t *testing.T) {
			t.Parallel()
			f := rig.NewJobFleet(t, testredis.AnyURL(t), 3, threeJobs, "")
			if command[0] == "enqueue" {
				f.AddWorkers(1)
			}
			f.Studio.SetFault(firstOfEach(map[string]int{"download": http.StatusBadGateway}))
			all := orders(1, 50)
			input := writeOrders(t, all)
			args := append(command[1:], input, "--api", "api", "--out", input+".out", "--max-retry", "0")
			f.Start(command[0], args...).Wait()
			results, _ := os.ReadFile(input + ".out")
			contains(t, string(results), `"code":"download_failed"`)
			contains(t, f.Run(command[0], append(args, "--retry-failed")...), "1 of 1 rows succeeded")
			madeOnce(t, f, 1, all)
		})
	}
}

func TestAJobWhoseTenantHasLeftFailsAtOnce(t *testing.T) {
	t.Parallel()
	var hasLeft atomic.Bool
	lookup := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if hasLeft.Load() {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		_, _ = io.WriteString(w, `{"headers": {"X-Account": "the-tenants-token"}, "expires_in": 1}`)
	}))
	t.Cleanup(lookup.Close)
	f := rig.NewJobFleet(t, testredis.AnyURL(t), 1, "credentials: {lookup: {url: "+lookup.URL+"}}, limits: [{name: jobs, concurrency: 1}]", "")
	f.AddWorkers(1)
	f.Order(mockapi.Order{Prompt: "long", Millis: 3_600_000}, "leaver")
	f.AwaitJobs(1, patience)
	hasLeft.Store(true)
	contains(t, fmt.Sprint(f.Outcome("long", time.Minute)), "job_failed", `unknown tenant "leaver"`)
}
