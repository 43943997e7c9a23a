package remote

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/timers"
	"github.com/sluice/sluice/throttle"
)

var errNotYet = errors.New("sluice: the submit must wait for Redis or for a slot")

// submit makes the call that the task was admitted for.
func (t *Task) submit(ctx context.Context) error {
	guarded := t.settings.IsJob || t.settings.Once && !t.settings.Idempotent
	if guarded && !t.noteIntent(ctx) {
		t.call.DeferAs(t.call.Request())
		return t.withdrawIntent(ctx, errNotYet)
	}
	progress, err := t.provider.Submit(ctx)
	switch {
	case err == nil:
		return t.accept(ctx, progress)
	case !guarded:
		return err
	case t.isUnsent(t.call, err):
		return t.withdrawIntent(ctx, err)
	}
	t.call.Conclude()
	t.handOver(ctx)
	return t.doubt(ctx, err, 0)
}

// noteIntent stores that the call is about to be made, and has a job's slots held whatever becomes of this process.
// It reports whether the call may go.
func (t *Task) noteIntent(ctx context.Context) bool {
	if t.call.Limiter().IsStandIn() {
		return false
	}
	t.call.Submits = t.settings.IsJob
	now := time.Now()
	t.note.Stage, t.note.Ticket, t.note.Kept = Sending, t.call.Ticket(), t.settings.IsJob
	t.note.Submitted, t.note.Deadline = now, now.Add(t.settings.timeout())
	// At its own deadline asynq would fail the task, and leave its job running.
	if last := t.attempt.Deadline.Add(-stopGrace); !t.attempt.Deadline.IsZero() && last.Before(t.note.Deadline) {
		t.note.Deadline = last
	}
	if t.save(ctx) != nil {
		return false
	}
	if !t.note.Kept {
		return true
	}
	held, _ := t.call.Keep(ctx, t.attempt.Ref.Name(), t.note.Lease()) // after an error the call is given back
	return held
}

// isUnsent reports whether a submit that has failed surely was not carried out.
func (t *Task) isUnsent(call *feedback.Call, err error) bool {
	switch call.Fate() {
	case feedback.Doubtful:
		return false
	case feedback.TurnedAway:
		return true
	case feedback.NoCall:
		if t.settings.SeesCalls || call.Refused() != nil {
			return true
		}
	case feedback.Answered:
	}
	wasDenied := call.DeferredAs() != nil || errors.As(err, new(*throttle.DeniedError))
	return wasDenied || errors.Is(err, ErrNotSent) || errors.As(err, new(*throttle.CooldownError))
}

// withdrawIntent follows a submit that was not carried out, after which the task is like any other.
// The call ends first: a crash in between must not leave its slots held with no note of them.
func (t *Task) withdrawIntent(ctx context.Context, cause error) error {
	t.call.Waive()
	t.tellRefusal(ctx, t.call, cause)
	// The limiter keeps an ending that it cannot deliver.
	if t.call.DeferredAs() != nil {
		_ = t.call.Refund(ctx)
	} else {
		_ = t.call.Finish(ctx)
	}
	if t.note.IsOut() {
		t.note = Note{Round: t.note.Round, Files: t.note.Files}
		_ = t.save(ctx) // or else the next attempt errs on the safe side
	}
	return cause
}

// tellRefusal reports a refusal that the handler has read itself, while its call still holds the slot that another would take.
func (t *Task) tellRefusal(ctx context.Context, call *feedback.Call, err error) {
	cooldown, refused := errors.AsType[*throttle.CooldownError](err)
	if refused && (cooldown.Policy == "" || cooldown.Policy == t.attempt.Policy.Spec().Name) {
		_ = call.Refuse(ctx, feedback.Refusal{Kind: feedback.RateLimited, Wait: cooldown.Wait, Reason: cooldown.Reason}) // or else the next call meets it
	}
}

// handOver leaves the ending of a job's call to its ticket. Any other call ends now.
func (t *Task) handOver(ctx context.Context) {
	admitted, made := t.note.Ticket, t.call.Ticket()
	t.note.Ticket = made
	if !t.note.Kept {
		_ = t.call.Finish(ctx) // the limiter keeps an ending that it cannot deliver
		return
	}
	t.call.HandOver()
	if made.Buckets != admitted.Buckets || made.Charged != admitted.Charged {
		// The HTTP call has shown what the task had not said of itself. If this fails, its ending is still charged.
		_ = t.attempt.Policy.Keep(context.WithoutCancel(ctx), made, t.attempt.Ref.Name(), t.note.Lease())
	}
}

