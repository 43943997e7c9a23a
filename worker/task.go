package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/remote"
	"github.com/sluice/sluice/throttle"
)

// State is how far a task has come.
type State string

// The states of a task.
const (
	// StateWaiting is for a task that is in line, or waits for a retry or its time.
	StateWaiting State = "waiting"
	// StateRunning is for a task that is in a handler, or whose [Job] runs at the provider.
	StateRunning State = "running"
	StateDone    State = "done"
	StateFailed  State = "failed"
)

// TaskStatus is a task as it stands.
type TaskStatus struct {
	State State
	// Result is what the handler has written, once the task is done or has failed.
	Result []byte
	// Failure is the text of the handler's last error, if the task has failed.
	Failure string
}

// ErrTooLate is [Client.Cancel]'s error for a task whose call is in flight, or that has ended.
var ErrTooLate = errors.New("sluice: the task is running or has ended")

func refOf(queue, id string) broker.Ref { return broker.Ref{Queue: cmp.Or(queue, "default"), ID: id} }

// Get returns a task's status at once. If the task is unknown, cancelled or past its retention, the error matches asynq.ErrTaskNotFound.
func (c *Client) Get(ctx context.Context, queue, id string) (TaskStatus, error) {
	info, note, err := remote.Look(ctx, c.rdb, refOf(queue, id))
	switch {
	case err != nil:
		return TaskStatus{}, taskError(id, err)
	case info.State == asynq.TaskStateCompleted:
		return TaskStatus{State: StateDone, Result: info.Result}, nil
	case info.State == asynq.TaskStateArchived:
		return TaskStatus{State: StateFailed, Result: info.Result, Failure: info.LastErr}, nil
	case info.State == asynq.TaskStateActive || note.IsOut():
		return TaskStatus{State: StateRunning}, nil
	}
	return TaskStatus{State: StateWaiting}, nil
}

// Cancel deletes a task that waits. For a task whose [Job] runs, a worker then cancels the job at the provider,
// unless it has finished by then. It returns [ErrTooLate] for any other task, and errors as [Client.Get] does.
func (c *Client) Cancel(ctx context.Context, queue, id string) error {
	outcome, err := dispatch.Cancel(ctx, c.rdb, refOf(queue, id))
	switch {
	case err != nil:
		return taskError(id, err)
	case outcome == broker.NoTask:
		return taskError(id, asynq.ErrTaskNotFound)
	case outcome == broker.TooLate:
		return ErrTooLate
	}
	return nil
}

func taskError(id string, err error) error {
	if errors.Is(err, asynq.ErrTaskNotFound) || errors.Is(err, asynq.ErrQueueNotFound) {
		return fmt.Errorf("task %s: %w", id, asynq.ErrTaskNotFound)
	}
	return fmt.Errorf("%w: %w", throttle.ErrUnavailable, err)
}
