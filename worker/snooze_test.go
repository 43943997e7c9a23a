package worker_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/worker"
)

func TestSnoozeSpendsNoRetryAndNeverComesBackEarly(t *testing.T) {
	onBoth(t, roomy, func(s *shop) {
		const after = 1500 * time.Millisecond
		handler := s.counted(func(ctx context.Context, _ *asynq.Task) error {
			snoozed, err := worker.LoadCheckpoint[time.Time](ctx)
			switch {
			case err != nil:
				return err
			case snoozed.IsZero():
				s.ok(worker.SaveCheckpoint(ctx, time.Now()))
				return fmt.Errorf("not ready: %w", worker.Snooze(after))
			case time.Since(snoozed) < after:
				return fmt.Errorf("it came back after %v", time.Since(snoozed))
			}
			return nil
		})
		server := s.server()
		server.Handle("call", s.limiter, handler)
		server.Handle("free", nil, handler)
		s.run(server)
		s.send("throttled", asynq.MaxRetry(0))
		_, err := s.client.Enqueue(s.Context(), worker.Task{Type: "free"}, asynq.TaskID("unthrottled"), asynq.MaxRetry(0))
		s.ok(err)
		s.succeeds("throttled", 2)
		s.succeeds("unthrottled", 2)
	})
}

func TestCheckpointOutlastsAnyNumberOfPagesAndAFailure(t *testing.T) {
	onBoth(t, roomy, func(s *shop) {
		const pages = 1100
		var fetched atomic.Int64
		s.serve(func(ctx context.Context, _ *asynq.Task) error {
			page, err := worker.LoadCheckpoint[int](ctx)
			for ; page < pages && err == nil; page++ {
				if page == 1050 && s.ran("t") == 1 {
					return fmt.Errorf("page %d failed", page)
				}
				fetched.Add(1)
				err = worker.SaveCheckpoint(ctx, page+1)
			}
			return err
		})
		s.send("t", asynq.MaxRetry(1))
		s.succeeds("t", 2)
		if fetched.Load() != pages {
			s.Fatalf("%d pages were fetched, want %d", fetched.Load(), pages)
		}
	})
}
