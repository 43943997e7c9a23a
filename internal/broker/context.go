package broker

import (
	"context"

	"github.com/hibiken/asynq"
)

// RefOf names the task whose context this is.
func RefOf(ctx context.Context) Ref {
	queue, _ := asynq.GetQueueName(ctx)
	id, _ := asynq.GetTaskID(ctx)
	return Ref{Queue: queue, ID: id}
}

// LastAttempt reports whether asynq archives the context's task on any error.
func LastAttempt(ctx context.Context) bool {
	retried, _ := asynq.GetRetryCount(ctx)
	most, _ := asynq.GetMaxRetry(ctx)
	return retried >= most
}

// Retried reports whether the context's task has failed before.
func Retried(ctx context.Context) bool {
	retried, _ := asynq.GetRetryCount(ctx)
	return retried > 0
}

// FailedBeforeHeader marks a new task that takes the place of one which has failed.
const FailedBeforeHeader = "sluice-v3-failed-before"

type resultDiscardedKey struct{}

// WithResultDiscarded marks the context of a task whose result is deleted when it succeeds.
func WithResultDiscarded(ctx context.Context) context.Context {
	return context.WithValue(ctx, resultDiscardedKey{}, true)
}

// ResultDiscarded reports whether the context is so marked.
func ResultDiscarded(ctx context.Context) bool { return ctx.Value(resultDiscardedKey{}) != nil }
