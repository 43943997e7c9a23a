//go:build unix && slow

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

// These are the commits of format versions 1 and 2.
const firstRelease, secondRelease = "15bfc27", "1d71289"

var building sync.Mutex

// released builds the commands of a release, once, and returns their folder.
func released(t *testing.T, commit string) string {
	building.Lock()
	defer building.Unlock()
	bin, dir := filepath.Join(rig.Bin, commit), t.TempDir()
	if _, err := os.Stat(bin); err == nil {
		return bin
	} else if exec.Command("git", "-C", "..", "archive", "-o", filepath.Join(dir, "source.tar"), commit).Run() != nil {
		testredis.Missing(t, "the commit "+commit)
	}
	rig.Must(t, exec.Command("tar", "-C", dir, "-xf", filepath.Join(dir, "source.tar")).Run())
	rig.Go(t, dir, nil, "build", "-o", bin+"/", "./cmd/...")
	return bin
}

func TestUpgradeRecipe(t *testing.T) { testRecipes(t, released(t, firstRelease)) }

func TestRollingUpgradeFromTheFirstReleaseAndBack(t *testing.T) {
	t.Parallel()
	bin := released(t, firstRelease)
	f := rig.NewFleet(t, testredis.Start(t).URL(), quota, limits)
	old := func(name string, args ...string) *rig.Process {
		return rig.Start(t, exec.Command(filepath.Join(bin, name), append(args, "--config", f.Config, "--redis", f.RedisURL)...))
	}
	sent := 0
	// Each stage adds tasks from the old enqueue, from today's client and from plain asynq, and lets half of them run.
	stage := func() {
		rows := ""
		for i := range 40 {
			rows += string(rig.Payload(mockapi.Body{ID: fmt.Sprint("old-", sent+i), Tenant: fmt.Sprint(i % 4), Millis: 100})) + "\n"
		}
		if p := old("enqueue", rig.WriteFile(t, "rows.jsonl", rows), "--api", "api", "--max-retry", "0"); p.Wait() != 0 {
			t.Fatal(p.Output())
		}
		for _, plain := range []bool{true, false} {
			f.Enqueue(rig.Tasks{N: 40, Plain: plain, Options: []asynq.Option{asynq.MaxRetry(0)}, Vary: func(i int, body *mockapi.Body) { body.Tenant = fmt.Sprint(i % 4) }})
		}
		sent += 120
		f.AwaitCalls(sent-60, patience)
	}
	first, second := old("worker"), old("worker")
	f.Limiter()
	stage()
	first.Signal(syscall.SIGTERM)
	f.AddWorkers(1)
	stage()
	second.Stop()
	stage()
	old("worker").Await("worker started")
	stage()
	f.AwaitCalls(sent, patience)
	drains(t, f, 0)
	spentNoRetry(t, f)
}

func TestBudgetsCarryOverFromTheSecondReleaseWhileItsWorkersRun(t *testing.T) {
	t.Parallel()
	// A call reserves 0.16, so each release's calls wait for the other's refunds.
	f, chat := rig.NewChatFleet(t, testredis.Start(t).URL(), "dialect: openai, limits: [{name: budget, spend: 1/month, when_spent: fail}]")
	old := rig.Start(t, exec.Command(filepath.Join(released(t, secondRelease), "worker"), "--config", f.Config, "--redis", f.RedisURL))
	const each = 30
	send := func(account string) {
		for range each {
			body := mockapi.NewChatBody(account, 90)
			body.Millis, body.Options = 200, &mockapi.StreamOptions{IncludeUsage: true}
			f.EnqueueChat(body)
		}
	}
	send("before")
	f.SettledBooks(patience)
	send("during")
	f.AddWorkers(1)
	send("during")
	f.SettledBooks(patience)
	old.Stop()
	send("after")
	books := f.SettledBooks(patience)
	if want := int64(4 * each * 1_000_000); chat.Total() != want || books.Total != want || books.Spent != want {
		t.Errorf("the API billed %d, want %d, and Sluice has %+v", chat.Total(), want, books)
	}
}
