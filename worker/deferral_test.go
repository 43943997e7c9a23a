package worker_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
	"github.com/sluice/sluice/worker"
)

func TestAdoptedServerNeverSeesADeferral(t *testing.T) {
	onBoth(t, roomy, func(s *shop) {
		var failures, delays, reports atomic.Int64
		core, logs := observer.New(zap.WarnLevel)
		pacer := worker.NewPacer(s.rdb, worker.Options{Logger: zap.New(core)})
		mux := asynq.NewServeMux()
		mux.Handle("call", pacer.Wrap(s.limiter, s.counted(func(ctx context.Context, _ *asynq.Task) error {
			if id, _ := asynq.GetTaskID(ctx); id == "flaky" && s.ran(id) == 1 {
				return errors.New("boom")
			}
			return nil
		})))
		server := asynq.NewServer(pacer.Adopt(asynq.Config{
			IsFailure:      func(error) bool { return failures.Add(1) > 0 },
			RetryDelayFunc: func(int, error, *asynq.Task) time.Duration { return time.Duration(delays.Add(1)) },
			ErrorHandler:   asynq.ErrorHandlerFunc(func(context.Context, *asynq.Task, error) { reports.Add(1) }),
		}))
		s.pause()
		s.ok(server.Start(mux))
		defer server.Shutdown()
		s.send("flaky", asynq.MaxRetry(1))
		for i := range 100 {
			s.send(fmt.Sprint(i), asynq.MaxRetry(i%2))
		}
		s.inLine(101)
		s.resume()
		for i := range 100 {
			s.succeeds(fmt.Sprint(i), 1)
		}
		s.succeeds("flaky", 2)
		counted := s.rdb.Get(s.Context(), "asynq:{default}:failed").Val()
		if failures.Load() != 1 || delays.Load() != 1 || reports.Load() != 1 || counted != "1" || logs.Len() != 0 {
			s.Errorf("IsFailure %d, RetryDelayFunc %d, ErrorHandler %d, asynq's count %s, want 1 each; logs: %v",
				failures.Load(), delays.Load(), reports.Load(), counted, logs.All())
		}
	})
}

func TestRealFailuresGetExactlyTheirAttempts(t *testing.T) {
	onBoth(t, throttle.Limit{Name: "requests", Rate: throttle.PerSecond(3), Burst: 1}, func(s *shop) {
		s.serve(func(context.Context, *asynq.Task) error { return errors.New("boom") })
		for retries := range 3 {
			s.send(fmt.Sprint(retries), asynq.MaxRetry(retries))
		}
		for retries := range 3 {
			err := s.wait(fmt.Sprint(retries))
			if failed, ok := errors.AsType[*worker.TaskError](err); !ok || failed.Message != "boom" || s.ran(failed.ID) != retries+1 {
				s.Errorf("MaxRetry(%d): %d runs, then %v", retries, s.ran(fmt.Sprint(retries)), err)
			}
		}
	})
}

func TestTaskSurvivesADeferralWhole(t *testing.T) {
	onBoth(t, roomy, func(s *shop) {
		s.pause()
		s.serve(func(_ context.Context, task *asynq.Task) error {
			_, err := task.ResultWriter().Write(fmt.Appendf(nil, "%s %v", task.Payload(), task.Headers()))
			return err
		})
		deadline := time.Now().Add(time.Hour).Truncate(time.Second)
		task := asynq.NewTaskWithHeaders("call", []byte("payload"), map[string]string{"h": "v"}, asynq.MaxRetry(0),
			asynq.Unique(time.Hour), asynq.Timeout(time.Minute), asynq.Deadline(deadline), asynq.Retention(2*time.Hour))
		sent, err := s.plain.Enqueue(task)
		s.ok(err)
		s.inLine(1)
		if _, err := s.plain.Enqueue(task); !errors.Is(err, asynq.ErrDuplicateTask) {
			s.Errorf("a second enqueue gave %v, want a duplicate", err)
		}
		s.resume()
		s.succeeds(sent.ID, 1)
		info, err := s.inspector.GetTaskInfo("default", sent.ID)
		s.ok(err)
		if string(info.Result) != "payload map[h:v]" || info.Retried != 0 || info.MaxRetry != 0 ||
			info.Timeout != time.Minute || !info.Deadline.Equal(deadline) || info.Retention != 2*time.Hour {
			s.Errorf("the task became %+v", info)
		}
		_, err = s.plain.Enqueue(task)
		s.ok(err)
	})
}

func TestDeadlineInLineSaysSo(t *testing.T) {
	onBoth(t, roomy, func(s *shop) {
		s.pause()
		s.serve(succeed)
		s.send("plain", asynq.Deadline(time.Now().Add(5*time.Second)))
		s.inLine(1)
		_, err := s.client.Enqueue(s.Context(), worker.Task{Type: "call", Policy: "api"}, asynq.TaskID("ours"), asynq.Deadline(time.Now().Add(5*time.Second)))
		s.ok(err)
		for _, id := range []string{"plain", "ours"} {
			if err := s.wait(id); err == nil || !strings.Contains(err.Error(), "deadline passed while it waited") || s.ran(id) != 0 {
				s.Errorf("%s ran %d times and ended with %v", id, s.ran(id), err)
			}
		}
		s.inLine(0)
	})
}

func TestCooldownErrorSpendsNoRetry(t *testing.T) {
	onBoth(t, roomy, func(s *shop) {
		s.serve(func(context.Context, *asynq.Task) error {
			if s.ran("t") < 3 {
				return fmt.Errorf("calling: %w", &throttle.CooldownError{Wait: 50 * time.Millisecond})
			}
			return nil
		})
		s.send("t", asynq.MaxRetry(0))
		s.succeeds("t", 3)
	})
}

