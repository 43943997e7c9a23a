package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hibiken/asynq"
	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/throttle"
)

const (
	// longestSleep is the longest wait that is slept, and not deferred.
	longestSleep = 250 * time.Millisecond
	// lastChance is how near its deadline a task that cannot go is given up.
	// The line brings it back a little later than this.
	lastChance = 500 * time.Millisecond
	// mostLapses is how often a task asks again before it gives up its worker.
	mostLapses = 3
)

// Wrap returns a handler that runs h under the limiter's policy. The limiter
// must come from [throttle.New], and not from NewLocal; Wrap panics otherwise.
// If h is a [Describer], it says what each task asks of the limiter.
func (p *Pacer) Wrap(limiter *throttle.Limiter, h asynq.Handler) asynq.Handler {
	core := line.Of(limiter)
	if core.Runner().Redis() == nil {
		panic("sluice: a line needs a limiter on Redis; to test a handler without one, use package workertest")
	}
	t := &throttled{pacer: p, limiter: core, line: p.caller.Add(core), next: h, describe: RequestOf}
	if d, ok := h.(Describer); ok {
		t.describe = d.Describe
	}
	return t
}

type throttled struct {
	pacer    *Pacer
	limiter  *line.Line
	line     *dispatch.Line
	next     asynq.Handler
	describe func(*asynq.Task) (throttle.Request, error)
}

func (t *throttled) ProcessTask(ctx context.Context, task *asynq.Task) error {
	conn := t.pacer.conn.Load()
	if conn == nil {
		return errors.New("sluice: the server's config did not go through Pacer.Adopt")
	}
	request, err := t.describe(task)
	ref := broker.RefOf(ctx)
	terms := conn.Terms(ref)
	if terms.Unkept {
		ctx = broker.WithUnkept(ctx)
	}
	waiter := line.Task{Ref: ref, Request: limit.Request(request), Deadline: terms.Deadline}
	if err == nil {
		err = waiter.Request.Validate()
	}
	if err != nil {
		return t.giveUp(ctx, waiter, err)
	}
	turn, err := inTime(ctx, func() (line.Turn, error) { return t.await(ctx, waiter) }, func(late line.Turn) {
		if late.Permit != nil {
			_ = late.Permit.Cancel(ctx) // what is not given back is only lost quota
		}
	})
	if err != nil || turn.Permit == nil {
		return t.turnAway(ctx, waiter, turn, err)
	}
	t.observe(ctx, Admitted, turn.Probe.Limit, turn.Waited)
	again, err := t.run(ctx, task, turn.Permit)
	if !again {
		return err
	}
	if revised := turn.Permit.Postponed(); revised != nil {
		waiter.Request = *revised
	}
	admitted := turn
	turn, putErr := inTime(ctx, func() (line.Turn, error) {
		return t.limiter.PutBack(context.WithoutCancel(ctx), waiter, admitted)
	}, func(line.Turn) {})
	if errors.Is(putErr, ErrRefused) {
		return final{fmt.Errorf("%w: %w", putErr, err)}
	}
	return t.turnAway(ctx, waiter, turn, putErr)
}

// await asks the limiter and sleeps out a short wait. A turn with no permit
// means that the task has not been admitted.
func (t *throttled) await(ctx context.Context, waiter line.Task) (line.Turn, error) {
	longest := longestSleep
	if t.pacer.bunks.Add(-1) < 0 {
		longest = 0
	}
	defer t.pacer.bunks.Add(1)
	turn, err := t.limiter.Ask(ctx, waiter, longest)
	for lapses := 1; err == nil && turn.Permit != nil; lapses++ {
		if err = turn.Permit.Await(ctx); !errors.Is(err, limit.ErrLapsed) {
			break
		}
		if lapses == mostLapses {
			return t.limiter.PutBack(ctx, waiter, turn)
		}
		turn, err = t.limiter.AskAgain(ctx, waiter, turn)
	}
	return turn, err
}

