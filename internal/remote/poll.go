package remote

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/throttle"
)

const (
	// maxBackoff bounds the pause after polls that have failed, unless polls are rarer anyway.
	maxBackoff = 30 * time.Second
	// maxFailures is how many polls in a row may fail for a job that has ended.
	// One that is late or unwanted is given up on after fewFailures.
	maxFailures, fewFailures = 8, 4
	// afterCancel is the longest pause between the polls that wait for a cancelled job to stop, at first.
	afterCancel = time.Second
)

func (t *Task) poll(ctx context.Context) error {
	if t.note.Stage == Ended && t.attempt.Cancelled {
		return asynq.RevokeTask
	}
	progress, err := t.provider.Poll(ctx, t.note.Handle)
	if err != nil {
		return t.pollFailed(ctx, err)
	}
	t.call.Accept()
	if t.note.Failures > 0 {
		t.note.Failures = 0
		_ = t.save(ctx) // or else the next failure only waits longer
	}
	return t.advance(ctx, progress)
}

// isOverdue reports whether the job is past its timeout by some time.
func (t *Task) isOverdue(by time.Duration) bool {
	return t.note.Kept && !time.Now().Before(t.note.Deadline.Add(by))
}

// pollFailed has the task poll again. A job that may still run keeps its slots until its timeout, unless it cannot be polled at all.
func (t *Task) pollFailed(ctx context.Context, cause error) error {
	if failure, final := errors.AsType[*Failure](cause); final {
		return t.abandon(ctx, failure)
	}
	cooldown, refused := errors.AsType[*throttle.CooldownError](cause)
	t.note.Failures++
	if t.note.Stage == Ended && !refused && t.note.Failures >= maxFailures {
		return t.abandon(ctx, fmt.Errorf("%d polls in a row have failed: %w", maxFailures, cause))
	}
	// A job that was not polled for long, as while no worker ran, has had no chance before these.
	isLate := t.isOverdue(stopGrace)
	if t.note.Stage == Running && t.note.Failures >= fewFailures && (isLate || t.attempt.Cancelled) {
		if t.note.Stop == "" {
			t.askToStop(ctx)
		}
		t.note.Cancelled = t.attempt.Cancelled
		if isLate || t.isStopped() {
			return t.abandon(ctx, &Failure{Code: JobTimeout, Message: fmt.Sprintf("%s, and its polls fail: %v", t.lateWords(), cause)})
		}
	}
	_ = t.save(ctx) // or else the next failure only waits less
	every := t.settings.every()
	after := min(every<<min(t.note.Failures-1, maxFailures), max(every, maxBackoff))
	if refused {
		after = max(after, cooldown.Wait)
	} else if t.note.Stage == Running && t.isOverdue(-after) {
		after = max(time.Until(t.note.Deadline), 0) + stopGrace/fewFailures
	}
	if t.note.Failures > 1 && !refused {
		t.noteFailing(ctx, cause, after)
	}
	return t.wait(after, cause)
}

// abandon stops following a job that may still run, or be done. So an operator's retry of the task polls again.
func (t *Task) abandon(ctx context.Context, cause error) error {
	t.note.Failures = 0
	t.finish(ctx, Progress{}, script.JobEnding{Unseen: !t.isOverdue(0), Guess: t.settings.guess()})
	if t.attempt.Cancelled {
		return asynq.RevokeTask
	}
	return cause
}

func (t *Task) lateWords() string {
	return fmt.Sprintf("the job has not ended within its timeout, %v", t.note.Deadline.Sub(t.note.Submitted).Round(time.Second))
}

// advance acts on what the provider has said of the job.
func (t *Task) advance(ctx context.Context, progress Progress) error {
	if progress.State == InProgress {
		return t.goOn(ctx, progress)
	}
	wasStopped := t.isStopped() && progress.State != Done
	// A provider bills no job that has failed or was cancelled, unless it reports what the job used.
	progress.Usage.Unbilled = (progress.State == Failed || wasStopped) && len(progress.Usage.Amounts) == 0
	t.finish(ctx, progress, script.JobEnding{Ran: progress.State == Done})
	switch {
	case t.note.Cancelled, t.attempt.Cancelled && progress.State != Done:
		return asynq.RevokeTask
	case progress.State == Done:
		return t.collect(ctx)
	}
	t.startAnewOnFailure()
	if wasStopped {
		return &Failure{Code: JobTimeout, Message: t.lateWords() + ", and was cancelled"}
	}
	return &Failure{Code: JobFailed, Message: progress.Reason}
}

