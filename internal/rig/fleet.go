package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/redisurl"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// Fleet is workers for one API, which is called "api".
type Fleet struct {
	API      *mockapi.API
	RedisURL string
	Redis    redis.UniversalClient
	// Config is the path of the workers' config.
	Config  string
	Workers []*Process

	t      testredis.T
	serial int
}

// NewFleet starts an API, and no workers yet. settings is the API's keys in the
// config, in YAML's flow style.
func NewFleet(t testredis.T, redisURL string, quota mockapi.Quota, settings string) *Fleet {
	t.Helper()
	f := &Fleet{API: mockapi.Start(quota), RedisURL: redisURL, t: t}
	t.Cleanup(f.API.Close)
	f.Config = WriteFile(t, "sluice.yaml", fmt.Sprintf("apis:\n  api: {base_url: %q, %s}\n", f.API.URL, settings))
	if redisURL != "" {
		var err error
		f.Redis, _, err = redisurl.Open(redisURL)
		Must(t, err)
		t.Cleanup(func() { _ = f.Redis.Close() })
	}
	return f
}

// Must fails the test on an error.
func Must(t testredis.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// WriteFile writes a temporary file, and returns its path.
func WriteFile(t testredis.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// Start runs a command with the fleet's config and Redis.
func (f *Fleet) Start(name string, args ...string) *Process {
	f.t.Helper()
	return Start(f.t, Command(name, append([]string{"--config", f.Config, "--redis", f.RedisURL}, args...)...))
}

// Run runs such a command, which must succeed, and returns its output.
func (f *Fleet) Run(name string, args ...string) string {
	f.t.Helper()
	p := f.Start(name, args...)
	if p.Wait() != 0 {
		f.t.Fatalf("%s %v exited with %d:\n%s", name, args, p.Wait(), p.Output())
	}
	return p.Output()
}

// AddWorkers starts workers, and waits until the policy is published.
func (f *Fleet) AddWorkers(n int, args ...string) {
	f.t.Helper()
	for range n {
		f.Workers = append(f.Workers, f.Start("worker", args...))
	}
	for _, w := range f.Workers[len(f.Workers)-n:] {
		w.Await("worker started")
	}
	f.Limiter()
}

// Limiter returns the policy as the workers published it.
func (f *Fleet) Limiter() *line.Line {
	f.t.Helper()
	var spec *limit.Spec
	testredis.Eventually(f.t, time.Minute, "the policy is published", func() bool {
		spec, _ = registry.Lookup(context.Background(), f.Redis, "api")
		return spec != nil
	})
	return line.New(f.Redis, *spec)
}

// Waiting counts the tasks in line.
func (f *Fleet) Waiting() int {
	return int(f.Redis.HLen(context.Background(), script.LinePrefix("api")+"places").Val())
}

// Tasks is a number of calls to enqueue.
type Tasks struct {
	N    int
	Body mockapi.Body
	// Vary, if set, changes the body of the ith.
	Vary func(i int, body *mockapi.Body)
	// Plain sends them with asynq's own client.
	Plain   bool
	Options []asynq.Option
}

// Payload is the HTTP task for a body.
func Payload(body mockapi.Body) []byte {
	raw, _ := json.Marshal(body)
	return httptask.Payload{URL: "/call", Tenant: body.Tenant, Body: raw}.Encode()
}

// WhilePaused pauses the API for a step. Tasks that the step enqueues then all wait in line, however slow the step is.
func (f *Fleet) WhilePaused(step func()) {
	f.t.Helper()
	f.Run("worker", "pause", "api")
	step()
	f.Run("worker", "resume", "api")
}

// Enqueue sends tasks from a few goroutines. Each has the next number as its ID.
func (f *Fleet) Enqueue(tasks Tasks) {
	f.t.Helper()
	plain, ours := asynq.NewClientFromRedisClient(f.Redis), worker.NewClient(f.Redis, worker.ClientOptions{Retention: -1})
	var next atomic.Int64
	var senders sync.WaitGroup
	errs := make([]error, min(1+tasks.N/1000, 16))
	for sender := range errs {
		senders.Go(func() {
			for i := int(next.Add(1)) - 1; i < tasks.N && errs[sender] == nil; i = int(next.Add(1)) - 1 {
				body := tasks.Body
				body.ID = strconv.Itoa(f.serial + i)
				if tasks.Vary != nil {
					tasks.Vary(i, &body)
				}
				if tasks.Plain {
					_, errs[sender] = plain.Enqueue(asynq.NewTask("http:api", Payload(body)), tasks.Options...)
				} else {
					task := worker.Task{Type: "http:api", Payload: Payload(body), Policy: "api", Request: throttle.Request{Tenant: body.Tenant}}
					_, errs[sender] = ours.Enqueue(context.Background(), task, tasks.Options...)
				}
			}
		})
	}
	senders.Wait()
	f.serial += tasks.N
	for _, err := range errs {
		Must(f.t, err)
	}
}

// AwaitCalls waits until the API has taken n different tasks.
func (f *Fleet) AwaitCalls(n int, within time.Duration) mockapi.Record {
	f.t.Helper()
	for deadline := time.Now().Add(within); ; time.Sleep(20 * time.Millisecond) {
		record := f.API.Record()
		if len(record.Calls) >= n && record.Distinct() >= n {
			return record
		} else if time.Now().After(deadline) {
			logs := ""
			for _, w := range f.Workers {
				logs += fmt.Sprintf("%.3000s\n", w.Output())
			}
			f.t.Fatalf("after %v the API has seen %d of %d tasks, and %d are in line\n%s", within, record.Distinct(), n, f.Waiting(), logs)
		}
	}
}

// Drain waits until the API has taken every task that was enqueued.
func (f *Fleet) Drain(within time.Duration) mockapi.Record {
	f.t.Helper()
	return f.AwaitCalls(f.serial, within)
}
