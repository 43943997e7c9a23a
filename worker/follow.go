package worker

import (
	"context"
	"errors"

	"github.com/hibiken/asynq"
	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/remote"
)

// This file is the part of a throttled handler that concerns tasks whose work goes on at the provider.

// waitsForJob stands for the limit in the last error of a task that waits between polls.
const waitsForJob = "its job"

var errNotFollowed = errors.New("sluice: the task has a job at the provider, and its handler no longer follows jobs")

// pollsOf returns the line of a handler's polls, or nil.
func pollsOf(h asynq.Handler, policy *line.Line) *line.Line {
	if follower, ok := h.(remote.Follower); ok {
		return follower.Polls(policy)
	}
	return nil
}

// Polls lets a Job's handler be described.
func (d described) Polls(policy *line.Line) *line.Line { return pollsOf(d.Handler, policy) }

// withJob returns the context of an attempt that may submit or poll a job.
func (t *throttled) withJob(ctx context.Context, job *dispatch.Job) context.Context {
	return remote.With(ctx, remote.Attempt{
		Ref: job.Ref, Policy: t.limiter, Polls: t.polls, Notes: job.Attempt, Note: job.Note,
		Cancelled: job.Cancelled, IsLast: broker.LastAttempt(ctx), Deadline: job.Deadline,
	})
}

// poll runs the handler for a task that the line of polls has admitted. Polls are not among the policy's calls, so no observer hears of them.
func (t *throttled) poll(ctx context.Context, job *dispatch.Job, task *asynq.Task, turn line.Turn) error {
	_, err := t.runner().Run(ctx, turn.Permit, t.next, task)
	if wait, ok := errors.AsType[*remote.Wait](err); ok {
		return t.awaitJob(ctx, job, wait)
	}
	return err
}

// awaitJob returns the error with which asynq takes back a task until its next poll.
func (t *throttled) awaitJob(ctx context.Context, job *dispatch.Job, wait *remote.Wait) error {
	if wait.Cause != nil {
		t.pacer.rare.Warn("a job of "+t.limiter.Spec().Name+" cannot be followed for now, and is tried again", zap.Error(wait.Cause))
	}
	if wait.NotCancelled != nil {
		t.pacer.rare.Warn("a job of "+t.limiter.Spec().Name+" was not cancelled, and keeps its slot", zap.String("id", job.Ref.ID), zap.Error(wait.NotCancelled))
	}
	turn, err := beforeTimeout(ctx, t.pacer.sched, func() (line.Turn, error) {
		return job.AwaitPoll(context.WithoutCancel(ctx), t.route, wait.Request, wait.After)
	}, func(line.Turn) {})
	t.noteFailure(ctx, err)
	turn.Probe.Wait = wait.After
	return &deferral{waitsForJob, t.pacer.dispatcher.Delay(turn, job.Deadline)}
}
