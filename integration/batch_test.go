//go:build unix

package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

// job is a file of requests, and the arguments that run it.
type job struct {
	*testing.T
	out  string
	args []string
}

func newJob(t *testing.T, rows int, body string) job {
	var text strings.Builder
	for i := range rows {
		fmt.Fprintf(&text, `{"custom_id":"%d","url":"/x","body":{"id":"%d",%s}}`+"\n", i, i, body)
	}
	in := rig.WriteFile(t, "in.jsonl", text.String())
	return job{t, in + ".out", []string{in, "--api", "api", "--out", in + ".out"}}
}

func (j job) local() []string { return append([]string{"batch", "--concurrency", "4"}, j.args...) }

// has checks that the output has one whole line for each of n rows, and returns its text.
func (j job) has(n int) string {
	j.Helper()
	data, err := os.ReadFile(j.out)
	rig.Must(j, err)
	ids := map[string]bool{}
	for line := range strings.Lines(string(data)) {
		var result struct {
			ID string `json:"custom_id"`
		}
		rig.Must(j, json.Unmarshal([]byte(line), &result))
		ids[result.ID] = true
	}
	if lines := strings.Count(string(data), "\n"); lines != n || len(ids) != n {
		j.Errorf("%d lines for %d rows, want %d", lines, len(ids), n)
	}
	return string(data)
}

func exits(t *testing.T, p *rig.Process, code int, says ...string) {
	t.Helper()
	if p.Wait() != code {
		t.Errorf("exit status %d, want %d:\n%s", p.Wait(), code, p.Output())
	}
	contains(t, p.Output(), says...)
}

func TestBatchResumesAfterCtrlCAndKill(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]func(*testing.T) string{
		"embedded": func(*testing.T) string { return "" }, "shared": func(t *testing.T) string { return testredis.AnyURL(t) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, j := rig.NewFleet(t, url(t), quota, "limits: [{name: requests, rate: 20/s, burst: 5}]"), newJob(t, 150, `"millis":150`)
			run := f.Start("worker", j.local()...)
			f.AwaitCalls(20, patience)
			exits(t, f.Start("worker", j.local()...), 2, "another run is writing")
			run.Signal(os.Interrupt)
			exits(t, run, 1, "Run the same command to resume")
			j.has(len(f.API.Record().Calls))

			run = f.Start("worker", j.local()...)
			f.AwaitCalls(len(f.API.Record().Calls)+20, patience)
			run.Kill()
			f.Run("worker", j.local()...)
			j.has(150)
			if r := f.API.Record(); r.Repeats() > 4 || r.Refused > 0 {
				t.Errorf("%d calls were repeated and %d refused", r.Repeats(), r.Refused)
			}
			if f.Redis != nil && (len(f.Redis.Keys(t.Context(), "asynq:*:t:*").Val()) > 0 || f.Waiting() > 0) {
				t.Errorf("tasks are left in Redis, and %d in line", f.Waiting())
			}
		})
	}
}

func TestBatchStopsWhenItCannotWrite(t *testing.T) {
	t.Parallel()
	f, j := rig.NewFleet(t, "", mockapi.Quota{}, ""), newJob(t, 300, `"millis":1`)
	worker := rig.Command("worker", append(j.local(), "--config", f.Config)...)
	full := exec.Command("sh", append([]string{"-c", `ulimit -f 16; exec "$@"`, "sh"}, worker.Args...)...)
	full.Env = worker.Env
	exits(t, rig.Start(t, full), 1, "file too large", "Run the same command to resume")
	f.Run("worker", j.local()...)
	j.has(300)
	if f.API.Record().Repeats() > 4 {
		t.Errorf("%d calls were repeated", f.API.Record().Repeats())
	}
}

func TestRerunDoesNotGetTheDaysQuotaAgain(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t, "", mockapi.Quota{}, "limits: [{name: daily, rate: 10/day, algorithm: sliding-window}]")
	j := newJob(t, 20, `"millis":1`)
	for range 2 {
		run := f.Start("worker", j.local()...)
		run.Await("10/20 done, 0 failed")
		contains(t, run.Output(), "waiting on the limit daily")
		run.Kill()
	}
	if calls := len(f.API.Record().Calls); calls != 10 {
		t.Errorf("%d calls in a day of 10", calls)
	}
}

