package remote

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/throttle"
)

// Provider makes the calls of one attempt at a task. An error that matches asynq.SkipRetry is one that no retry will mend.
type Provider interface {
	Submit(ctx context.Context) (Progress, error)
	Poll(ctx context.Context, handle json.RawMessage) (Progress, error)
	// Cancel follows a poll that has found the job running, or several that have failed. It fails for good if the job cannot be cancelled.
	Cancel(ctx context.Context, handle json.RawMessage) error
	// Collect follows the submit or the poll that has found the job done, and keeps its output.
	Collect(ctx context.Context, handle json.RawMessage) error
}

// State is what a provider says of a job.
type State int

// The states.
const (
	InProgress State = iota
	Done
	// Failed is for a job that the provider has failed or cancelled.
	Failed
	// Gone is for a job that the provider no longer knows.
	Gone
)

// Progress is the answer to a submit or a poll.
type Progress struct {
	State State
	// Handle comes with a submit's. It may be nil for work that is done, and that another attempt could not collect.
	Handle json.RawMessage
	// Wait is the time that the provider has asked for before the next poll.
	Wait time.Duration
	// Reason is the provider's, for a job that has failed or is gone.
	Reason string
	// Used and Usage are what the reply shows of the job's usage: for the limits, and for the bill.
	Used  limit.Cost
	Usage price.Usage
	// MoreUsage is set if Collect may find usage that this reply lacks; see Task.SettleLater.
	MoreUsage bool
}

// Settings says what kind of work a task is.
type Settings struct {
	// IsJob is set if the work holds its slots and its money until the provider says that it has ended.
	IsJob bool
	// Once is set if a call that may have been carried out is not to be sent again. That is always so for a job.
	Once bool
	// Idempotent is set if the provider takes a repeated submit for the first.
	Idempotent bool
	// SeesCalls is set if all of a submit's calls go through upstream.Transport.
	SeesCalls bool
	// Every and Timeout are 0 for the defaults.
	Every, Timeout time.Duration
}

const (
	usualEvery   = 5 * time.Second
	usualTimeout = time.Hour
	// stopGrace is how long past its timeout a job is polled, to cancel it and to see it stop. Its leases last somewhat longer.
	stopGrace  = 10 * time.Second
	leaseGrace = 3 * stopGrace
)

func (s Settings) every() time.Duration { return cmp.Or(s.Every, usualEvery) }

func (s Settings) timeout() time.Duration { return cmp.Or(s.Timeout, usualTimeout) }

// guess stands in for how long jobs run, until one has. Whoever polls seldom expects long jobs.
func (s Settings) guess() time.Duration { return max(12*s.every(), 30*time.Second) }

// Follower is a handler whose tasks may leave work at the provider. It runs them through the Task of their context.
type Follower interface {
	// Polls returns the line that paces the polls of a policy's jobs, or nil if the handler has none.
	Polls(policy *line.Line) *line.Line
}

// NewPolls returns the line of a policy's polls. The zero rate is for no limit.
func NewPolls(policy *line.Line, rate throttle.Rate) (*line.Line, error) {
	var limits []limit.Limit
	if rate != (throttle.Rate{}) {
		compiled, err := throttle.NewLocal(throttle.Policy{Name: "polls", Limits: []throttle.Limit{{Name: "polls", Rate: rate}}})
		if err != nil {
			return nil, err
		}
		limits = line.Of(compiled).Spec().Limits
	}
	return line.New(policy.Runner().Redis(), policy.Spec().Polls(limits)), nil
}

// The codes of a Failure.
const (
	OutcomeUnknown = "outcome_unknown"
	JobFailed      = "job_failed"
	JobTimeout     = "job_timeout"
)

var (
	// ErrNotSent marks a submit's error after which nothing has been carried out.
	ErrNotSent = errors.New("sluice: the job was not submitted")
	// ErrOutputLost marks Collect's error where only new work could give the output.
	ErrOutputLost = errors.New("the output is lost")
)

// Failure ends a task for good.
type Failure struct {
	Code, Message string
}

func (f *Failure) Error() string { return fmt.Sprintf("%s: %s", f.Code, f.Message) }

// Is makes a failure final.
func (f *Failure) Is(target error) bool { return target == asynq.SkipRetry }

// Wait is the error of a task that is to wait in the line of polls, at no cost.
type Wait struct {
	After   time.Duration
	Request limit.Request
	// Cause is the error of the call that has failed, if one has.
	Cause error
	// NotCancelled is the error of a cancel that this attempt has tried, if it has failed.
	NotCancelled error
}

func (w *Wait) Error() string { return "sluice: waiting for the job" }

func (w *Wait) Unwrap() error { return w.Cause }
