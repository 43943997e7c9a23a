//go:build unix

package integration

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hibiken/asynq"
	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// halfDone is what the second release left in Redis and on the disk. Its results' expiries were then moved to 2100.
//
//   - The tenant trial has spent 0.0013 of a budget of its own, and acme 0.0039. The ledger has those in 2026-12.
//   - enqueue --out was killed in a batch of six rows. Two are collected, one is only answered, and three wait behind a pause.
//   - The task talk has stored one step, and waits for a retry.
const halfDone = "testdata/v2-work"

// halfDoneRedis has the clock of the Redis that stored the budgets, so that their window is still open.
func halfDoneRedis(t *testing.T) *testredis.Server {
	t.Parallel()
	server := redisWithFakeTime(t, "TZ=UTC", "FAKETIME=@2026-06-15 12:01:00")
	restore(t, server.Client(), halfDone+"/redis.json")
	return server
}

func TestTheSecondReleasesBudgetsAndBatchGoOn(t *testing.T) {
	s := shopOn(t, halfDoneRedis(t).URL(), "api: {base_url: $URL, "+shopPrices+
		", limits: [{name: requests, rate: 1/2s, burst: 1}, {name: budget, spend: 1/month, per: tenant, when_spent: fail}]}")
	s.says("spend --month 2026-12 --by tenant --csv", `^api,acme,0.0039,0.00\napi,trial,0.0013,0.00$`)
	s.says("status row-5", "a pause: upgrading")
	s.Run("worker", "resume", "api")

	dir := t.TempDir()
	rig.Must(t, os.CopyFS(dir, os.DirFS(halfDone)))
	out := filepath.Join(dir, "out.jsonl")
	contains(t, s.Run("enqueue", filepath.Join(dir, "rows.jsonl"), "--api", "api", "--out", out), "6 of 6 rows succeeded")
	results, err := os.ReadFile(out)
	rig.Must(t, err)
	for i, want := range []int{0, 0, 0, 1, 1, 1} {
		id := fmt.Sprint("row-", i+1)
		if calls, lines := s.callsOf(id), strings.Count(string(results), `"`+id+`"`); calls != want || lines != 1 {
			t.Errorf("%s has %d calls, want %d, and %d lines of results", id, calls, want, lines)
		}
	}

	s.feed("api", 1, order{ID: "too-dear", tenant: "trial"})
	s.says("failed list", `too-dear-1 .*the limit "budget" is spent for "trial"`)
	s.says("status api", `acme +0.9931 of 1.00 +0.0069 spent`, `trial +0.0017 of 0.003`)
}

func TestTheSecondReleasesStepsAreNotRunAgain(t *testing.T) {
	rdb := halfDoneRedis(t).Client()
	limiter, err := throttle.New(rdb, throttle.Policy{Name: "audio", Limits: []throttle.Limit{{Name: "requests", Rate: throttle.PerMinute(500)}}})
	rig.Must(t, err)
	server := worker.NewServer(rdb, worker.Config{Queues: map[string]int{"audio": 1}, Options: worker.Options{Logger: zap.NewNop()}})
	server.Handle("summarise", limiter, asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		text, err := worker.Step(ctx, "transcribe", func(context.Context) (string, error) { return "paid for again", nil })
		if err == nil {
			_, err = io.WriteString(task.ResultWriter(), text)
		}
		return err
	}))
	rig.Must(t, asynq.NewInspectorFromRedisClient(rdb).RunTask("audio", "talk"))
	ctx, stop := context.WithTimeout(t.Context(), patience)
	stopped := make(chan error)
	go func() { stopped <- server.Run(ctx) }()
	result, err := worker.NewClient(rdb, worker.ClientOptions{}).Wait(ctx, "audio", "talk")
	stop()
	rig.Must(t, <-stopped)
	if err != nil || string(result) != "the words of talk.mp3" {
		t.Errorf("the task ended with %q, %v", result, err)
	}
}
