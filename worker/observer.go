package worker

import (
	"context"
	"time"
)

// Observer is told what the limiter does with each task. It is called from many
// goroutines, and must not block.
type Observer interface {
	Observe(ctx context.Context, e Event)
}

// EventKind is what happened to a task.
type EventKind string

// The kinds of event. More may be added.
const (
	// Admitted means that the handler is about to run.
	Admitted EventKind = "admitted"
	// Deferred means that the task goes back to asynq, to wait in line.
	Deferred EventKind = "deferred"
	// Refused means that the API turned the task away.
	Refused EventKind = "refused"
	// LimiterFailed means that Redis did not answer.
	LimiterFailed EventKind = "limiter_failed"
	// CallSucceeded, CallRefused and CallFailed say how a run of a handler ended.
	// A refused one's task waits, and goes again at no cost.
	CallSucceeded EventKind = "call_succeeded"
	CallRefused   EventKind = "call_refused"
	CallFailed    EventKind = "call_failed"
	// TaskFailed means that the task has no attempt left.
	TaskFailed EventKind = "task_failed"
)

// Event is one thing that happened to a task.
type Event struct {
	Kind   EventKind
	Policy string
	// Limit is the limit that bound, as in [throttle.Probe].
	Limit string
	// Wait is how long an admitted task waited, how long a deferred one is
	// expected to, how long a refusing API asked for, or how long a handler ran.
	Wait time.Duration
}