func TestSecondEnqueueAttachesToTheTasksOfTheFirst(t *testing.T) {
	t.Parallel()
	f, j := newFleet(t, testredis.AnyURL(t), 2), newJob(t, 80, `"millis":1`)
	first := f.Start("enqueue", j.args...)
	f.AwaitCalls(20, patience)
	// On a busy machine, the workers may keep up with the producer.
	testredis.Eventually(t, patience, "40 rows are enqueued", func() bool { return len(f.API.Record().Calls)+f.Waiting() >= 40 })
	first.Kill()
	// The kill may fall between writing some lines and deleting their tasks, which then wait to expire.
	written, _ := os.ReadFile(j.out)
	f.AwaitCalls(30, patience)
	f.Run("enqueue", j.args...)
	j.has(80)
	drains(t, f, 0)
	if len(f.Redis.Keys(t.Context(), "asynq:*:t:*").Val()) > strings.Count(string(written), "\n") {
		t.Error("collected tasks are left in Redis")
	}
}

func TestVanishedTaskGetsItsLineAndACancelledBatchResumes(t *testing.T) {
	t.Parallel()
	f, j := newFleet(t, testredis.AnyURL(t), 1), newJob(t, 20, `"millis":1`)
	f.Run("worker", "pause", "api")
	run := f.Start("enqueue", j.args...)
	testredis.Eventually(t, patience, "all are in line", func() bool { return f.Waiting() == 20 })
	contains(t, f.Run("enqueue", append(j.args, "--cancel")...), "20 tasks cancelled")
	exits(t, run, 1, "the batch was cancelled")
	j.has(0)

	run = f.Start("enqueue", j.args...)
	testredis.Eventually(t, patience, "all are in line again", func() bool { return f.Waiting() == 20 })
	inspector := asynq.NewInspectorFromRedisClient(f.Redis)
	tasks, err := inspector.ListScheduledTasks("default")
	rig.Must(t, err)
	rig.Must(t, inspector.DeleteTask("default", tasks[0].ID))
	f.Run("worker", "resume", "api")
	exits(t, run, 1, "19 of 20 rows succeeded")
	contains(t, j.has(20), "task_vanished")
	f.Run("enqueue", append(j.args, "--retry-failed")...)
	j.has(20)
	f.AwaitCalls(20, time.Second)
}

func TestRetriedBadRowsAloneAreNoOutage(t *testing.T) {
	t.Parallel()
	f, j := rig.NewFleet(t, "", mockapi.Quota{}, "limits: [{name: requests, rate: 50/s, burst: 1}]"), newJob(t, 60, `"n":1`)
	f.API.Misbehave(func(body mockapi.Body) int {
		if id, _ := strconv.Atoi(body.ID); id%4 == 0 && id < 48 {
			return http.StatusInternalServerError
		}
		return 0
	})
	for range 2 {
		exits(t, f.Start("worker", append(j.local(), "--max-retry", "0", "--retry-failed")...), 1, "48 of 60 rows succeeded, 12 failed")
	}
}

func TestTenantThatWaitsHoldsUpNoLaterRows(t *testing.T) {
	t.Parallel()
	const slow, others = 1500, 100
	f := rig.NewFleet(t, "", mockapi.Quota{}, "limits: [{name: each, rate: 1000/s, per: tenant, values: {slow: {rate: 1/h}}}]")
	var text strings.Builder
	for i := range slow + others {
		tenant := map[bool]string{true: "slow", false: fmt.Sprint("other", i%2)}[i < slow]
		fmt.Fprintf(&text, `{"tenant":%q,"url":"/x","body":{"id":"%d"}}`+"\n", tenant, i)
	}
	in := rig.WriteFile(t, "in.jsonl", text.String())
	f.Start("worker", "batch", in, "--api", "api", "--out", in+".out", "--concurrency", "4")
	if record := f.AwaitCalls(1+others, time.Minute); len(record.Calls) != 1+others {
		t.Errorf("%d calls", len(record.Calls))
	}
}
