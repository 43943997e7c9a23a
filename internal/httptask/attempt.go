package httptask

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/denial"
	"github.com/sluice/sluice/internal/filestore"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/remote"
	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/throttle"
)

// attempt is one attempt at a task. It is a remote.Provider.
type attempt struct {
	*Handler
	task    *asynq.Task
	payload Payload
	local   Local
	// followed is nil for an API that keeps no notes. job is nil for a task that is no job, and save for one that writes no files.
	followed  *remote.Task
	job       *Job
	save      *Save
	transport http.RoundTripper

	// last is the reply that the result shows, unless the task's note has that. replies has all that are to be closed.
	last    *reply
	noted   *Response
	replies []*reply
	// drafts has the outputs that have been received, and files those that have their names. received counts all drafts.
	drafts   []*filestore.Draft
	files    []File
	received int
	// spend is what the task's own calls have cost in this attempt. earlierSpend is set if an earlier attempt has made its call.
	spend        int64
	earlierSpend json.Number
}

func (h *Handler) newAttempt(ctx context.Context, task *asynq.Task, p Payload) *attempt {
	a := &attempt{Handler: h, task: task, payload: p, local: localOf(ctx), followed: remote.From(ctx), transport: h.plain}
	if a.followed == nil {
		return a
	}
	if h.api.SubmitsJob(p) {
		a.job, a.transport = h.api.Job, h.ofJobs
	}
	// Where an API has jobs, its other calls have no output to save.
	if save := h.api.Save; save != nil && (a.job != nil || h.api.Job == nil || save.OfEveryTask) {
		a.save = save
	}
	return a
}

func (a *attempt) settings() remote.Settings {
	s := remote.Settings{Once: a.api.AtMostOnce, Idempotent: a.api.IdempotencyHeader != "", SeesCalls: true}
	if a.job != nil {
		s.IsJob, s.Every, s.Timeout = true, a.job.Every, a.job.Timeout
	}
	return s
}

func (a *attempt) close() {
	for _, r := range a.replies {
		r.close()
	}
	for _, draft := range a.drafts {
		draft.Discard()
	}
}

// noReply words an error without the URL, whose query may hold a key. A refusal stays what it is.
func (a *attempt) noReply(err error, timeout time.Duration) error {
	if cooldown, ok := errors.AsType[*throttle.CooldownError](err); ok {
		return cooldown
	}
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	if denial.IsFinal(err) || errors.As(err, new(saveError)) {
		return err
	}
	text := a.api.Endpoints.Secrets().RedactText(err.Error())
	if errors.Is(err, context.DeadlineExceeded) {
		text = fmt.Sprintf("no whole reply within the timeout (%v for a call)", timeout)
	}
	return failure{text, errors.Is(err, asynq.SkipRetry)}
}

// saveError is a failure to keep the output of a call that has succeeded, or to be sure of its place beforehand.
type saveError struct {
	error
	code string
}

func (e saveError) Unwrap() error { return e.error }

// conclude stores the result of an attempt that has one, and returns the handler's error.
func (a *attempt) conclude(ctx context.Context, err error) error {
	inBatch := a.task.Headers()[BatchHeader] != ""
	var spend json.Number
	if inBatch && len(line.Of(a.limiter).Spec().Prices) > 0 {
		spend = a.totalSpend(ctx, err != nil)
	}
	comesBack := errors.As(err, new(*remote.Wait)) || errors.As(err, new(*throttle.CooldownError))
	if comesBack || errors.Is(err, asynq.RevokeTask) || denial.IsFinal(err) {
		return err
	}
	var result Result
	var data []byte
	if inBatch || a.save != nil {
		result = a.result(err)
		result.Spend = spend
	} else if a.last != nil {
		data = a.api.textOf(a.last)
	}
	if storeErr := store(ctx, a.task, result, data, err == nil); err == nil {
		return storeErr
	}
	if ofSaving, ok := errors.AsType[saveError](err); ok {
		return fmt.Errorf("%s: %w", ofSaving.code, err) // a result has the code apart, but the task's last error is only text
	}
	return err
}

// result is what a batch keeps of an attempt. fault is the attempt's error, if it has one.
func (a *attempt) result(fault error) (result Result) {
	result.Response = a.noted
	if a.noted == nil && a.last != nil {
		result.Response = a.api.responseOf(a.last)
	}
	if result.Response != nil {
		result.Response.Files = a.files
	}
	ofJob, _ := errors.AsType[*remote.Failure](fault)
	ofSaving, isOfSaving := errors.AsType[saveError](fault)
	switch {
	case fault == nil:
	case ofJob != nil:
		result.Error = &Failure{Code: ofJob.Code, Message: ofJob.Message}
	case isOfSaving:
		result.Error = &Failure{Code: ofSaving.code, Message: fault.Error()}
	case a.last == nil:
		result.Error = &Failure{Code: RequestFailed, Message: fault.Error()}
	case result.OK() && isEventStream(a.last.Header.Get("Content-Type")):
		result.Error = &Failure{Code: "stream_error", Message: fault.Error()}
	case result.OK():
		result.Error = &Failure{Code: ErrorInReply, Message: fault.Error()}
	}
	return result
}

// store keeps the outcome of an attempt: its result if it has one, and else its data. The call may
// have been paid for, so it waits for Redis rather than have it made again.
func store(ctx context.Context, task *asynq.Task, result Result, data []byte, succeeded bool) (err error) {
	if captured, ok := ctx.Value(captureKey{}).(*Result); ok {
		*captured = result
		return nil
	}
	if succeeded && broker.ResultDiscarded(ctx) {
		return nil
	}
	if result != (Result{}) {
		data, err = Line(result)
		if err != nil {
			return err
		}
	}
	if len(data) == 0 && !broker.Retried(ctx) || task.ResultWriter() == nil {
		return nil
	}
	for start := time.Now(); ; {
		_, err = task.ResultWriter().Write(data)
		if err == nil || time.Since(start) > time.Minute {
			return err
		}
		if err := sched.Sleep(ctx, time.Second/4); err != nil {
			return err
		}
	}
}
