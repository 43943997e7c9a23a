package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/sluice/sluice/internal/rig"
)

const here = "integration/bench"

var withPeers bool

func runIn(dir, name string, args ...string) error {
	cmd := exec.Command(name, args...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s in %s: %w\n%s", name, dir, err, out)
	}
	return nil
}

// The Go peers are a module of their own, which keeps redis_rate out of Sluice's.
var buildPeers = sync.OnceValue(func() error {
	return runIn(filepath.Join(here, "peers"), "go", "build", "-o", filepath.Join(rig.Bin, "peers"), ".")
})

func (t *trial) peer(args ...string) *rig.Process {
	rig.Must(t, buildPeers())
	return rig.Start(t, rig.Command("peers", args...))
}

// beside is part for a comparison, which -peers=false leaves out.
func (t *trial) beside(f func(*trial)) {
	if withPeers {
		t.part(f)
	}
}

// baseline starts workers that are written by hand on asynq and redis_rate.
func (t *trial) baseline(f *rig.Fleet, workers, rate, burst int, jitter bool) {
	for range workers {
		t.peer("worker", "-redis", f.RedisURL, "-api", f.API.URL, "-rate", fmt.Sprint(rate), "-burst", fmt.Sprint(burst), fmt.Sprint("-jitter=", jitter)).Await("ready")
	}
}

// npmPeer returns whether a peer could be installed beside the built commands.
func npmPeer(name string) func() bool {
	return sync.OnceValue(func() bool {
		if !withPeers {
			return false
		}
		dir := filepath.Join(rig.Bin, name)
		err := os.CopyFS(dir, os.DirFS(filepath.Join(here, name)))
		if err == nil {
			err = runIn(dir, "npm", "install", "--no-audit", "--no-fund", "--ignore-scripts")
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, "bench:", name, "is left out, since it needs Node and npm:", err)
		}
		return err == nil
	})
}

var hasBullMQ, hasPortkey = npmPeer("bullmq"), npmPeer("portkey")

func (t *trial) bullMQ(f *rig.Fleet, args ...string) *rig.Process {
	return rig.Start(t, exec.Command("node", append([]string{filepath.Join(rig.Bin, "bullmq", "peer.mjs"), f.RedisURL}, args...)...))
}

// bullWorkers starts four workers whose queue allows so many jobs in each span of milliseconds.
func (t *trial) bullWorkers(f *rig.Fleet, jobs, millis int) {
	for range 4 {
		t.bullMQ(f, "work", f.API.URL, fmt.Sprint(jobs), fmt.Sprint(millis)).Await("ready")
	}
}

func (t *trial) bullEnqueue(f *rig.Fleet, n int, tenant string, callMillis ...int) {
	args := []string{"add", fmt.Sprint(n), tenant}
	for _, millis := range callMillis {
		args = append(args, fmt.Sprint(millis))
	}
	t.bullMQ(f, args...).Await("added")
}
