package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hibiken/asynq"
	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/attempt"
	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/denial"
	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/remote"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/timers"
	"github.com/sluice/sluice/throttle"
)

// Wrap returns a handler that runs h under the limiter's policy. The limiter
// must come from [throttle.New], and not from NewLocal; Wrap panics otherwise.
// If h is a [Describer], it says what each task asks of the limiter.
func (p *Pacer) Wrap(limiter *throttle.Limiter, h asynq.Handler) asynq.Handler {
	return p.wrap(limiter, h)
}

func (p *Pacer) wrap(limiter *throttle.Limiter, h asynq.Handler) *throttled {
	t := &throttled{pacer: p, limiter: line.Of(limiter), next: h}
	if t.limiter.Runner().Redis() == nil {
		panic("sluice: a line needs a limiter on Redis; to test a handler without one, use package workertest")
	}
	describe := RequestOf
	if d, ok := h.(Describer); ok {
		describe = d.Describe
	}
	t.route = p.dispatcher.Route(t.limiter, func(task *asynq.Task) (limit.Request, error) {
		r, err := describe(task)
		return limit.Request(r), err
	}, func(probe script.Probe) { t.observe(context.Background(), Deferred, probe.Limit, probe.Wait) })
	t.polls = pollsOf(h, t.limiter)
	if t.polls != nil {
		t.route.AddPolls(t.polls)
	}
	return t
}

type throttled struct {
	pacer   *Pacer
	limiter *line.Line
	// polls is nil unless the handler's tasks may leave work at the provider.
	polls *line.Line
	route *dispatch.Route
	next  asynq.Handler
}

func (t *throttled) ProcessTask(ctx context.Context, task *asynq.Task) error {
	job := t.pacer.dispatcher.Job(broker.RefOf(ctx))
	if job == nil {
		return errors.New("sluice: the server's config did not go through Pacer.Adopt")
	}
	if job.ResultDiscarded {
		ctx = broker.WithResultDiscarded(ctx)
	}
	err := t.process(ctx, job, task)
	if err == nil || isDeferral(err) || errors.Is(err, asynq.RevokeTask) {
		return err
	}
	if broker.LastAttempt(ctx) || errors.Is(err, asynq.SkipRetry) {
		t.observe(ctx, TaskFailed, "", 0)
	}
	// A handler's own errors stay as they are.
	if own, ok := err.(finalError); ok && !errors.As(err, new(*throttle.CostError)) { //nolint:errorlint // only an error that is not wrapped
		return finalError{fmt.Errorf("%w (%s)", own.error, t.policyAndTenant(job))}
	}
	return err
}

// policyAndTenant names a task's policy, and its tenant if it has one.
func (t *throttled) policyAndTenant(job *dispatch.Job) string {
	if tenant := job.Tenant(); tenant != "" {
		return fmt.Sprintf("policy %s, tenant %.100q", t.limiter.Spec().Name, tenant)
	}
	return "policy " + t.limiter.Spec().Name
}

func (t *throttled) process(ctx context.Context, job *dispatch.Job, task *asynq.Task) error {
	isOut := broker.IsOut(job.Note)
	if job.Cancelled && !isOut {
		t.noteFailure(ctx, t.limiter.Leave(context.WithoutCancel(ctx), job.Ref))
		return asynq.RevokeTask
	}
	if t.polls != nil {
		ctx = t.withJob(ctx, job)
	} else if isOut {
		return t.giveUp(ctx, job.Waiter, errNotFollowed)
	}
	if err := job.Describe(t.route, task); err != nil {
		return t.giveUp(ctx, job.Waiter, err)
	}
	turn, err := beforeTimeout(ctx, t.pacer.sched, func() (line.Turn, error) { return job.Admit(ctx) }, func(late line.Turn) {
		if late.Permit != nil {
			_ = late.Permit.Cancel(ctx) // what is not given back is only lost quota
		}
	})
	if err != nil || turn.Permit == nil {
		return t.notAdmitted(ctx, job.Waiter, turn, err)
	}
	if isOut {
		return t.poll(ctx, job, task, turn)
	}
	t.noteFailure(ctx, t.limiter.Runner().Failure()) // the policy has then stood in for Redis
	t.observe(ctx, Admitted, turn.Probe.Limit, turn.Waited)
	again, err := t.run(ctx, task, turn.Permit)
	if wait, ok := errors.AsType[*remote.Wait](err); ok {
		return t.awaitJob(ctx, job, wait)
	}
	if !again || hasEnded(ctx) {
		return err
	}
	if revised := turn.Permit.DeferredAs(); revised != nil {
		job.Waiter.Request = *revised
	}
	admitted := turn
	turn, putErr := beforeTimeout(ctx, t.pacer.sched, func() (line.Turn, error) { return job.PutBack(context.WithoutCancel(ctx), admitted, err) }, func(line.Turn) {})
	if errors.Is(putErr, ErrRefused) {
		return finalError{fmt.Errorf("%w: %w", putErr, err)}
	}
	return t.notAdmitted(ctx, job.Waiter, turn, putErr)
}

