package worker_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
	"github.com/sluice/sluice/worker"
	"github.com/sluice/sluice/worker/workertest"
)

func ExampleJob() {
	polls := 0
	render := worker.Job[string]{
		Submit: func(_ context.Context, task *asynq.Task) (id string, err error) {
			fmt.Printf("submitting %q\n", task.Payload())
			return "job-7", nil
		},
		Poll: func(_ context.Context, task *asynq.Task, id string) (done bool, err error) {
			polls++
			if polls < 2 {
				return false, nil
			}
			_, err = fmt.Fprintf(task.ResultWriter(), "videos/%s.mp4", id)
			return true, err
		},
	}
	limiter, _ := throttle.NewLocal(throttle.Policy{Name: "video", Limits: []throttle.Limit{{Name: "jobs", Concurrency: 1}}})

	// A server takes it as server.Handle("render", limiter, render.Handler()). Here each attempt is made by hand.
	ctx := workertest.WithSteps(context.Background())
	for range 3 {
		outcome := workertest.Run(ctx, limiter, render.Handler(), worker.Task{Type: "render", Payload: []byte("a heron")})
		probe, _ := limiter.Peek(ctx, throttle.Request{})
		fmt.Printf("waits: %v, slot free: %v, result: %q\n", outcome.Deferred, probe.Allowed, outcome.Result)
	}
	// Output:
	// submitting "a heron"
	// waits: true, slot free: false, result: ""
	// waits: true, slot free: false, result: ""
	// waits: false, slot free: true, result: "videos/job-7.mp4"
}

var twoJobs = throttle.Limit{Name: "jobs", Concurrency: 2}

// farm is a provider whose jobs end after some polls. A job's ID is its task's.
type farm struct {
	mu sync.Mutex
	// pollsNeeded is 0 for jobs that run until they are cancelled.
	pollsNeeded              int
	submits, polls, canceled map[string]int
	running                  map[string]bool
	most                     int
}

func newFarm(pollsNeeded int) *farm {
	return &farm{pollsNeeded: pollsNeeded, submits: map[string]int{}, polls: map[string]int{}, canceled: map[string]int{}, running: map[string]bool{}}
}

func (f *farm) job() worker.Job[string] {
	return worker.Job[string]{Submit: f.submit, Poll: f.poll, Cancel: f.cancel, Every: 10 * time.Millisecond}
}

func (f *farm) submit(ctx context.Context, _ *asynq.Task) (string, error) {
	id, _ := asynq.GetTaskID(ctx)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.submits[id]++
	f.running[id] = true
	f.most = max(f.most, len(f.running))
	return id, nil
}

func (f *farm) poll(_ context.Context, _ *asynq.Task, id string) (bool, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.polls[id]++
	if f.canceled[id] > 0 {
		delete(f.running, id)
		return true, fmt.Errorf("it was canceled: %w", asynq.SkipRetry)
	}
	done := f.pollsNeeded > 0 && f.polls[id] >= f.pollsNeeded
	if done {
		delete(f.running, id)
	}
	return done, nil
}

func (f *farm) cancel(_ context.Context, _ *asynq.Task, id string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.canceled[id]++
	return nil
}

func (f *farm) count(of map[string]int, id string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return of[id]
}

func (s *shop) serveJobs(job worker.Job[string]) (stop func()) {
	server := s.server()
	server.Handle("call", s.limiter, job.Handler())
	return s.run(server)
}

func (s *shop) jobsAndSlots(jobs, slots int64) {
	s.Helper()
	testredis.Eventually(s, time.Minute, fmt.Sprintf("%d jobs run, and %d slots are taken", jobs, slots), func() bool {
		status, err := line.Of(s.limiter).Status(s.Context(), limit.Request{})
		return err == nil && status.Jobs == jobs && status.Levels[0].Used == slots
	})
}

func (s *shop) failsWith(id, text string) {
	s.Helper()
	if err := s.wait(id); err == nil || !strings.Contains(err.Error(), text) {
		s.Fatalf("%s ended with %v, want %q", id, err, text)
	}
}

func TestJobsKeepTheirSlotsThroughBadPollsAndARestart(t *testing.T) {
	onBoth(t, twoJobs, func(s *shop) {
		f := newFarm(4)
		job, troubles := f.job(), []error{&throttle.CooldownError{Wait: 50 * time.Millisecond}, errors.New("HTTP 500"), worker.Snooze(20 * time.Millisecond)}
		var seen sync.Map
		job.Poll = func(ctx context.Context, task *asynq.Task, id string) (bool, error) {
			if _, before := seen.LoadOrStore(id, true); !before && id < "3" {
				return false, troubles[id[0]-'0']
			}
			return f.poll(ctx, task, id)
		}
		stop := s.serveJobs(job)
		for id := range 9 {
			s.send(fmt.Sprint(id), asynq.MaxRetry(0))
		}
		s.ok(s.wait("3"))
		stop()
		s.serveJobs(job)
		for id := range 9 {
			if err := s.wait(fmt.Sprint(id)); err != nil || f.count(f.submits, fmt.Sprint(id)) != 1 {
				s.Fatalf("job %d ended with %v after %d submits", id, err, f.count(f.submits, fmt.Sprint(id)))
			}
		}
		if f.most != 2 {
			s.Fatalf("at most %d jobs ran at once, want 2", f.most)
		}
		s.jobsAndSlots(0, 0)
	})
}

