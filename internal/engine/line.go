package engine

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"
)

// Task is a request that can wait in line.
type Task struct {
	Ref      TaskRef
	Request  Request
	Deadline time.Time // zero for none
}

// Turn is the line's answer to a task.
type Turn struct {
	Probe     Probe
	Permit    *Permit // nil unless the task was admitted
	Waited    time.Duration
	Deferrals int

	since   int64
	history history
}

// ErrRefusedForGood ends a task that the API refuses while others pass.
var ErrRefusedForGood = errors.New("the API keeps refusing this task while it accepts others")

// flowingAfter is how many tasks in a row must go with no wait before the next tries to pass.
const flowingAfter = 16

// Ask admits a task that can go within the longest sleep, or gives it a place.
func (l *Limiter) Ask(ctx context.Context, t Task, longest time.Duration) (Turn, error) {
	if l.flowing.Load() >= flowingAfter {
		o := &op{name: "pass", keys: l.encodeKeys(t.Request), cost: encodeCost(t.Request.Cost), args: "1"}
		if err := l.do(ctx, o); err == nil && len(o.reply) > 0 {
			return Turn{Probe: o.reply.probe(), Permit: l.newPermit("-", t.Request, o, true), since: o.reply.int(6)}, nil
		}
		l.flowing.Store(0)
	}
	turn, err := l.ask(ctx, t, "new", longest, 0, Turn{})
	if turn.Permit != nil && turn.Waited == 0 && !l.leased {
		l.flowing.Add(1)
	} else {
		l.flowing.Store(0)
	}
	return turn, err
}

// AskAgain is Ask for a task whose reservation lapsed. It has not lost its turn.
func (l *Limiter) AskAgain(ctx context.Context, t Task, last Turn) (Turn, error) {
	return l.ask(ctx, t, "again", 0, 0, last)
}

// PutBack returns an admitted task to the front of the line.
func (l *Limiter) PutBack(ctx context.Context, t Task, last Turn) (Turn, error) {
	last.Permit.mu.Lock()
	result := last.Permit.outcome
	last.Permit.mu.Unlock()
	var sitOut time.Duration
	if result.refusal != nil {
		if last.history = last.history.after(result); last.history.strikes >= mostStrikes {
			return Turn{}, ErrRefusedForGood
		}
		sitOut = last.history.sitOut(result, l.spec.Ceiling)
	}
	return l.ask(ctx, t, "back", 0, sitOut, last)
}

func (l *Limiter) standing(t Task) string {
	var left time.Duration
	if !t.Deadline.IsZero() {
		left = max(time.Until(t.Deadline), time.Microsecond)
	}
	weight := max(l.spec.Weights[t.Request.Tenant], 1)
	return words(strconv.Itoa(t.Request.Priority), strconv.Itoa(weight), micros(left))
}

func (l *Limiter) ask(ctx context.Context, t Task, mode string, longest, sitOut time.Duration, last Turn) (Turn, error) {
	id := l.newID()
	o := &op{name: "ask", keys: l.encodeKeys(t.Request), cost: encodeCost(t.Request.Cost), args: words(
		t.Ref.encode(), id, mode, micros(longest), l.standing(t), micros(sitOut),
		itoa(last.since), strconv.Itoa(last.Deferrals), last.history.String())}
	if err := l.do(ctx, o); err != nil {
		if mode == "back" {
			return Turn{}, err
		}
		// There is no line without Redis, so a task waits for its share here.
		permit, p, standInErr := l.reserveWithoutRedis(ctx, err, t.Request, 10*time.Second, true)
		if permit == nil {
			return Turn{}, errors.Join(err, standInErr)
		}
		return Turn{Probe: p, Permit: permit}, nil
	}
	turn := Turn{
		Probe: o.reply.probe(), since: o.reply.int(10), Waited: o.reply.duration(11),
		Deferrals: int(o.reply.int(12)), history: parseHistory(o.reply.text(13)),
	}
	l.notePause(turn.Probe)
	if turn.Probe.Verdict == Admitted {
		turn.Permit = l.newPermit(id, t.Request, o, true)
		turn.Permit.history = turn.history
	}
	return turn, nil
}

// Join gives a place to a task that waits in asynq's scheduled set.
func (l *Limiter) Join(ctx context.Context, t Task) (Probe, error) {
	return l.join(ctx, t, t.Ref.encode(), 0)
}

// NeedsLine tells, by a verdict of Denied, that a new task would wait in line,
// given how many are pending in its queue.
func (l *Limiter) NeedsLine(ctx context.Context, r Request, pending int64) (Probe, error) {
	return l.join(ctx, Task{Request: r}, "-", pending)
}

func (l *Limiter) join(ctx context.Context, t Task, ref string, pending int64) (Probe, error) {
	o := &op{name: "join", keys: l.encodeKeys(t.Request), cost: encodeCost(t.Request.Cost), args: words(ref, l.standing(t), itoa(pending))}
	if err := l.do(ctx, o); err != nil {
		return Probe{}, err
	}
	if len(o.reply) > 6 && o.reply.int(6) == 1 {
		_ = AnnounceLine(ctx, l.rdb, l.spec.Name) // workers also look without being told, more slowly
	}
	return o.reply.probe(), nil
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
func (l *Limiter) Call(ctx context.Context, room int) (Calls, error) {
	o := &op{name: "call", args: strconv.Itoa(max(room, 0))}
	if err := l.do(ctx, o); err != nil {
		return Calls{}, err
	}
	calls := Calls{Next: o.reply.duration(0), Empty: o.reply.int(0) < 0, Cramped: o.reply.int(1) == 1}
	for i := 3; i < len(o.reply); i++ {
		if ref := decodeTask(o.reply.text(i)); int64(i-3) < o.reply.int(2) {
			calls.Wake = append(calls.Wake, ref)
		} else {
			calls.Expired = append(calls.Expired, ref)
		}
	}
	return calls, nil
}

// Leave takes tasks out of the line.
func (l *Limiter) Leave(ctx context.Context, tasks ...TaskRef) error {
	for len(tasks) > 0 {
		n := min(len(tasks), 100)
		refs := make([]string, n)
		for i := range refs {
			refs[i] = tasks[i].encode()
		}
		if err := l.do(ctx, &op{name: "leave", args: strings.Join(refs, " ")}); err != nil {
			return err
		}
		tasks = tasks[n:]
	}
	return nil
}
