// Package line is the one order in which a policy's waiters are served. A waiter
// is a task, or a caller that blocks in some process. Whoever can start waiters
// pulls them; the script chooses and admits them in one step.
package line

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/internal/script"
)

// Line is a policy's limiter, and the line of the policy's waiters.
type Line struct {
	*limit.Limiter
	// A gateway's callers are kept apart from the others, since they outlive a reload.
	callers, gatewayCallers *callers
	// configMark returns a short text that is the same for lines of equal policies.
	configMark func() string
}

// New returns a line that is in Redis or, with a nil client, in this process.
func New(rdb redis.UniversalClient, spec limit.Spec) *Line {
	l := &Line{Limiter: limit.New(rdb, spec)}
	l.configMark = sync.OnceValue(func() string {
		text, _ := json.Marshal(l.Spec()) // the registry stores it so
		return fmt.Sprintf("%x", crc32.ChecksumIEEE(text))
	})
	l.callers, l.gatewayCallers = newCallers(l), newCallers(l)
	return l
}

// TakeOver has a line that is not yet in use serve the gateway's callers of an older config's. They keep their places.
func (l *Line) TakeOver(old *Line) {
	l.gatewayCallers = old.gatewayCallers
	l.gatewayCallers.moveTo(l)
}

// Task is a request that waits in asynq.
type Task struct {
	Ref      TaskRef
	Type     string
	Request  limit.Request
	Deadline time.Time // zero for none
	// Interrupted is set for a task whose last attempt was cut short. Such a task has had its turn.
	Interrupted bool
}

// Turn is the line's answer to a waiter.
type Turn struct {
	Probe  script.Probe
	Permit *feedback.Call // nil unless the waiter was admitted
	// Placed is set if the waiter has a place in line.
	Placed bool
	Waited time.Duration
	script.WaitState
	// line gave the turn. It is nil for a stand-in's.
	line *Line
}

// ask puts a question to the line. unused is nil, or a permit of this line's which the waiter gives back in the same step.
// If the context ends while the question is out, late gets the reply.
func (l *Line) ask(ctx context.Context, request script.AskRequest, unused *feedback.Call, late func(script.Turn)) (script.Turn, error) {
	if unused == nil {
		return script.Ask.RunWithUndo(ctx, l.Runner(), request, late)
	}
	s := l.Scheduler()
	tradeIn := func() (script.Turn, error) { return unused.TradeIn(request) }
	reply, inTime, err := sched.Detach(s, tradeIn, func(done <-chan struct{}) { s.Await(ctx, done) }, late)
	if !inTime {
		return reply, ctx.Err()
	}
	return reply, err
}

func (l *Line) turn(reply script.Turn, id string, r limit.Request, d script.Demand, reports bool) Turn {
	turn := Turn{Probe: reply.Probe, Placed: reply.Placed, Waited: reply.Waited, WaitState: reply.WaitState, line: l}
	turn.Permit = feedback.NewCall(l.Permit(id, r, d, reply.Grant, reports))
	if turn.Permit != nil {
		turn.Permit.History, turn.Permit.Arrival = feedback.ParseHistory(reply.History), reply.Arrival
	}
	return turn
}

func class(queue, taskType string) string {
	return encodeQueue(queue) + "/" + url.QueryEscape(taskType)
}

func (l *Line) position(name, class string, r limit.Request) script.Position {
	return script.Position{
		Waiter: script.Waiter{Name: name}, Class: class, Demand: l.Demand(r),
		Priority: r.Priority, Weight: max(l.Spec().Weights[r.Tenant], 1), WaitState: script.WaitState{History: "-"},
	}
}

func (l *Line) positionOf(t Task) script.Position {
	s := l.position(t.Ref.encode(), class(t.Ref.Queue, t.Type), t.Request)
	if !t.Deadline.IsZero() {
		s.TimeLeft = max(time.Until(t.Deadline), time.Microsecond)
	}
	return s
}

// Outlook returns how long a new task would wait. A verdict of Overflow means that the line is too long to join.
func (l *Line) Outlook(ctx context.Context, t Task) (script.Probe, error) {
	return script.Outlook.Run(ctx, l.Runner(), l.positionOf(t))
}

// Join gives places, in order, to tasks that wait in asynq's scheduled set. After
// an error, it returns the probes that came before it.
func (l *Line) Join(tasks ...Task) ([]script.Probe, error) {
	requests := make([]script.Position, len(tasks))
	for i, t := range tasks {
		requests[i] = l.positionOf(t)
	}
	replies, err := script.Join.RunAll(l.Runner(), requests)
	probes := make([]script.Probe, len(replies))
	for i, reply := range replies {
		l.announce(context.Background(), tasks[i].Ref.Queue, reply.FirstOfClass)
		probes[i] = reply.Probe
	}
	return probes, err
}

// announce tells idle workers of the first task of a class. A worker that misses the announcement finds the task later by itself.
func (l *Line) announce(ctx context.Context, queue string, firstOfClass bool) {
	if rdb := l.Runner().Redis(); firstOfClass && rdb != nil {
		_ = registry.Announce(context.WithoutCancel(ctx), rdb, queue, l.Spec().Name, l.NewID())
	}
}

// LeaveQueue takes all the tasks of a private queue out of the line, once that queue's worker has ended or died.
func (l *Line) LeaveQueue(ctx context.Context, queue string) error {
	request := script.LeaveQueueRequest{Queue: encodeQueue(queue), Cursor: "0"}
	for {
		reply, err := script.LeaveQueue.Run(ctx, l.Runner(), request)
		if !reply.More {
			return err
		}
		request.Cursor = reply.Cursor
	}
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
