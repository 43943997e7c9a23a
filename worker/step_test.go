package worker_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
	"github.com/sluice/sluice/worker/workertest"
)

func ExampleStep() {
	limiter, _ := throttle.NewLocal(throttle.Policy{Name: "model"})
	busy := true
	handler := asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		vector, err := worker.Step(ctx, "embed", func(context.Context) ([]float64, error) {
			fmt.Println("paying for the embedding")
			return []float64{0.5, 0.25}, nil
		})
		if err != nil {
			return err
		} else if busy {
			busy = false
			return errors.New("the chat failed")
		}
		_, err = fmt.Fprint(task.ResultWriter(), vector)
		return err
	})

	ctx := workertest.WithSteps(context.Background())
	for range 2 {
		outcome := workertest.Run(ctx, limiter, handler, worker.Task{Type: "answer"})
		fmt.Printf("%v %q\n", outcome.Err, outcome.Result)
	}
	// Output:
	// paying for the embedding
	// the chat failed ""
	// <nil> "[0.5 0.25]"
}

func TestStepIsPaidOnceAndALongWaitFreesTheHandler(t *testing.T) {
	onBoth(t, roomy, func(s *shop) {
		other, err := throttle.New(s.rdb, throttle.Policy{Name: "other", Limits: []throttle.Limit{roomy}})
		s.ok(err)
		s.ok(other.Cooldown(s.Context(), throttle.Request{}, 8*time.Second, "busy"))
		var paid atomic.Int64
		s.serve(func(ctx context.Context, _ *asynq.Task) error {
			n, err := worker.Step(ctx, "embed", func(context.Context) (int64, error) { return paid.Add(1), nil })
			if err != nil || n != 1 {
				return fmt.Errorf("the step gave %d: %w", n, err)
			}
			permit, err := other.Wait(ctx, throttle.Request{})
			if err != nil {
				return err
			}
			return permit.Done(ctx)
		})
		s.send("t", asynq.MaxRetry(0))
		if err := s.wait("t"); err != nil || s.ran("t") < 2 || paid.Load() != 1 {
			s.Fatalf("it ran %d times, paid %d times and ended with %v", s.ran("t"), paid.Load(), err)
		}
		s.ok(s.inspector.DeleteTask("default", "t"))
		s.send("t", asynq.MaxRetry(0))
		_ = s.wait("t")
		if paid.Load() != 2 {
			s.Error("a new task with the same ID found the old one's step")
		}
	})
}

func TestStepThatIsTooLargeFailsItsTask(t *testing.T) {
	onBoth(t, roomy, func(s *shop) {
		s.serve(func(ctx context.Context, _ *asynq.Task) error {
			_, err := worker.Step(ctx, "large", func(context.Context) (string, error) { return strings.Repeat("x", 1<<20), nil })
			return err
		})
		s.send("t")
		if err := s.wait("t"); err == nil || !strings.Contains(err.Error(), "the most is 1 MiB (policy api)") || s.ran("t") != 1 {
			s.Fatalf("it ran %d times and ended with %v", s.ran("t"), err)
		}
	})
}

func TestTimedOutAttemptCannotOverwriteTheNextAttemptsStep(t *testing.T) {
	onBoth(t, roomy, func(s *shop) {
		secondStored, firstEnded := make(chan struct{}), make(chan error, 1)
		s.serve(func(ctx context.Context, _ *asynq.Task) error {
			if s.ran("t") == 1 {
				_, err := worker.Step(ctx, "draft", func(context.Context) (string, error) {
					<-secondStored
					return "first", nil
				})
				firstEnded <- err
				return err
			}
			second := func(context.Context) (string, error) { return "second", nil }
			if _, err := worker.Step(ctx, "draft", second); err != nil {
				return err
			}
			close(secondStored)
			lateErr := <-firstEnded
			if stored, err := worker.Step(ctx, "draft", second); stored != "second" || lateErr == nil {
				return fmt.Errorf("the step is %q (%w), and the late write got %w", stored, err, lateErr)
			}
			return nil
		})
		s.send("t", asynq.Timeout(2*time.Second), asynq.MaxRetry(1))
		s.succeeds("t", 2)
	})
}

func TestAttemptThatOnlyReplaysStepsCostsNothing(t *testing.T) {
	limiter, err := throttle.NewLocal(throttle.Policy{
		Name: "api", Limits: []throttle.Limit{{Name: "budget", Spend: throttle.Budget{Amount: 10e9, Period: throttle.Month}}},
	})
	if err != nil {
		t.Fatal(err)
	}
	handler := asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		_, err := worker.Step(ctx, "call", func(context.Context) (string, error) { return "answer", nil })
		return errors.Join(err, errors.New("the answer cannot be stored"))
	})
	ctx := workertest.WithSteps(t.Context())
	for range 4 {
		workertest.Run(ctx, limiter, handler, worker.Task{Type: "call", Request: throttle.Request{Cost: throttle.Cost{throttle.Spend: 1e9}}})
	}
	if level, err := limiter.Level(ctx, "budget", ""); level.Remaining != 9e9 {
		t.Errorf("got %+v and %v, want one call charged", level, err)
	}
}
