package workertest

import (
	"context"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/remote"
	"github.com/sluice/sluice/throttle"
)

// withJob returns the context for a handler that may follow a job. If the job is out, it also returns the limiter and the request of its poll.
func withJob(ctx context.Context, limiter *throttle.Limiter, h asynq.Handler) (context.Context, *throttle.Limiter, throttle.Request) {
	policy := line.Of(limiter)
	follower, follows := h.(remote.Follower)
	if !follows || follower.Polls(policy) == nil {
		return ctx, nil, throttle.Request{}
	}
	kept, lasts := broker.StepsOf(ctx).(*steps)
	if !lasts {
		kept = &steps{}
	}
	note, _ := kept.LoadStep(ctx, noteStep) // it cannot fail
	polls := line.New(nil, policy.Spec().Polls(nil))
	ctx = remote.With(ctx, remote.Attempt{Policy: policy, Polls: polls, Notes: kept, Note: note})
	if !broker.IsOut(note) {
		return ctx, nil, throttle.Request{}
	}
	request, _ := remote.PollRequest(policy.Spec(), note) // this process has written it
	return ctx, line.Into(new(throttle.Limiter), polls), throttle.Request(request)
}

// noteStep is a name that no step can have.
const noteStep = ""

func (s *steps) SaveNote(ctx context.Context, note []byte) error {
	return s.StoreStep(ctx, noteStep, note)
}

// ReplaceNoteOnFailure has the next Run stand for an operator's retry.
func (s *steps) ReplaceNoteOnFailure(note []byte) { s.results.Store(noteStep, note) }