// goOn follows a poll that has found the job running. A job that is no longer wanted keeps its slots until it is seen to stop.
func (t *Task) goOn(ctx context.Context, progress Progress) error {
	after := max(t.settings.every(), progress.Wait)
	if !t.attempt.Cancelled && !t.isOverdue(0) {
		return t.wait(after, nil)
	}
	wasAsked := t.note.Stop != ""
	if !wasAsked {
		t.askToStop(ctx)
	}
	// After an accepted cancel, one more poll is due however late it is.
	mayStop := !wasAsked && t.isStopped() || t.note.Stop != stopRefused && !t.isOverdue(stopGrace)
	if t.isOverdue(0) && !mayStop {
		return t.timeOut(ctx, progress)
	}
	if !wasAsked || t.attempt.Cancelled != t.note.Cancelled {
		t.note.Cancelled = t.attempt.Cancelled
		_ = t.save(ctx) // or else the provider is asked twice
	}
	if !wasAsked && t.note.Stop != stopRefused || t.isOverdue(0) {
		after = max(min(after, afterCancel), progress.Wait)
	}
	return t.wait(after, nil)
}

// askToStop sends the cancel. After a failure that may pass, the next poll sends it again.
func (t *Task) askToStop(ctx context.Context) {
	err := t.provider.Cancel(ctx, t.note.Handle)
	t.notCancelled = err
	if err == nil {
		t.note.Stop = stopAccepted
	} else if errors.Is(err, asynq.SkipRetry) {
		t.note.Stop = stopRefused
	}
}

// timeOut fails a job that still runs. It may yet finish, so an operator's first retry polls it again.
func (t *Task) timeOut(ctx context.Context, progress Progress) error {
	if t.note.Stage == Ended || t.isStopped() {
		t.startAnewOnFailure()
	}
	t.finish(ctx, progress, script.JobEnding{})
	if t.attempt.Cancelled {
		return asynq.RevokeTask
	}
	return &Failure{Code: JobTimeout, Message: t.lateWords() + ", and may still run at the provider"}
}

// finish notes that the work holds nothing any more, and then ends its call. An attempt that follows ends it again, to no effect.
func (t *Task) finish(ctx context.Context, last Progress, how script.JobEnding) {
	t.note.Stage = Ended
	_ = t.save(ctx) // or else another attempt does all this
	t.end(ctx, last, how)
}

// end frees a job's slots, and settles it from its last reply.
func (t *Task) end(ctx context.Context, last Progress, how script.JobEnding) {
	if !t.note.Kept {
		return
	}
	var laterName string
	if last.MoreUsage && last.State == Done {
		laterName = t.laterName()
	}
	permit := t.attempt.Policy.Redeem(t.note.Ticket, t.note.Submitted, how)
	t.charge = permit.SettleCall(last.Used, last.Usage, laterName).Amount
	_ = permit.Done(ctx) // the limiter keeps an ending that it cannot deliver
}

// collect keeps the job's output. After an error that spends a retry, the task polls again, and so gets fresh links.
func (t *Task) collect(ctx context.Context) error {
	err := t.provider.Collect(ctx, t.note.Handle)
	if cooldown, refused := errors.AsType[*throttle.CooldownError](err); refused {
		return t.wait(max(cooldown.Wait, min(t.settings.every(), time.Second)), err)
	}
	if err != nil && t.call.DeferredFor() > 0 {
		return t.wait(t.call.DeferredFor(), err)
	}
	// The fault may be the config's, so an operator's first retry looks for the output again, and only the next pays anew.
	if errors.Is(err, ErrOutputLost) && t.hadEnded {
		t.startAnewOnFailure()
	}
	return err
}
