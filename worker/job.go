package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/attempt"
	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/internal/remote"
	"github.com/sluice/sluice/throttle"
)

var (
	// ErrNotSubmitted is for a [Job]'s Submit to wrap in an error after which the provider surely has no job.
	ErrNotSubmitted = errors.New("sluice: the job was not submitted")
	// ErrOutcomeUnknown ends a task whose submit may have been carried out. Running the task again submits again.
	ErrOutcomeUnknown = errors.New("sluice: the job may have been submitted")
	// ErrJobTimeout ends a task whose job has not ended within its Timeout.
	ErrJobTimeout = errors.New("sluice: the job has timed out")
)

// Job is work that runs at the provider after its submit, such as making a video. T is what finds the job
// again, such as its ID, and is stored as JSON. Give [Job.Handler] straight to [Server.Handle] or [Pacer.Wrap].
//
// The policy admits the submit. The job then keeps its slots, its money and its member of the pool until it
// has ended, through restarts of any process, and holds no handler between its polls. Those are paced
// apart from the policy's limits, also where they use a Transport of the policy's limiter.
type Job[T any] struct {
	// Submit starts the job, with its last call. After an error it runs again only if no job can have started: after a
	// [*throttle.CooldownError], after [ErrNotSubmitted] or [Snooze], or where a Transport has seen that the call was not sent,
	// or got a 4xx, 503 or 529. Any other error, or a crash, fails the task with [ErrOutcomeUnknown].
	Submit func(ctx context.Context, task *asynq.Task) (T, error)
	// Poll asks after the job. Once that has ended, Poll writes the task's result, and may tell [throttle.Settle] what the job used.
	//
	//   - An error that wraps asynq.SkipRetry says that the job has failed. It is free, unless it is settled.
	//   - Any other error with done set, as from a download, spends a retry, and Poll runs again.
	//   - Any other error spends none, and Poll runs again after a longer pause. [Snooze] names that pause.
	Poll func(ctx context.Context, task *asynq.Task, job T) (done bool, err error)
	// Cancel stops the job after its timeout or [Client.Cancel], and may be nil. Poll should then report a failure.
	Cancel func(ctx context.Context, task *asynq.Task, job T) error

	// Every is the pause between a job's polls. The default is 5 s.
	Every time.Duration
	// Rate bounds the polls of all the policy's jobs. The default is no bound.
	Rate throttle.Rate
	// Timeout fails a job that has not ended by then, with [ErrJobTimeout]. The default is an hour.
	Timeout time.Duration
	// Idempotent is set if Submit may run twice for one task, as where it sends the task's ID as an idempotency key.
	Idempotent bool
}

// Handler returns the job's handler, which may be given to [Described]. It panics if Submit or Poll is nil, or a setting is invalid.
func (j Job[T]) Handler() asynq.Handler {
	if j.Submit == nil || j.Poll == nil || j.Every < 0 || j.Timeout < 0 {
		panic("sluice: a Job needs Submit and Poll, and its Every and Timeout cannot be negative")
	}
	return jobHandler[T]{j}
}

type jobHandler[T any] struct{ job Job[T] }

func (h jobHandler[T]) Polls(policy *line.Line) *line.Line {
	polls, err := remote.NewPolls(policy, h.job.Rate)
	if err != nil {
		panic(fmt.Errorf("sluice: a Job's Rate: %w", err))
	}
	return polls
}

var errJobWrapped = errors.New("sluice: a Job's handler must be given straight to Server.Handle or Pacer.Wrap, with a limiter; put middleware outside that")

func (h jobHandler[T]) ProcessTask(ctx context.Context, task *asynq.Task) error {
	followed := remote.From(ctx)
	if followed == nil {
		return finalError{errJobWrapped}
	}
	settings := remote.Settings{IsJob: true, Idempotent: h.job.Idempotent, Every: h.job.Every, Timeout: h.job.Timeout}
	calls := &jobCalls[T]{job: h.job, task: task}
	err := followed.Run(ctx, settings, calls)
	failure, _ := errors.AsType[*remote.Failure](err)
	switch {
	case failure == nil:
		return err
	case failure.Code == remote.OutcomeUnknown:
		return jobError{err, ErrOutcomeUnknown}
	case failure.Code == remote.JobTimeout:
		return jobError{err, ErrJobTimeout}
	case calls.ending != nil:
		return jobError{err, calls.ending}
	}
	return err
}

// jobError is a job's failure that also matches another error.
type jobError struct {
	error
	also error
}

func (e jobError) Unwrap() []error { return []error{e.error, e.also} }

// jobCalls is a Job as package remote drives it, for one attempt.
type jobCalls[T any] struct {
	job  Job[T]
	task *asynq.Task
	// ending is the error with which Poll has said that the job has ended.
	ending error
}

func (c *jobCalls[T]) Submit(ctx context.Context) (remote.Progress, error) {
	job, err := c.job.Submit(ctx, c.task)
	if errors.Is(err, ErrNotSubmitted) || isDeferral(err) {
		return remote.Progress{}, jobError{err, remote.ErrNotSent}
	}
	if err != nil {
		return remote.Progress{}, err
	}
	handle, err := json.Marshal(job)
	if err == nil && len(handle) > maxStepBytes {
		err = fmt.Errorf("it has %d bytes, and the most is 1 MiB", len(handle))
	}
	if err != nil {
		return remote.Progress{}, finalError{fmt.Errorf("sluice: storing what Submit returned: %w", err)}
	}
	return remote.Progress{Handle: handle}, nil
}

func (c *jobCalls[T]) Poll(ctx context.Context, handle json.RawMessage) (remote.Progress, error) {
	var job T
	if err := json.Unmarshal(handle, &job); err != nil {
		return remote.Progress{}, &remote.Failure{Code: remote.JobFailed, Message: "reading what Submit returned: " + err.Error()}
	}
	done, err := c.job.Poll(ctx, c.task, job)
	used := feedback.From(ctx).Ticket().Used
	progress := remote.Progress{Used: used, Usage: price.Usage{Amounts: price.AmountsOf(used)}}
	if snooze, ok := errors.AsType[*attempt.Snooze](err); ok {
		progress.Wait = snooze.After
		return progress, nil
	}
	switch {
	case errors.Is(err, asynq.SkipRetry):
		progress.State, progress.Reason, c.ending = remote.Failed, err.Error(), err
	case done:
		progress.State, c.ending = remote.Done, err
	case err != nil:
		return progress, err
	}
	return progress, nil
}

func (c *jobCalls[T]) Cancel(ctx context.Context, handle json.RawMessage) error {
	var job T
	if c.job.Cancel == nil || json.Unmarshal(handle, &job) != nil {
		return finalError{errors.New("sluice: the Job has no Cancel")}
	}
	return c.job.Cancel(ctx, c.task, job)
}

func (c *jobCalls[T]) Collect(context.Context, json.RawMessage) error { return c.ending }