func TestWaitingJobsHoldNoHandler(t *testing.T) {
	onBoth(t, throttle.Limit{Name: "jobs", Concurrency: 100}, func(s *shop) {
		s.handlers = 1
		job := newFarm(0).job()
		job.Every = time.Hour
		s.serveJobs(job)
		for id := range 40 {
			s.send(fmt.Sprint(id))
		}
		s.jobsAndSlots(40, 40)
		if status, err := s.client.Get(s.Context(), "", "7"); err != nil || status.State != worker.StateRunning {
			s.Fatalf("Get gave %+v, %v", status, err)
		}
	})
}

func TestASubmitGoesAgainOnlyIfItSurelyStartedNothing(t *testing.T) {
	for name, c := range map[string]struct {
		first      error
		idempotent bool
		submits    int
	}{
		"refused":    {first: &throttle.CooldownError{Wait: time.Millisecond}, submits: 2},
		"marked":     {first: fmt.Errorf("no route: %w", worker.ErrNotSubmitted), submits: 2},
		"cut":        {first: errors.New("the connection was cut"), submits: 1},
		"idempotent": {first: errors.New("the connection was cut"), idempotent: true, submits: 2},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, throttle.Limit{Name: "jobs", Concurrency: 1}, func(s *shop) {
				f := newFarm(1)
				job := f.job()
				job.Idempotent = c.idempotent
				job.Submit = func(ctx context.Context, task *asynq.Task) (string, error) {
					id, err := f.submit(ctx, task)
					if f.count(f.submits, id) == 1 {
						return "", c.first
					}
					return id, err
				}
				s.serveJobs(job)
				s.send("t")
				if c.submits == 1 {
					s.failsWith("t", "outcome_unknown: the connection was cut")
					s.jobsAndSlots(0, 1)
				} else {
					s.ok(s.wait("t"))
					s.jobsAndSlots(0, 0)
				}
				if f.count(f.submits, "t") != c.submits {
					s.Fatalf("it was submitted %d times, want %d", f.count(f.submits, "t"), c.submits)
				}
			})
		})
	}
}

func TestOnlyAnOperatorsRetryOfAFailedJobSubmitsAgain(t *testing.T) {
	onBoth(t, twoJobs, func(s *shop) {
		f := newFarm(1)
		job := f.job()
		job.Poll = func(ctx context.Context, task *asynq.Task, id string) (bool, error) {
			_, _ = f.poll(ctx, task, id)
			switch polls := f.count(f.polls, id); {
			case id == "download" && polls < 3:
				return true, errors.New("the link has expired")
			case id == "job" && polls < 2:
				return true, fmt.Errorf("the prompt was refused: %w", asynq.SkipRetry)
			}
			return true, nil
		}
		s.serveJobs(job)
		s.send("download", asynq.MaxRetry(1))
		s.send("job")
		s.failsWith("download", "the link has expired")
		s.failsWith("job", "job_failed: the prompt was refused")
		s.jobsAndSlots(0, 0)
		for id, submits := range map[string]int{"download": 1, "job": 2} {
			s.ok(s.inspector.RunTask("default", id))
			if err := s.wait(id); err != nil || f.count(f.submits, id) != submits {
				s.Fatalf("%s ended with %v after %d submits, want %d", id, err, f.count(f.submits, id), submits)
			}
		}
	})
}

func TestCancelReachesAWaitingTaskAndARunningJob(t *testing.T) {
	onBoth(t, throttle.Limit{Name: "jobs", Concurrency: 1}, func(s *shop) {
		f := newFarm(0)
		job := f.job()
		job.Every = time.Hour
		s.serveJobs(job)
		s.send("running")
		s.jobsAndSlots(1, 1)
		s.send("waiting")
		s.inLine(1)
		testredis.Eventually(s, time.Minute, "the task waits", func() bool {
			status, _ := s.client.Get(s.Context(), "", "waiting")
			return status.State == worker.StateWaiting
		})
		for _, id := range []string{"waiting", "running"} {
			s.ok(s.client.Cancel(s.Context(), "", id))
			if err := s.wait(id); !errors.Is(err, asynq.ErrTaskNotFound) {
				s.Fatalf("%s ended with %v", id, err)
			}
		}
		s.jobsAndSlots(0, 0)
		s.inLine(0)
		if f.count(f.canceled, "running") != 1 || f.count(f.submits, "waiting") != 0 {
			s.Fatalf("the cancels are %v, and the submits %v", f.canceled, f.submits)
		}
		if err := s.client.Cancel(s.Context(), "", "running"); !errors.Is(err, asynq.ErrTaskNotFound) {
			s.Fatalf("cancelling it again gave %v", err)
		}
	})
}

