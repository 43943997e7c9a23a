package worker_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

func TestPausedPolicyHoldsUpNoOtherWork(t *testing.T) {
	onBoth(t, roomy, func(s *shop) {
		second, err := throttle.New(s.rdb, throttle.Policy{Name: "second", Limits: []throttle.Limit{roomy}})
		s.ok(err)
		server := s.server()
		server.Handle("call", s.limiter, s.counted(succeed))
		server.Handle("call:second", second, s.counted(succeed))
		server.Handle("free", nil, s.counted(succeed))
		s.pause()
		for i := range 50 {
			s.send(fmt.Sprint(i))
		}
		s.run(server)
		for _, queue := range []string{"default", "other"} {
			for _, kind := range []string{"call:second", "free"} {
				info, err := s.client.Enqueue(s.Context(), worker.Task{Type: kind}, asynq.Queue(queue))
				s.ok(err)
				_, err = s.client.Wait(s.Context(), queue, info.ID)
				s.ok(err)
			}
		}
		s.inLine(50)
	})
}

func TestShutdownLetsARunningCallFinish(t *testing.T) {
	onBoth(t, roomy, func(s *shop) {
		started := make(chan struct{})
		stop := s.serve(func(ctx context.Context, _ *asynq.Task) error {
			close(started)
			return sched.Sleep(ctx, time.Second)
		})
		s.send("long")
		<-started
		stop()
		s.succeeds("long", 1)
	})
}

func TestSlotIsFreedOnPanicAndNeverExceeded(t *testing.T) {
	onBoth(t, throttle.Limit{Name: "slots", Concurrency: 2}, func(s *shop) {
		var inFlight atomic.Int64
		s.serve(func(ctx context.Context, _ *asynq.Task) error {
			defer inFlight.Add(-1)
			if n := inFlight.Add(1); n > 2 {
				s.Errorf("%d in flight", n)
			}
			time.Sleep(5 * time.Millisecond)
			if id, _ := asynq.GetTaskID(ctx); s.ran(id) == 1 {
				panic("boom")
			}
			return nil
		})
		for i := range 20 {
			s.send(fmt.Sprint(i))
		}
		for i := range 20 {
			s.succeeds(fmt.Sprint(i), 2)
		}
		if p, err := s.limiter.Peek(s.Context(), throttle.Request{}); err != nil || p.Remaining != 2 {
			s.Errorf("got %+v, %v; want both slots free", p, err)
		}
	})
}

func TestLostLeaseCancelsTheHandlerAtNoCost(t *testing.T) {
	onBoth(t, throttle.Limit{Name: "slots", Concurrency: 1}, func(s *shop) {
		s.serve(func(ctx context.Context, _ *asynq.Task) error {
			if s.ran("t") > 1 {
				return nil
			}
			s.rdb.Del(ctx, script.LimitsPrefix("api")+"slots:slots")
			<-ctx.Done()
			if !errors.Is(context.Cause(ctx), throttle.ErrLeaseLost) {
				s.Errorf("the cause is %v", context.Cause(ctx))
			}
			return ctx.Err()
		})
		s.send("t", asynq.MaxRetry(0), asynq.Timeout(30*time.Second))
		s.succeeds("t", 2)
	})
}

func (s *shop) published() {
	testredis.Eventually(s, time.Minute, "the policy is published", func() bool {
		spec, _ := registry.Lookup(s.Context(), s.rdb, "api")
		return spec != nil
	})
}

func TestClientPutsTasksStraightIntoTheLine(t *testing.T) {
	onBoth(t, roomy, func(s *shop) {
		var dequeued atomic.Int64
		server := s.server()
		server.Handle("call", s.limiter, s.counted(succeed))
		server.Use(func(next asynq.Handler) asynq.Handler {
			return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
				dequeued.Add(1)
				return next.ProcessTask(ctx, task)
			})
		})
		s.pause()
		s.run(server)
		s.published()
		for i := range 30 {
			_, err := s.client.Enqueue(s.Context(), worker.Task{Type: "call", Policy: "api"}, asynq.TaskID(fmt.Sprint(i)))
			s.ok(err)
		}
		s.inLine(30)
		if dequeued.Load() != 0 {
			s.Errorf("%d tasks were dequeued on their way into the line", dequeued.Load())
		}
		s.resume()
		for i := range 30 {
			s.succeeds(fmt.Sprint(i), 1)
		}
	})
}

func TestLeakyQueueRefusesOurClientAndKeepsWhatAsynqHas(t *testing.T) {
	onBoth(t, throttle.Limit{Name: "leaky", Rate: throttle.PerSecond(100), Algorithm: throttle.LeakyBucket, Queue: 3}, func(s *shop) {
		s.pause()
		s.serve(succeed)
		s.published()
		for i := range 4 {
			_, err := s.client.Enqueue(s.Context(), worker.Task{Type: "call", Policy: "api"}, asynq.TaskID(fmt.Sprint(i)))
			if errors.Is(err, throttle.ErrQueueFull) != (i == 3) {
				s.Errorf("task %d: %v", i, err)
			}
		}
		s.send("plain")
		s.inLine(4)
		s.resume()
		s.succeeds("plain", 1)
		if err := s.wait("3"); !errors.Is(err, asynq.ErrTaskNotFound) {
			s.Errorf("waiting for the refused task gave %v", err)
		}
	})
}

func TestShutdownLeavesNoTaskActive(t *testing.T) {
	onBoth(t, throttle.Limit{Name: "requests", Rate: throttle.PerSecond(100_000)}, func(s *shop) {
		for i := range 600 {
			s.send(fmt.Sprint(i))
		}
		for round := range 3 {
			stop := s.serve(succeed)
			s.succeeds(fmt.Sprint(100*round), 1)
			stop()
			if n := s.rdb.LLen(s.Context(), "asynq:{default}:active").Val(); n > 0 {
				s.Fatalf("%d tasks are left active", n)
			}
		}
	})
}
