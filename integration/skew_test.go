//go:build unix && slow

package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

// skewedWorker builds a worker whose wall clock is off by SKEW_SECONDS. Go reads
// the clock past any library that could fake it, so package time is overlaid.
func skewedWorker(t *testing.T) string {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	rig.Must(t, err)
	path := filepath.Join(strings.TrimSpace(string(root)), "src", "time", "time.go")
	source, err := os.ReadFile(path)
	rig.Must(t, err)
	const reading = "sec, nsec, mono := runtimeNow()\n"
	if !strings.Contains(string(source), reading) || strings.Contains(path, "toolchain@") {
		t.Skipf("this Go's %s cannot be overlaid", path)
	}
	patched := strings.NewReplacer(reading, reading+"sec += skew\n", "import (", "import (\n\"syscall\"").Replace(string(source)) +
		`var skew = func() int64 { text, _ := syscall.Getenv("SKEW_SECONDS"); n, _ := atoi(text); return int64(n) }()`
	overlay, _ := json.Marshal(map[string]map[string]string{"Replace": {path: rig.WriteFile(t, "time.go", patched)}})
	binary := filepath.Join(t.TempDir(), "worker")
	rig.Go(t, ".", nil, "build", "-gcflags=all=-N -l -dwarf=false", "-overlay", rig.WriteFile(t, "overlay.json", string(overlay)), "-o", binary, rig.Module+"/cmd/worker")
	return binary
}

func TestWorkerClocksDisagree(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t, testredis.Start(t).URL(), quota, limits)
	binary := skewedWorker(t)
	for _, skew := range []int{-20, 20} {
		cmd := exec.Command(binary, "--config", f.Config, "--redis", f.RedisURL)
		cmd.Env = []string{fmt.Sprint("SKEW_SECONDS=", skew)}
		w := rig.Start(t, cmd)
		w.Await("worker started")
		var line struct{ TS string }
		_ = json.NewDecoder(strings.NewReader(w.Output())).Decode(&line)
		if at, err := time.Parse("2006-01-02T15:04:05Z0700", line.TS); err != nil || (time.Until(at)-time.Duration(skew)*time.Second).Abs() > 10*time.Second {
			t.Fatalf("the clock is not off by %d s: %s", skew, w.Output())
		}
		f.Workers = append(f.Workers, w)
	}
	backlog(f)
	drains(t, f, 0)
}
