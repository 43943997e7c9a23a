package httptask

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/makers"
	"github.com/sluice/sluice/internal/remote"
	"github.com/sluice/sluice/throttle"
)

// Handler makes the calls of one API. It is a worker.Describer, and a remote.Follower.
type Handler struct {
	api     *API
	limiter *throttle.Limiter
	// plain makes the calls that are no job's, and ofJobs those that are. bare sends no credentials, and is paced by nothing.
	plain, ofJobs, bare http.RoundTripper
}

// NewHandler returns a handler that keeps connections for this many calls at once, or with 0 for as many as its policy may make.
func NewHandler(api *API, limiter *throttle.Limiter, concurrency int) *Handler {
	connections := cmp.Or(concurrency, dispatch.HandlersFor(line.Of(limiter).Spec()))
	h := &Handler{api: api, limiter: limiter, plain: api.NewTransport(limiter, connections), bare: newBase(connections)}
	if api.Job != nil {
		h.ofJobs = api.newTransport(limiter, api.Job.dialect(api.Dialect), cmp.Or(concurrency, dispatch.MaxHandlers))
	}
	return h
}

// Describe implements worker.Describer.
func (h *Handler) Describe(task *asynq.Task) (throttle.Request, error) {
	p, err := Parse(task.Payload())
	if err != nil {
		return throttle.Request{}, fmt.Errorf("the task's payload: %w", err)
	}
	if p.Member == "" {
		p.Member = makers.Find(line.Of(h.limiter), p.URL, p.Body)
	}
	return h.api.Describe(h.limiter, p), nil
}

// Polls implements remote.Follower.
func (h *Handler) Polls(policy *line.Line) *line.Line {
	if !h.api.KeepsNotes() {
		return nil
	}
	var rate throttle.Rate
	if h.api.Job != nil {
		rate = h.api.Job.Rate
	}
	polls, _ := remote.NewPolls(policy, rate) // the config has checked the rate
	h.api.Endpoints.inform(polls.Limiter)
	return polls
}

// failure is an error whose text is all that there is to say.
type failure struct {
	text  string
	final bool
}

func (f failure) Error() string { return f.text }

func (f failure) Is(target error) bool { return f.final && target == asynq.SkipRetry }

// ProcessTask implements asynq.Handler.
func (h *Handler) ProcessTask(ctx context.Context, task *asynq.Task) error {
	p, err := Parse(task.Payload())
	if err != nil {
		return failure{err.Error(), true}
	}
	a := h.newAttempt(ctx, task, p)
	defer a.close()
	if a.followed != nil {
		return a.conclude(ctx, a.followed.Run(ctx, a.settings(), a))
	}
	_, err = a.Submit(ctx)
	return a.conclude(ctx, err)
}
