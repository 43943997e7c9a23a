// Package attempt runs a handler under a permit, and tells the fleet what came of
// it. A worker and package workertest share it, so a test sees what a worker does.
package attempt

import (
	"context"
	"errors"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/remote"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/throttle"
)

// Runner runs the handlers of one policy.
type Runner struct {
	// Tell runs something that the limiter should hear, and that is not worth failing the task for.
	Tell func(context.Context, func(context.Context) error)
	// Line finds another policy by its name. It may return nil.
	Line func(ctx context.Context, policy string) *line.Line
}

// Run calls a handler, and reports whether its task must wait and go again.
func (r Runner) Run(ctx context.Context, call *feedback.Call, h asynq.Handler, task *asynq.Task) (again bool, err error) {
	defer r.Tell(ctx, call.Done)
	call.Deferrable, call.Retried = true, broker.Retried(ctx) || task.Headers()[broker.FailedBeforeHeader] != ""
	call.SurviveOutage()
	callCtx := call.Context(ctx)
	err = h.ProcessTask(callCtx, task)
	if errors.Is(err, context.DeadlineExceeded) {
		call.NoteUnanswered()
	}
	if call.SeemsUnused() {
		call.Waive()
	}
	if Succeeded(err) {
		call.Accept()
		return false, err
	}
	r.hear(ctx, call, err)
	if call.IsConcluded() {
		return false, err
	}
	if call.DeferredAs() != nil {
		r.Tell(ctx, call.Refund)
	}
	refusal := call.Refused()
	if refusal != nil && refusal.Kind == feedback.Down && errors.Is(err, asynq.SkipRetry) {
		return false, err
	}
	return call.Waits() || errors.Is(context.Cause(callCtx), limit.ErrLeaseLost), err
}

// Succeeded reports whether a handler's result says that its call went well.
func Succeeded(err error) bool {
	if wait, ok := errors.AsType[*remote.Wait](err); ok {
		return wait.Cause == nil
	}
	return err == nil || errors.As(err, new(*Snooze))
}

// hear reports a bad reply that the handler has read itself.
func (r Runner) hear(ctx context.Context, call *feedback.Call, err error) {
	var refusal feedback.Refusal
	var policy string
	if cooldown, ok := errors.AsType[*throttle.CooldownError](err); ok {
		refusal, policy = feedback.Refusal{Kind: feedback.RateLimited, Wait: cooldown.Wait, Reason: cooldown.Reason}, cooldown.Policy
	} else if down, ok := errors.AsType[*throttle.DownError](err); ok {
		refusal, policy = feedback.Refusal{Kind: feedback.Down, Reason: down.Error()}, down.Policy
	}
	if refusal.Kind == feedback.RateLimited && call.Refused() == nil && (policy == "" || policy == call.Limiter().Spec().Name) {
		call.Waive() // a call that was turned away is not billed
	}
	switch {
	case refusal.Kind == "" || call.Refused() != nil:
	case policy == "" || policy == call.Limiter().Spec().Name:
		r.Tell(ctx, func(ctx context.Context) error { return call.Refuse(ctx, refusal) })
	case limit.ValidName(policy):
		r.Tell(ctx, func(ctx context.Context) (err error) {
			reply := script.RefuseReply{Cooldown: refusal.Wait}
			if other := r.Line(ctx, policy); other != nil {
				reply, err = feedback.Tell(context.WithoutCancel(ctx), other.Limiter, limit.Request{Tenant: call.Request().Tenant}, refusal)
			}
			call.AdoptTold(refusal, reply)
			return err
		})
	}
}
