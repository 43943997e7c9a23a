// Package rig runs real worker processes against a real Redis and a mock API,
// for the integration tests and the benchmark.
package rig

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sluice/sluice/internal/testredis"
)

// Module is the import path of the project.
const Module = "github.com/sluice/sluice"

// Bin is the folder that Build filled.
var Bin string

// coverDir, if set, is the folder to which the commands write their statement coverage.
var coverDir = os.Getenv("SLUICE_TEST_COVERDIR")

// Build builds both commands into a folder.
func Build(dir string) error {
	Bin = dir
	args := []string{"build", "-ldflags=-s -w", "-o", dir + string(filepath.Separator)}
	if coverDir != "" {
		args = append(args, "-cover", "-coverpkg="+Module+"/...")
		// The go command has pointed this at a folder that it deletes.
		if err := os.Setenv("GOCOVERDIR", coverDir); err != nil {
			return err
		}
	}
	if out, err := exec.Command("go", append(args, Module+"/cmd/...")...).CombinedOutput(); err != nil {
		return fmt.Errorf("building the commands: %w\n%s", err, out)
	}
	return nil
}

// Command is one of the built commands, with none of the user's own settings.
func Command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(Bin, name), args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "SLUICE_CONFIG=") || strings.HasPrefix(entry, "SLUICE_REDIS=") || strings.HasPrefix(entry, "KUBERNETES_")
	})
	return cmd
}

// Process is a running program, which is killed when the test ends.
type Process struct {
	Cmd *exec.Cmd

	t      testredis.T
	output lockedBuffer
	exited chan struct{}
}

type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

// Start runs a program.
func Start(t testredis.T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Cmd: cmd, t: t, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &p.output, &p.output, time.Second
	if err := cmd.Start(); err != nil {
		t.Fatalf("starting %s: %v", cmd.Path, err)
	}
	go func() {
		_ = cmd.Wait() // Wait reports the status
		close(p.exited)
	}()
	t.Cleanup(p.end)
	return p
}

// end kills the process. A killed program writes no coverage, so when that is wanted it is first asked to stop.
func (p *Process) end() {
	if coverDir != "" {
		p.Signal(syscall.SIGTERM)
		select {
		case <-p.exited:
		case <-time.After(3 * time.Second):
		}
	}
	p.Kill()
}

// Output is what the process has written so far, to either stream.
func (p *Process) Output() string {
	p.output.mu.Lock()
	defer p.output.mu.Unlock()
	return p.output.text.String()
}

// Await waits until the process has written something.
func (p *Process) Await(text string) {
	p.t.Helper()
	testredis.Eventually(p.t, time.Minute, "the output has "+text, func() bool {
		exited, found := p.Exited(), strings.Contains(p.Output(), text)
		if exited && !found {
			p.t.Fatalf("%s exited before it wrote %q:\n%s", p.Cmd.Path, text, p.Output())
		}
		return found
	})
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Signal sends a signal, if the process still runs.
func (p *Process) Signal(s os.Signal) { _ = p.Cmd.Process.Signal(s) }

// Wait returns the exit status.
func (p *Process) Wait() int {
	<-p.exited
	return p.Cmd.ProcessState.ExitCode()
}

// Kill is kill -9.
func (p *Process) Kill() {
	p.Signal(os.Kill)
	p.Wait()
}

// Stop is a graceful shutdown, which must succeed.
func (p *Process) Stop() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	if p.Wait() != 0 {
		p.t.Fatalf("%s exited with %d:\n%s", p.Cmd.Path, p.Wait(), p.Output())
	}
}
