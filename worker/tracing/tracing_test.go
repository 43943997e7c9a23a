package tracing_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/hibiken/asynq"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
	"github.com/sluice/sluice/worker/tracing"
)

func TestOneTraceFromEnqueueThroughADeferralToTheCall(t *testing.T) {
	spans := tracetest.NewSpanRecorder()
	otel.SetTracerProvider(sdk.NewTracerProvider(sdk.WithSpanProcessor(spans)))
	rdb := testredis.Connect(t, miniredis.RunT(t).Addr())
	limiter, err := throttle.New(rdb, throttle.Policy{Name: "api"})
	rig.Must(t, err)
	rig.Must(t, limiter.Pause(t.Context(), ""))

	server := worker.NewServer(rdb, worker.Config{Options: worker.Options{Logger: zap.NewNop(), Observer: tracing.Observer(nil)}})
	server.Use(tracing.Middleware)
	server.Handle("call", limiter, asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		_, span := otel.Tracer("test").Start(ctx, "the call")
		span.End()
		return nil
	}))
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = server.Run(ctx) })
	defer running.Wait()
	defer cancel()

	_, err = tracing.Enqueue(ctx, worker.NewClient(rdb, worker.ClientOptions{}), worker.Task{Type: "call"})
	rig.Must(t, err)
	testredis.Eventually(t, time.Minute, "the deferral", func() bool { return len(spans.Ended()) >= 2 })
	rig.Must(t, limiter.Resume(ctx))
	var seen []string
	testredis.Eventually(t, time.Minute, "the call", func() bool {
		seen = nil
		for _, span := range spans.Ended() {
			if span.SpanContext().TraceID() != spans.Ended()[0].SpanContext().TraceID() || span.Status().Code == codes.Error {
				t.Fatalf("%s is in another trace, or is an error", span.Name())
			}
			seen = append(seen, span.Name())
			for _, event := range span.Events() {
				seen = append(seen, event.Name)
			}
		}
		return slices.Contains(seen, "sluice.admitted")
	})
	slices.Sort(seen)
	if want := []string{"process default", "send default", "sluice.admitted", "sluice.call_succeeded", "sluice.deferred", "the call"}; !slices.Equal(slices.Compact(seen), want) {
		t.Errorf("got %v, want %v", seen, want)
	}
}
