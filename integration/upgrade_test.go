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

// firstRelease is the commit of format version 1.
const firstRelease = "15bfc27"

var building sync.Mutex

// released builds the commands of the first release, once, and returns their folder.
func released(t *testing.T) string {
	building.Lock()
	defer building.Unlock()
	bin, dir := filepath.Join(rig.Bin, firstRelease), t.TempDir()
	if _, err := os.Stat(bin); err == nil {
		return bin
	} else if exec.Command("git", "-C", "..", "archive", "-o", filepath.Join(dir, "source.tar"), firstRelease).Run() != nil {
		testredis.Missing(t, "the commit "+firstRelease)
	}
	rig.Must(t, exec.Command("tar", "-C", dir, "-xf", filepath.Join(dir, "source.tar")).Run())
	rig.Go(t, dir, nil, "build", "-o", bin+"/", "./cmd/...")
	return bin
}

func TestUpgradeRecipe(t *testing.T) { testRecipes(t, released(t)) }

func TestRollingUpgradeFromTheFirstReleaseAndBack(t *testing.T) {
	t.Parallel()
	bin := released(t)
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
