// Package workertest runs a throttled handler with no Redis, no server and no sleeping.
//
// Give it a limiter from [throttle.NewLocal]. To let time pass, run the test
// under testing/synctest and call time.Sleep, which then returns at once.
package workertest

import (
	"context"
	"errors"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/attempt"
	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/remote"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// Outcome is what a worker would have done with a task.
type Outcome struct {
	// Ran is set if the limiter admitted the task, and the handler was called.
	Ran bool
	// Deferred is set if the task would wait and go again at no cost: the
	// limiter did not admit it, the API turned it away, its handler snoozed, or its job runs.
	Deferred bool
	// Probe is the limiter's answer.
	Probe throttle.Probe
	// Err is the task's failure. It is nil for a deferred task.
	Err error
	// Result is what the handler gave its task's ResultWriter.
	Result string
}

// Run offers a task to a handler once, as a worker would. The handler's settled
// cost and any cooldown reach the limiter. A [worker.Job] needs [WithSteps]:
// the first Run submits it, and each further one polls it, at once.
func Run(ctx context.Context, limiter *throttle.Limiter, h asynq.Handler, t worker.Task) Outcome {
	task, request := asynq.NewTaskWithHeaders(t.Type, t.Payload, t.Headers), t.Request
	if d, ok := h.(worker.Describer); ok {
		var err error
		request, err = d.Describe(task)
		if err != nil {
			return Outcome{Err: err}
		}
	}
	ctx, polls, pollRequest := withJob(ctx, limiter, h)
	if polls != nil {
		limiter, request = polls, pollRequest
	}
	permit, err := limiter.Reserve(ctx, request, 0)
	if denied, ok := errors.AsType[*throttle.DeniedError](err); ok {
		return Outcome{Deferred: true, Probe: denied.Probe}
	}
	if err != nil {
		return Outcome{Err: err}
	}
	// An in-process limiter has no errors to return from here on.
	runner := attempt.Runner{
		Tell: func(ctx context.Context, f func(context.Context) error) { _ = f(ctx) },
		Line: func(context.Context, string) *line.Line { return nil },
	}
	outcome := Outcome{Ran: true, Probe: permit.Probe()}
	var result []byte
	broker.KeepResult(ctx, task, &result)
	outcome.Deferred, err = runner.Run(ctx, feedback.From(permit.Context(ctx)), h, task)
	outcome.Deferred = outcome.Deferred || errors.As(err, new(*attempt.Snooze)) || errors.As(err, new(*remote.Wait))
	if !outcome.Deferred {
		outcome.Err = err
	}
	outcome.Result = string(result)
	return outcome
}