func TestTaskThatCanNeverFitFailsAlone(t *testing.T) {
	onBoth(t, throttle.Limit{Name: "tokens", Rate: throttle.PerSecond(100), Unit: "tokens"}, func(s *shop) {
		s.serve(succeed)
		for id, cost := range map[string]int64{"huge": 101, "fits": 100} {
			_, err := s.client.Enqueue(s.Context(), worker.Task{Type: "call", Request: throttle.Request{Cost: throttle.Cost{"tokens": cost}}}, asynq.TaskID(id))
			s.ok(err)
		}
		s.succeeds("fits", 1)
		if err := s.wait("huge"); err == nil || !strings.Contains(err.Error(), `101 tokens can never fit the limit "tokens"`) {
			s.Errorf("got %v", err)
		}
	})
}

func TestInspectorMayDeleteOrRunATaskInLine(t *testing.T) {
	onBoth(t, roomy, func(s *shop) {
		s.pause()
		s.serve(succeed)
		for _, id := range []string{"deleted", "archived", "run", "left"} {
			s.send(id)
		}
		s.inLine(4)
		testredis.Eventually(s, time.Minute, "asynq has the tasks back", func() bool {
			tasks, _ := s.inspector.ListRetryTasks("default")
			return len(tasks) == 4
		})
		s.ok(s.inspector.DeleteTask("default", "deleted"))
		s.ok(s.inspector.ArchiveTask("default", "archived"))
		s.ok(s.inspector.RunTask("default", "run"))
		time.Sleep(500 * time.Millisecond)
		if s.ran("run") != 0 {
			s.Error("RunTask got a task past the pause")
		}
		s.resume()
		s.succeeds("run", 1)
		s.succeeds("left", 1)
		s.inLine(0)
		if s.ran("deleted")+s.ran("archived") != 0 {
			s.Error("a task ran after an operator had removed it")
		}
	})
}

func TestTokensThatOnlyTheTransportKnowsAreWaitedForInLine(t *testing.T) {
	onBoth(t, throttle.Limit{Name: "tokens", Rate: throttle.Rate{N: 1000, Period: 2 * time.Second}, Unit: "tokens"}, func(s *shop) {
		api := mockapi.Start(mockapi.Quota{})
		defer api.Close()
		client := &http.Client{Transport: &upstream.Transport{Limiter: s.limiter, Dialect: upstream.OpenAI()}}
		s.serve(func(ctx context.Context, _ *asynq.Task) error {
			req, _ := http.NewRequestWithContext(ctx, http.MethodPost, api.URL, strings.NewReader(`{"max_tokens":900,"uses":900}`))
			resp, err := client.Do(req)
			if err != nil {
				return err
			}
			return resp.Body.Close()
		})
		for i := range 4 {
			s.send(fmt.Sprint(i), asynq.MaxRetry(0), asynq.Timeout(3*time.Second))
		}
		for i := range 4 {
			s.ok(s.wait(fmt.Sprint(i)))
		}
		if calls := len(api.Record().Calls); calls != 4 {
			s.Errorf("%d calls for 4 tasks", calls)
		}
	})
}

// stalling is a Redis on which the limiter's next script takes three seconds.
type stalling struct {
	redis.UniversalClient
	next atomic.Bool
}

func (r *stalling) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	if slices.ContainsFunc(args, func(arg any) bool {
		op, _ := arg.(*string)
		return op != nil && (*op == "op ask" || *op == "op finish")
	}) && r.next.Swap(false) {
		time.Sleep(3 * time.Second)
	}
	return r.UniversalClient.EvalSha(ctx, sha, keys, args...)
}

func TestSlowRedisDoesNotSpendATasksTimeout(t *testing.T) {
	slots := throttle.Limit{Name: "slots", Concurrency: 2}
	onBoth(t, slots, func(s *shop) {
		slow := &stalling{UniversalClient: s.rdb}
		var err error
		s.limiter, err = throttle.New(slow, throttle.Policy{Name: "api", Limits: []throttle.Limit{slots}})
		s.ok(err)
		slow.next.Store(true)
		s.serve(func(context.Context, *asynq.Task) error {
			slow.next.Store(true)
			return nil
		})
		s.send("t", asynq.MaxRetry(0), asynq.Timeout(2*time.Second))
		s.succeeds("t", 1)
		testredis.Eventually(s, time.Minute, "the slots are free", func() bool {
			p, _ := s.limiter.Peek(s.Context(), throttle.Request{})
			return p.Remaining == 2
		})
	})
}

func TestCallThatMeetsItsTasksTimeoutSpendsOneRetry(t *testing.T) {
	onBoth(t, roomy, func(s *shop) {
		var calls atomic.Int64
		api := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			calls.Add(1)
			<-r.Context().Done()
		}))
		defer api.Close()
		client := &http.Client{Transport: &upstream.Transport{Limiter: s.limiter}}
		s.serve(func(ctx context.Context, _ *asynq.Task) error {
			req, _ := http.NewRequestWithContext(ctx, http.MethodGet, api.URL, nil)
			resp, err := client.Do(req)
			if err != nil {
				return err
			}
			return resp.Body.Close()
		})
		s.send("t", asynq.Timeout(time.Second), asynq.MaxRetry(3))
		if err := s.wait("t"); err == nil || calls.Load() != 4 {
			s.Fatalf("it made %d calls, want 4, and ended with %v", calls.Load(), err)
		}
	})
}