// run calls the handler, and reports whether the task must wait and go again.
func (t *throttled) run(ctx context.Context, task *asynq.Task, permit *feedback.Call) (again bool, err error) {
	defer t.tell(ctx, permit.Done)
	permit.Deferrable = true
	callCtx := permit.Context(ctx)
	err = t.next.ProcessTask(callCtx, task)
	if cooldown, ok := errors.AsType[*throttle.CooldownError](err); ok {
		t.tell(ctx, func(ctx context.Context) error {
			return permit.Refuse(ctx, feedback.Refusal{Kind: feedback.TooFast, Wait: cooldown.Wait, Reason: cooldown.Reason})
		})
	}
	if err != nil && permit.Postponed() != nil {
		t.tell(ctx, permit.Surrender)
		return true, err
	}
	if refusal := permit.Refused(); refusal != nil {
		t.noteRefusal(ctx, *refusal)
		return err != nil, err
	}
	if _, ok := errors.AsType[*throttle.CostError](err); ok {
		return false, final{err}
	}
	if err == nil {
		permit.Accept()
	}
	return err != nil && errors.Is(context.Cause(callCtx), limit.ErrLeaseLost), err
}

// turnAway returns the error with which asynq takes back a task that was not admitted.
func (t *throttled) turnAway(ctx context.Context, waiter line.Task, turn line.Turn, err error) error {
	probe := turn.Probe
	switch {
	case err != nil && ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		t.noteFailure(ctx, err)
		probe = script.Probe{Limit: "@outage"}
	case probe.Verdict == script.TooLarge:
		return final{new(throttle.CostError(t.limiter.Spec().Excess(waiter.Request.Cost, probe)))}
	}
	// asynq cuts the time down to a whole second.
	delay := t.pacer.options.DeferralJitter.Deferral(probe.Wait, turn.Deferrals) + time.Second
	if !waiter.Deadline.IsZero() {
		left := time.Until(waiter.Deadline)
		if left < lastChance {
			return t.giveUp(ctx, waiter, fmt.Errorf("%w, for %s", ErrDeadline, probe.Limit))
		}
		delay = min(delay, left-time.Second)
	}
	t.line.Grew()
	t.observe(ctx, Deferred, probe.Limit, probe.Wait)
	return &deferral{probe.Limit, delay}
}

func (t *throttled) giveUp(ctx context.Context, waiter line.Task, cause error) error {
	t.noteFailure(ctx, t.limiter.Leave(context.WithoutCancel(ctx), waiter.Ref))
	return final{cause}
}

// tell has the limiter hear something, which is not worth failing the task for.
func (t *throttled) tell(ctx context.Context, f func(context.Context) error) {
	_, err := inTime(ctx, func() (struct{}, error) { return struct{}{}, f(ctx) }, func(struct{}) {})
	t.noteFailure(ctx, err)
}

func (t *throttled) observe(ctx context.Context, kind EventKind, limit string, wait time.Duration) {
	if o := t.pacer.options.Observer; o != nil {
		o.Observe(ctx, Event{kind, t.limiter.Spec().Name, limit, wait})
	}
}

func (t *throttled) noteFailure(ctx context.Context, err error) {
	if err != nil {
		t.observe(ctx, LimiterFailed, "", 0)
		t.pacer.rare.Warn("the limiter cannot reach Redis", zap.String("policy", t.limiter.Spec().Name), zap.Error(err))
	}
}

func (t *throttled) noteRefusal(ctx context.Context, r feedback.Refusal) {
	t.observe(ctx, Refused, limit.Cooldown, r.Wait)
	policy := t.limiter.Spec().Name
	if r.Kind == feedback.Blocked {
		t.pacer.rare.Error("holding the tasks of "+policy+" until the API takes calls again", zap.String("reason", r.Reason))
	} else {
		t.pacer.rare.Warn("cooling down "+policy, zap.String("reason", r.Reason), zap.Duration("wait", r.Wait))
	}
}
