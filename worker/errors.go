package worker

import (
	"errors"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/feedback"
)

var (
	// ErrDeferred matches what a throttled handler returns for a task that must
	// wait. Only middleware outside [Pacer.Wrap] sees it, and must pass it on.
	ErrDeferred = errors.New("sluice: deferred")
	// ErrDeadline ends a task that was still in line at its deadline.
	ErrDeadline error
	// ErrRefused ends a task that the API keeps refusing while it accepts others.
	ErrRefused error
)

// These errors arise in internal packages, whose names are kept out of the documentation.
func init() {
	ErrDeadline = dispatch.ErrDeadline
	ErrRefused = feedback.ErrRefusedForGood
}

type deferral struct {
	limit string
	delay time.Duration
}

func (d *deferral) Error() string { return dispatch.DeferredBy + d.limit }

func (d *deferral) Is(target error) bool { return target == ErrDeferred }

// finalError is an error that no retry can mend.
type finalError struct{ error }

func (f finalError) Unwrap() []error { return []error{f.error, asynq.SkipRetry} }