// accept follows a submit that the provider has taken.
func (t *Task) accept(ctx context.Context, progress Progress) error {
	t.call.Accept()
	ctx = line.WithPolls(ctx, t.attempt.Polls)
	if !t.note.IsOut() && progress.Handle == nil {
		return t.provider.Collect(ctx, nil)
	}
	t.call.Conclude()
	t.handOver(ctx)
	if progress.Handle == nil {
		return t.collectOnce(ctx)
	}
	return t.follow(ctx, progress)
}

// collectOnce keeps the output of a call that may not be sent again, and that no other attempt could collect.
func (t *Task) collectOnce(ctx context.Context) error {
	err := t.provider.Collect(ctx, nil)
	if err == nil {
		return nil
	}
	t.startAnewOnFailure()
	return fmt.Errorf("%w; the call was carried out, and is not sent again (%w)", err, asynq.SkipRetry)
}

// follow notes the handle that a submit has given, and acts on the rest of its reply.
func (t *Task) follow(ctx context.Context, progress Progress) error {
	t.note.Handle = progress.Handle
	if progress.State != InProgress {
		return t.advance(ctx, progress)
	}
	t.note.Stage = Running
	_ = t.save(ctx) // or else another attempt has the task, and says that it does not know
	return t.wait(max(t.settings.every(), progress.Wait), nil)
}

// doubt follows a submit that may have been carried out, so long ago.
func (t *Task) doubt(ctx context.Context, cause error, ago time.Duration) error {
	mayRepeat := t.settings.Idempotent && t.note.Kept && !t.attempt.IsLast && time.Now().Before(t.note.Deadline)
	if mayRepeat && !errors.Is(cause, asynq.SkipRetry) {
		return cause
	}
	t.end(ctx, Progress{}, script.JobEnding{Unseen: true, UnseenFor: ago, Guess: t.settings.guess()})
	t.startAnewOnFailure()
	const advice = "so it was not sent again. Look at the provider, and retry the task if it is not there"
	return &Failure{Code: OutcomeUnknown, Message: fmt.Sprintf("%v; the call may have been carried out, %s", cause, advice)}
}

var errCutShort = errors.New("the worker stopped before it had noted the reply")

// recoverSubmit follows an attempt that has noted its intent, and no more.
func (t *Task) recoverSubmit(ctx context.Context) error {
	if !t.settings.Idempotent || !t.note.Kept || time.Now().After(t.note.Deadline) {
		t.attempt.IsLast = true
		return t.doubt(ctx, errCutShort, time.Since(t.note.Submitted))
	}
	call, wait := t.admitRepeat(ctx)
	if call == nil {
		return t.wait(wait, errNotYet)
	}
	progress, err := t.provider.Submit(call.Context(ctx))
	_ = call.Done(ctx) // the limiter keeps an ending that it cannot deliver
	if err == nil {
		call.Accept()
		return t.follow(line.WithPolls(ctx, t.attempt.Polls), progress)
	}
	t.tellRefusal(ctx, call, err)
	if refusal := call.Refused(); refusal != nil && refusal.Kind != feedback.Down || call.DeferredAs() != nil {
		return t.wait(time.Second, errNotYet)
	}
	return t.doubt(ctx, err, 0)
}

// admitRepeat books a repeated submit under the policy's rates. The first submit has the job's slots and its money.
// With no permit, it says when to ask again.
func (t *Task) admitRepeat(ctx context.Context) (*feedback.Call, time.Duration) {
	policy := t.attempt.Policy
	// The attempt before may have ended between its note and this.
	if policy.Keep(ctx, t.note.Ticket, t.attempt.Ref.Name(), t.note.Lease()) != nil {
		return nil, time.Second
	}
	request := t.note.Ticket.Request().WithoutSlots()
	request.Cost[limit.UnitSpend] = 0
	permit, probe, _ := policy.Reserve(ctx, request, maxRepeatWait, true)
	if permit == nil || permit.Await(ctx) != nil {
		return nil, max(probe.Wait-maxRepeatWait, time.Second)
	}
	permit.Settle(limit.Cost{limit.UnitSpend: 0})
	call := feedback.NewCall(permit)
	call.Submits, call.Repeats = true, true
	return call, 0
}

// maxRepeatWait is how long a repeated submit may sleep in its handler. It is well past every booking of the line's.
const maxRepeatWait = 20 * timers.MaxSleep
