package tracing_test

import (
	"context"
	"fmt"

	"github.com/hibiken/asynq"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/worker/tracing"
)

// In a worker, this is server.Use(tracing.Middleware), and the header comes from tracing.Enqueue.
func ExampleMiddleware() {
	handler := tracing.Middleware(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		fmt.Println(trace.SpanContextFromContext(ctx).TraceID())
		return nil
	}))
	task := asynq.NewTaskWithHeaders("call", nil, map[string]string{"traceparent": "00-5f1ce000000000000000000000000001-0000000000000001-01"})
	fmt.Println(handler.ProcessTask(context.Background(), task))
	// Output:
	// 5f1ce000000000000000000000000001
	// <nil>
}
