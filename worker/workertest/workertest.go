// Package workertest runs a throttled handler with no Redis, no server and no sleeping.
//
// Give it a limiter from [throttle.NewLocal]. To let time pass, run the test
// under testing/synctest and call time.Sleep, which then returns at once.
package workertest

import (
	"context"
	"errors"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// Outcome is what a worker would have done with a task.
type Outcome struct {
	// Ran is set if the limiter admitted the task, and the handler was called.
	Ran bool
	// Deferred is set if the task would wait and go again at no cost: the
	// limiter did not admit it, or the API turned it away.
	Deferred bool
	// Probe is the limiter's answer.
	Probe throttle.Probe
	// Err is the task's failure. It is nil for a deferred task.
	Err error
}

// Run offers a task to a handler once, as a worker would. The handler's settled
// cost and any cooldown reach the limiter. As for any task made outside an
// asynq server, the task's ResultWriter is nil.
func Run(ctx context.Context, limiter *throttle.Limiter, h asynq.Handler, t worker.Task) Outcome {
	task, request := asynq.NewTaskWithHeaders(t.Type, t.Payload, t.Headers), t.Request
	if d, ok := h.(worker.Describer); ok {
		var err error
		if request, err = d.Describe(task); err != nil {
			return Outcome{Err: err}
		}
	}
	permit, err := limiter.Reserve(ctx, request, 0)
	if denied, ok := errors.AsType[*throttle.DeniedError](err); ok {
		return Outcome{Deferred: true, Probe: denied.Probe}
	} else if err != nil {
		return Outcome{Err: err}
	}
	core := feedback.From(permit.Context(ctx))
	core.Deferrable = true
	// An in-process limiter has no errors to return from here on.
	defer func() { _ = permit.Done(ctx) }()
	outcome := Outcome{Ran: true, Probe: permit.Probe(), Err: h.ProcessTask(permit.Context(ctx), task)}
	if cooldown, ok := errors.AsType[*throttle.CooldownError](outcome.Err); ok {
		_ = core.Refuse(ctx, feedback.Refusal{Kind: feedback.TooFast, Wait: cooldown.Wait, Reason: cooldown.Reason})
	}
	if outcome.Err != nil && core.Postponed() != nil {
		_ = core.Surrender(ctx)
	}
	if outcome.Err != nil && (core.Refused() != nil || core.Postponed() != nil || core.Stalled() > 0) {
		outcome.Deferred, outcome.Err = true, nil
	}
	return outcome
}
