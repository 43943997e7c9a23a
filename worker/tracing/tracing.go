// Package tracing follows a task with OpenTelemetry: one trace from its
// enqueueing, through each deferral, to the call. It uses the global tracer
// provider, and carries W3C trace context in the task's headers. Spans follow
// the messaging conventions, with the queue as their destination.
package tracing

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/hibiken/asynq"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/worker"
)

const scope = "github.com/sluice/sluice"

func start(ctx context.Context, operation, queue, taskType string, kind trace.SpanKind) (context.Context, trace.Span) {
	return otel.Tracer(scope).Start(ctx, operation+" "+queue, trace.WithSpanKind(kind), trace.WithAttributes(
		attribute.String("messaging.system", "asynq"), attribute.String("messaging.destination.name", queue),
		attribute.String("messaging.operation.name", operation), attribute.String("messaging.operation.type", operation),
		attribute.String("sluice.task.type", taskType)))
}

func end(span trace.Span, id string, err error) {
	span.SetAttributes(attribute.String("messaging.message.id", id))
	if errors.Is(err, worker.ErrDeferred) {
		span.SetAttributes(attribute.Bool("sluice.deferred", true))
	} else if err != nil {
		span.SetAttributes(attribute.String("error.type", fmt.Sprintf("%T", err)))
		span.SetStatus(codes.Error, err.Error())
	}
	span.End()
}

// Enqueue is [worker.Client.Enqueue] in a span, of which the task's own spans are children.
func Enqueue(ctx context.Context, client *worker.Client, t worker.Task, opts ...asynq.Option) (*asynq.TaskInfo, error) {
	queue := "default"
	for _, option := range opts {
		if name, ok := option.Value().(string); ok && option.Type() == asynq.QueueOpt {
			queue = name
		}
	}
	ctx, span := start(ctx, "send", queue, t.Type, trace.SpanKindProducer)
	headers := propagation.MapCarrier{}
	maps.Copy(headers, t.Headers)
	propagation.TraceContext{}.Inject(ctx, headers)
	t.Headers = headers
	info, err := client.Enqueue(ctx, t, opts...)
	id := ""
	if err == nil {
		id = info.ID
	}
	end(span, id, err)
	return info, err
}

// Middleware opens a span each time that a worker takes a task. A deferral is no
// error: its span has the attribute sluice.deferred. Give it to
// [worker.Server.Use], or to an asynq.ServeMux.
func Middleware(next asynq.Handler) asynq.Handler {
	return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) (err error) {
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier(task.Headers()))
		queue, _ := asynq.GetQueueName(ctx)
		ctx, span := start(ctx, "process", queue, task.Type(), trace.SpanKindConsumer)
		id, _ := asynq.GetTaskID(ctx)
		defer func() { end(span, id, err) }()
		return next.ProcessTask(ctx, task)
	})
}

// Observer returns an observer that adds the limiter's decisions to the task's
// span, and then tells next, which may be nil.
func Observer(next worker.Observer) worker.Observer { return observer{next} }

type observer struct{ next worker.Observer }

func (o observer) Observe(ctx context.Context, e worker.Event) {
	trace.SpanFromContext(ctx).AddEvent("sluice."+string(e.Kind), trace.WithAttributes(
		attribute.String("sluice.policy", e.Policy), attribute.String("sluice.limit", e.Limit),
		attribute.Float64("sluice.wait_seconds", e.Wait.Seconds())))
	if o.next != nil {
		o.next.Observe(ctx, e)
	}
}