func (t *throttled) runner() attempt.Runner {
	return attempt.Runner{Tell: t.tell, Line: t.pacer.dispatcher.Line}
}

// run calls the handler, and reports whether the task must wait and go again.
func (t *throttled) run(ctx context.Context, task *asynq.Task, call *feedback.Call) (again bool, err error) {
	start := time.Now()
	again, err = t.runner().Run(ctx, call, t.next, task)
	outcome := CallFailed
	if refusal := call.Refused(); attempt.Succeeded(err) {
		outcome = CallSucceeded
	} else if again && (refusal == nil || refusal.Kind != feedback.Down) {
		outcome = CallRefused
	}
	t.observe(ctx, outcome, "", time.Since(start))
	if refusal := call.Refused(); refusal != nil {
		t.noteRefusal(ctx, *refusal, call, again)
	}
	if cut := call.Cut(); cut != "" {
		t.pacer.rare.Warn("a reply's usage was over a whole period of a limit, so its debt was cut to that",
			zap.String("policy", t.limiter.Spec().Name), zap.String("limit", cut))
	}
	if denial.IsFinal(err) && !again {
		return false, finalError{err}
	}
	return again, err
}

// notAdmitted returns the error with which asynq takes back a task that was not admitted.
func (t *throttled) notAdmitted(ctx context.Context, waiter line.Task, turn line.Turn, err error) error {
	probe := turn.Probe
	switch {
	case err != nil && ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		t.noteFailure(ctx, err)
		probe = script.Probe{Limit: limit.Outage}
	case probe.Verdict == script.TaskFault:
		text, isFinal := feedback.ParseHistory(turn.History).Failure()
		if isFinal {
			return finalError{fmt.Errorf("%w: %s", ErrRefused, text)}
		}
		return &throttle.DownError{Err: errors.New(text)}
	case probe.Verdict.Final():
		return finalError{denial.Of(t.limiter.Spec(), waiter.Request, probe)}
	}
	if !waiter.Deadline.IsZero() && time.Until(waiter.Deadline) < timers.LastChance {
		return t.giveUp(ctx, waiter, fmt.Errorf("%w, for %s", ErrDeadline, probe.Limit))
	}
	t.observe(ctx, Deferred, probe.Limit, probe.Wait)
	return &deferral{probe.Limit, t.pacer.dispatcher.Delay(turn, waiter.Deadline)}
}

func (t *throttled) giveUp(ctx context.Context, waiter line.Task, cause error) error {
	t.noteFailure(ctx, t.limiter.Leave(context.WithoutCancel(ctx), waiter.Ref))
	return finalError{cause}
}

// tell sends Redis a report, such as a call's cost. If that fails, the task goes on.
func (t *throttled) tell(ctx context.Context, f func(context.Context) error) {
	_, err := beforeTimeout(ctx, t.pacer.sched, func() (struct{}, error) { return struct{}{}, f(ctx) }, func(struct{}) {})
	t.noteFailure(ctx, err)
}

func (t *throttled) observe(ctx context.Context, kind EventKind, limit string, wait time.Duration) {
	if o := t.pacer.options.Observer; o != nil {
		o.Observe(ctx, Event{kind, t.limiter.Spec().Name, limit, wait})
	}
}

func (t *throttled) noteFailure(ctx context.Context, err error) {
	// The task's own timeout or cancellation says nothing of Redis.
	if err != nil && !errors.Is(err, ctx.Err()) {
		t.observe(ctx, LimiterFailed, "", 0)
		t.pacer.rare.Warn("the limiter cannot reach Redis", zap.String("policy", t.limiter.Spec().Name), zap.Error(err))
	}
}

func (t *throttled) noteRefusal(ctx context.Context, r feedback.Refusal, call *feedback.Call, waits bool) {
	policy, reason, whose := t.limiter.Spec().Name, zap.String("reason", r.Reason), zap.Skip()
	if limit.IsOwnCredential(call.Credential) {
		whose = zap.String("tenant", call.Request().Value(limit.PerTenant))
	}
	if r.Kind != feedback.Down && !r.Certain {
		t.observe(ctx, Refused, limit.Cooldown, r.Wait)
	}
	switch {
	case r.Kind == feedback.NoCredential:
		t.pacer.rare.Warn("holding tasks of "+policy+" until they have a credential", whose, reason)
	case r.Kind == feedback.Blocked:
		t.pacer.rare.Error("holding tasks of "+policy+" until the API takes their calls again", whose, reason)
	case r.Kind == feedback.RateLimited || r.Kind == feedback.QuotaSpent:
		t.pacer.rare.Warn("cooling down "+policy, whose, reason, zap.Duration("wait", r.Wait))
	case waits:
		t.pacer.rare.Warn("calls to "+policy+" are failing, and their tasks wait", whose, reason)
	}
}