func TestCancelKeepsAJobThatHasFinished(t *testing.T) {
	onBoth(t, twoJobs, func(s *shop) {
		f := newFarm(1)
		job := f.job()
		job.Every = time.Hour
		s.serveJobs(job)
		s.send("t")
		testredis.Eventually(s, time.Minute, "the job waits for its poll", func() bool {
			info, err := s.inspector.GetTaskInfo("default", "t")
			return err == nil && info.State == asynq.TaskStateRetry && f.count(f.submits, "t") == 1
		})
		s.ok(s.client.Cancel(s.Context(), "", "t"))
		if err := s.wait("t"); err != nil || f.count(f.canceled, "t") != 0 {
			s.Fatalf("it ended with %v after %d cancels", err, f.count(f.canceled, "t"))
		}
		if err := s.client.Cancel(s.Context(), "", "t"); !errors.Is(err, worker.ErrTooLate) {
			s.Fatalf("cancelling a task that is done gave %v", err)
		}
	})
}

func TestATimeoutCanBeToldFromOtherFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job := newFarm(0).job()
		job.Timeout, job.Cancel = time.Minute, nil
		limiter, _ := throttle.NewLocal(throttle.Policy{Name: "video", Limits: []throttle.Limit{twoJobs}})
		ctx := workertest.WithSteps(t.Context())
		workertest.Run(ctx, limiter, job.Handler(), worker.Task{Type: "call"})
		time.Sleep(time.Minute + time.Second)
		if outcome := workertest.Run(ctx, limiter, job.Handler(), worker.Task{Type: "call"}); !errors.Is(outcome.Err, worker.ErrJobTimeout) {
			t.Errorf("got %+v", outcome)
		}
	})
}

func TestATimeoutCancelsTheJobIfItCan(t *testing.T) {
	for want, canCancel := range map[string]bool{"and was cancelled": true, "and may still run": false} {
		t.Run(want, func(t *testing.T) {
			onBoth(t, twoJobs, func(s *shop) {
				f := newFarm(0)
				job := f.job()
				job.Timeout = time.Second
				if !canCancel {
					job.Cancel = nil
				}
				s.serveJobs(job)
				s.send("t")
				s.failsWith("t", "job_timeout: the job has not ended within its timeout, 1s, "+want)
				s.jobsAndSlots(0, 0)
			})
		})
	}
}

func TestAJobsCallsThroughOneTransportArePacedApartAndChargedOnce(t *testing.T) {
	onBoth(t, roomy, func(s *shop) {
		var submits, polls atomic.Int64
		api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.Method == http.MethodPost && submits.Add(1) == 1:
				w.WriteHeader(http.StatusServiceUnavailable)
			case r.Method == http.MethodPost || polls.Add(1)%2 == 1:
				_, _ = io.WriteString(w, `{"id":"r","object":"response","status":"queued"}`)
			default:
				_, _ = io.WriteString(w, `{"id":"r","object":"response","status":"completed","usage":{"input_tokens":10,"output_tokens":20}}`)
			}
		}))
		defer api.Close()
		budget, err := throttle.ParseBudget("1/month")
		s.ok(err)
		s.limiter, err = throttle.New(s.rdb, throttle.Policy{
			Name: "api", Limits: []throttle.Limit{{Name: "jobs", Concurrency: 1}, {Name: "budget", Spend: budget}},
			Prices: map[string]throttle.Price{"m": {Input: 1e6, Output: 1e6, MaxOutput: 1000}},
		})
		s.ok(err)
		client := &http.Client{Transport: &upstream.Transport{Limiter: s.limiter, Dialect: upstream.OpenAI(), Base: api.Client().Transport}}
		call := func(ctx context.Context, method, body string) (string, error) {
			req, _ := http.NewRequestWithContext(ctx, method, api.URL+"/v1/responses", strings.NewReader(body))
			resp, err := client.Do(req)
			if err != nil {
				return "", err
			}
			defer func() { _ = resp.Body.Close() }()
			if text, err := io.ReadAll(resp.Body); err != nil || resp.StatusCode == http.StatusOK {
				return string(text), err
			}
			return "", errors.New(resp.Status)
		}
		s.serveJobs(worker.Job[string]{
			Every: 10 * time.Millisecond,
			Submit: func(ctx context.Context, _ *asynq.Task) (string, error) {
				return call(ctx, "POST", `{"model":"m","input":"hi"}`)
			},
			Poll: func(ctx context.Context, _ *asynq.Task, _ string) (bool, error) {
				text, err := call(ctx, "GET", "")
				return strings.Contains(text, "completed"), err
			},
		})
		for _, id := range []string{"a", "b"} {
			s.send(id)
		}
		s.ok(errors.Join(s.wait("a"), s.wait("b")))
		s.jobsAndSlots(0, 0)
		status, err := line.Of(s.limiter).Status(s.Context(), limit.Request{})
		if used := status.Levels[1].Used; err != nil || used != 60 || submits.Load() != 3 {
			s.Fatalf("%d billionths are spent after %d submits, want 60 after 3 (%v)", used, submits.Load(), err)
		}
	})
}
