// Package line is the order in which waiters are served.
package line

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/script"
)

// Line is a policy's limiter, and the line of those who wait for it.
type Line struct{ *limit.Limiter }

// New returns a line that is in Redis or, with a nil client, in this process.
func New(rdb redis.UniversalClient, spec limit.Spec) *Line { return &Line{limit.New(rdb, spec)} }

// Task is a request that can wait in line.
type Task struct {
	Ref      TaskRef
	Request  limit.Request
	Deadline time.Time // zero for none
}

// Turn is the line's answer to a task.
type Turn struct {
	Probe  script.Probe
	Permit *feedback.Call // nil unless the task was admitted
	Waited time.Duration
	script.Past
}

// Ask admits a task that can go within the longest sleep, or gives it a place.
func (l *Line) Ask(ctx context.Context, t Task, longest time.Duration) (Turn, error) {
	return l.ask(ctx, t, "new", longest, 0, script.Past{History: "-"})
}

// AskAgain is Ask for a task whose reservation lapsed. It has not lost its turn.
func (l *Line) AskAgain(ctx context.Context, t Task, last Turn) (Turn, error) {
	return l.ask(ctx, t, "again", 0, 0, last.Past)
}

// PutBack returns an admitted task to the front of the line.
func (l *Line) PutBack(ctx context.Context, t Task, last Turn) (Turn, error) {
	history, sitOut, err := last.Permit.Next()
	if err != nil {
		return Turn{}, err
	}
	last.History = history.String()
	return l.ask(ctx, t, "back", 0, sitOut, last.Past)
}

func (l *Line) standing(t Task, name string) script.Standing {
	s := script.Standing{
		Waiter: script.Waiter{Name: name}, Demand: l.Demand(t.Request),
		Priority: t.Request.Priority, Weight: max(l.Spec().Weights[t.Request.Tenant], 1),
	}
	if !t.Deadline.IsZero() {
		s.Left = max(time.Until(t.Deadline), time.Microsecond)
	}
	return s
}

func (l *Line) ask(ctx context.Context, t Task, mode string, longest, sitOut time.Duration, past script.Past) (Turn, error) {
	request := script.AskRequest{Standing: l.standing(t, t.Ref.encode()), Past: past, ID: l.NewID(), Mode: mode, MaxWait: longest, SitOut: sitOut}
	reply, err := script.Ask.Run(ctx, l.Runner(), request)
	if err != nil {
		if mode == "back" {
			return Turn{}, err
		}
		// There is no line without Redis, so a task waits for its share here.
		permit, p, standInErr := l.ReserveWithoutRedis(ctx, err, t.Request, 10*time.Second, true)
		if permit == nil {
			return Turn{}, errors.Join(err, standInErr)
		}
		return Turn{Probe: p, Permit: feedback.NewCall(permit), Past: past}, nil
	}
	turn := Turn{reply.Probe, feedback.NewCall(l.Permit(request.ID, t.Request, request.Demand, reply.Grant, true)), reply.Waited, reply.Past}
	if turn.Permit != nil {
		turn.Permit.History = feedback.ParseHistory(reply.History)
	}
	return turn, nil
}

// Join gives a place to a task that waits in asynq's scheduled set.
func (l *Line) Join(ctx context.Context, t Task) (script.Probe, error) {
	return l.join(ctx, t, t.Ref.encode(), 0)
}

// NeedsLine tells, by a verdict of Denied, that a new task would wait in line,
// given how many are pending in its queue.
func (l *Line) NeedsLine(ctx context.Context, r limit.Request, pending int64) (script.Probe, error) {
	return l.join(ctx, Task{Request: r}, "-", pending)
}

func (l *Line) join(ctx context.Context, t Task, name string, pending int64) (script.Probe, error) {
	reply, err := script.Join.Run(ctx, l.Runner(), script.JoinRequest{Standing: l.standing(t, name), Pending: pending})
	if reply.Began {
		_ = registry.AnnounceLine(ctx, l.Runner().Redis(), l.Spec().Name) // workers also look without being told, more slowly
	}
	return reply.Probe, err
}

// Calls is one look at the front of the line.
type Calls struct {
	Wake    []TaskRef
	Expired []TaskRef
	// Next is when to look again, unless the line is Empty.
	Next  time.Duration
	Empty bool
	// Cramped is set if more could have been called, given room.
	Cramped bool
}

// Call picks up to room tasks whose turn has come.
func (l *Line) Call(ctx context.Context, room int) (Calls, error) {
	reply, err := script.CallNext.Run(ctx, l.Runner(), script.CallRequest{Room: max(room, 0)})
	return Calls{refs(reply.Wake), refs(reply.Expired), reply.Next, reply.Empty, reply.Cramped}, err
}

func refs(waiters []script.Waiter) (tasks []TaskRef) {
	for _, w := range waiters {
		tasks = append(tasks, decodeTask(w.Name))
	}
	return tasks
}

// Leave takes tasks out of the line.
func (l *Line) Leave(ctx context.Context, tasks ...TaskRef) error {
	for some := range slices.Chunk(tasks, 100) {
		var request script.LeaveRequest
		for _, task := range some {
			request.Waiters = append(request.Waiters, script.Waiter{Name: task.encode()})
		}
		if _, err := script.Leave.Run(ctx, l.Runner(), request); err != nil {
			return err
		}
	}
	return nil
}
