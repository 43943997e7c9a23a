package rig

import (
	"os"
	"os/exec"

	"github.com/sluice/sluice/internal/testredis"
)

// GoRun runs a main package of the module in dir. Where coverage is wanted, that package's is kept.
func GoRun(t testredis.T, dir, main string) string {
	t.Helper()
	if coverDir == "" {
		return Go(t, dir, nil, "run", main)
	}
	return Go(t, dir, []string{"GOCOVERDIR=" + coverDir}, "run", "-cover", "-coverpkg="+main, main)
}

// Go runs the go command, which must succeed, and returns its output. It runs
// at a low priority, so that a build does not starve the tests beside it.
func Go(t testredis.T, dir string, env []string, args ...string) string {
	t.Helper()
	cmd := exec.Command("nice", append([]string{"-n", "15", "go"}, args...)...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("go %v: %v\n%s", args, err, out)
	}
	return string(out)
}
