// Package testredis starts the servers that tests and the benchmark need, on
// free loopback ports.
package testredis

import (
	"bytes"
	"cmp"
	"context"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// T is the part of testing.TB that the helpers use.
type T interface {
	Helper()
	Cleanup(func())
	TempDir() string
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Program finds an installed program. Without it a test is skipped, or in CI fails.
func Program(t T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, name)
	}
	return path
}

// Missing skips a test that needs something, or in CI fails it.
func Missing(t T, name string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s is not installed", name)
	}
	t.Skipf("%s is not installed", name)
}

var handedOut sync.Map

// FreePort returns a loopback port that nothing listens on, and that this
// process has not been given before. It is below the ports that the system
// hands out, one of which another test could get before this one is used.
func FreePort(t T) string {
	t.Helper()
	const first, count, tries = 11_000, 21_000, 1000
	for range tries {
		port := strconv.Itoa(first + rand.IntN(count))
		if _, taken := handedOut.LoadOrStore(port, true); taken {
			continue
		}
		if listener, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil && listener.Close() == nil {
			return port
		}
	}
	t.Fatalf("no free port in %d tries", tries)
	return ""
}

// Eventually waits for a condition, and fails the test if it does not come.
func Eventually(t T, within time.Duration, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(within); !ok(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting after %v: %s", within, what)
		}
	}
}

// Server is a real Redis. SLUICE_TEST_REDIS_SERVER names another build to use.
type Server struct {
	Port, Addr string

	t         T
	env, args []string
	process   *exec.Cmd
	exited    chan struct{}
}

func serverProgram() string { return cmp.Or(os.Getenv("SLUICE_TEST_REDIS_SERVER"), "redis-server") }

// Start runs a Redis that keeps nothing on disk, unless the arguments say otherwise.
func Start(t T, args ...string) *Server {
	t.Helper()
	return start(t, nil, usual(t, args...))
}

// StartIn is Start with more variables in the server's environment.
func StartIn(t T, env ...string) *Server {
	t.Helper()
	return start(t, env, usual(t))
}

func usual(t T, args ...string) func(port string) []string {
	return func(port string) []string {
		return append([]string{"--port", port, "--bind", "127.0.0.1", "--save", "", "--dir", t.TempDir()}, args...)
	}
}

// StartWith runs a Redis with the arguments that args gives for its port.
func StartWith(t T, args func(port string) []string) *Server {
	t.Helper()
	return start(t, nil, args)
}

func start(t T, env []string, args func(port string) []string) *Server {
	t.Helper()
	s := &Server{t: t, env: env, Port: FreePort(t)}
	s.Addr, s.args = "127.0.0.1:"+s.Port, args(s.Port)
	t.Cleanup(s.Kill)
	s.Restart()
	return s
}

// Restart starts a killed server again, on the same port and files.
func (s *Server) Restart() {
	s.t.Helper()
	var log bytes.Buffer
	process := exec.Command(Program(s.t, serverProgram()), s.args...)
	process.Stdout, process.Stderr, process.Env = &log, &log, append(os.Environ(), s.env...)
	if err := process.Start(); err != nil {
		s.t.Fatalf("starting Redis: %v", err)
	}
	exited := make(chan struct{})
	s.process, s.exited = process, exited
	go func() {
		_ = process.Wait()
		close(exited)
	}()
	Eventually(s.t, 30*time.Second, "Redis listens", func() bool {
		select {
		case <-exited:
			s.t.Fatalf("Redis exited:\n%s", log.String())
		default:
		}
		conn, err := net.Dial("tcp", s.Addr)
		return err == nil && conn.Close() == nil
	})
}

// Kill ends the server as kill -9 does.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Process.Kill()
		<-s.exited
	}
}

// URL is the server's address as the commands take it.
func (s *Server) URL() string { return "redis://" + s.Addr }

// Client returns a client that is closed when the test ends.
func (s *Server) Client() *redis.Client { return Connect(s.t, s.Addr) }

// Connect returns a client that is closed when the test ends.
func Connect(t T, addr string) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// Do runs a command that must succeed.
func Do(t T, rdb redis.UniversalClient, args ...string) {
	t.Helper()
	words := make([]any, len(args))
	for i, arg := range args {
		words[i] = arg
	}
	if err := rdb.Do(context.Background(), words...).Err(); err != nil {
		t.Fatalf("%v: %v", args, err)
	}
}
