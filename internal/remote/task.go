package remote

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/price"
)

// Notes keeps one task's note.
type Notes interface {
	// SaveNote returns once the note is safe.
	SaveNote(ctx context.Context, note []byte) error
	// ReplaceNoteOnFailure gives the note that the task is to have if it now fails for good.
	ReplaceNoteOnFailure(note []byte)
}

// Attempt is what a worker knows of one attempt at a task.
type Attempt struct {
	Ref line.TaskRef
	// Policy admits the task's submit, and Polls all that follows.
	Policy, Polls *line.Line
	Notes         Notes
	Note          []byte
	// Cancelled is set if someone has cancelled the task, and IsLast if any error fails it for good.
	Cancelled, IsLast bool
	// Deadline is the task's own, or zero.
	Deadline time.Time
}

// Task is one attempt at a task that may leave work at the provider.
type Task struct {
	attempt  Attempt
	journal  Notes
	note     Note
	settings Settings
	provider Provider
	// call is the permit of this attempt: for the submit, or for a poll.
	call *feedback.Call
	// hadEnded is set if an earlier attempt had seen the work end.
	hadEnded bool
	// notCancelled is the error of this attempt's cancel.
	notCancelled error
	// charge is what the job has cost, once this attempt has ended it.
	charge int64
}

type (
	taskKey    struct{}
	journalKey struct{}
)

// With returns the context of an attempt.
func With(ctx context.Context, a Attempt) context.Context {
	journal, _ := ctx.Value(journalKey{}).(Notes)
	return context.WithValue(ctx, taskKey{}, &Task{attempt: a, journal: journal})
}

// From returns the task of a Follower's context, or nil.
func From(ctx context.Context) *Task {
	t, _ := ctx.Value(taskKey{}).(*Task)
	return t
}

// WithJournal returns a context whose task writes each note to a journal first, since the task itself may not outlive this process.
func WithJournal(ctx context.Context, journal Notes) context.Context {
	return context.WithValue(ctx, journalKey{}, journal)
}

// Run takes the task's work one step further. A *Wait is the error of a task that is to come back.
func (t *Task) Run(ctx context.Context, s Settings, p Provider) (err error) {
	t.settings, t.provider, t.call = s, p, feedback.From(ctx)
	t.note, err = ParseNote(t.attempt.Note)
	switch {
	case err != nil:
		return &Failure{Code: JobFailed, Message: err.Error()}
	case !t.note.IsOut():
		return t.submit(ctx)
	}
	t.call.Conclude()
	t.hadEnded = t.note.Stage == Ended
	if err := t.attempt.Policy.Spec().CheckMember(t.note.Ticket.Member); err != nil {
		return t.abandon(ctx, &Failure{Code: JobFailed, Message: "the job cannot be followed, since its member has left the pool: " + err.Error()})
	}
	if t.note.Stage == Sending {
		return t.recoverSubmit(ctx)
	}
	return t.poll(line.WithPolls(ctx, t.attempt.Polls))
}

// Round counts the task's earlier jobs, which have failed.
func (t *Task) Round() int { return t.note.Round }

// Request is what the task's call was admitted for.
func (t *Task) Request() limit.Request { return t.note.Ticket.Request() }

// isStopped reports whether the provider has agreed to cancel the job.
func (t *Task) isStopped() bool { return t.note.Stop == stopAccepted }

// Charge is what the job has cost. It is 0 unless this attempt has ended a job.
func (t *Task) Charge() int64 { return t.charge }

// laterName is the name by which SettleLater finds the job's charge.
func (t *Task) laterName() string { return "job " + t.note.Ticket.ID }

// SettleLater replaces an estimate of the job's cost with the usage that Collect has found.
func (t *Task) SettleLater(usage price.Usage) {
	policy := t.attempt.Policy
	if charge := policy.Spec().Charge(t.note.Ticket.Request(), usage, 0); !charge.Estimated && policy.SettlePolled(t.laterName(), usage) {
		t.charge = charge.Amount
	}
}

// Claimed returns the digest of the file that the task has begun to write at a place, or "".
func (t *Task) Claimed(place string) string { return t.note.Files[place] }

// Claim notes the files that the task is about to write, so that another attempt knows them for its own. An empty digest gives a claim up.
func (t *Task) Claim(ctx context.Context, files map[string]string) error {
	if t.note.Files == nil {
		t.note.Files = map[string]string{}
	}
	maps.Copy(t.note.Files, files)
	return t.save(ctx)
}

func (t *Task) save(ctx context.Context) (err error) {
	note := t.note.Encode()
	if t.journal != nil {
		err = t.journal.SaveNote(ctx, note)
	}
	return errors.Join(err, t.attempt.Notes.SaveNote(ctx, note))
}

// startAnewOnFailure has an operator's retry of the task submit again.
func (t *Task) startAnewOnFailure() {
	next := Note{Round: t.note.Round, Files: t.note.Files}
	if t.note.Stage != Sending {
		next.Round++ // a submit that may have been carried out keeps its idempotency key
	}
	t.attempt.Notes.ReplaceNoteOnFailure(next.Encode())
	if t.journal != nil {
		t.journal.ReplaceNoteOnFailure(next.Encode())
	}
}

// wait has the task come back for a poll, in time for its timeout.
func (t *Task) wait(after time.Duration, cause error) error {
	if left := time.Until(t.note.Deadline); left > 0 && cause == nil {
		after = min(after, left)
	}
	return &Wait{After: after, Request: t.note.pollRequest(t.attempt.Policy.Spec()), Cause: cause, NotCancelled: t.notCancelled}
}
