package dispatch

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/registry"
)

// ErrDeadline ends a task that was still in line at its deadline.
var ErrDeadline = errors.New("the task's deadline passed while it waited in line")

const (
	announceEvery = 5 * time.Second
	// settleTime gathers a flood of deferrals into one look at the line.
	settleTime = 20 * time.Millisecond
	// A called task may still be on its way back to asynq. It is tried again
	// this often; after that, the line calls it again.
	wakeTries = 7
)

// Line calls the tasks of one policy.
type Line struct {
	caller  *Caller
	limiter *line.Line
	grew    chan struct{}
	freed   chan struct{}
	active  atomic.Bool

	announced  time.Time
	stragglers map[broker.Ref]int
}

func newLine(c *Caller, limiter *line.Line) *Line {
	l := &Line{caller: c, limiter: limiter, grew: make(chan struct{}, 1), freed: make(chan struct{}, 1), stragglers: map[broker.Ref]int{}}
	limiter.OnFreed(func() { signal(l.freed) })
	return l
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Grew says that a task may have joined the line.
func (l *Line) Grew() { signal(l.grew) }

func (l *Line) run(ctx context.Context) {
	for ctx.Err() == nil {
		calls, err := l.look(ctx)
		switch {
		case err != nil && ctx.Err() == nil:
			l.caller.log.Warn("cannot call waiting tasks", zap.String("policy", l.limiter.Spec().Name), zap.Error(err))
			_ = limit.Sleep(ctx, watchEvery)
		case calls.Empty && l.active.Swap(false):
			// One more look follows, for a task that joined in between.
			l.announced = time.Time{}
			_ = registry.WithdrawLine(ctx, l.caller.rdb, l.limiter.Spec().Name) // it expires anyway
		case calls.Empty:
			select {
			case <-l.grew:
			case <-ctx.Done():
			}
		case err == nil:
			l.active.Store(true)
			if time.Since(l.announced) > announceEvery && registry.AnnounceLine(ctx, l.caller.rdb, l.limiter.Spec().Name) == nil {
				l.announced = time.Now()
			}
			l.rest(ctx, calls)
		}
	}
}

// look calls whoever is next, and clears the line of tasks that are gone.
func (l *Line) look(ctx context.Context) (line.Calls, error) {
	calls, err := l.limiter.Call(ctx, l.caller.server.Room())
	if err != nil {
		return calls, err
	}
	for _, task := range calls.Expired {
		if err := broker.Fail(ctx, l.caller.rdb, task, ErrDeadline.Error()); err != nil {
			l.caller.log.Warn("cannot archive a task that is past its deadline", zap.String("id", task.ID), zap.Error(err))
		}
	}
	gone, err := l.wake(ctx, calls.Wake)
	if gone = append(gone, calls.Expired...); err != nil || len(gone) == 0 {
		return calls, err
	}
	calls.Next, calls.Cramped = 0, false // what was kept for them is free
	return calls, l.limiter.Leave(ctx, gone...)
}

func (l *Line) wake(ctx context.Context, tasks []broker.Ref) (gone []broker.Ref, err error) {
	tries := l.stragglers
	for task := range tries {
		tasks = append(tasks, task)
	}
	if len(tasks) == 0 {
		return nil, nil
	}
	woken, err := broker.Wake(ctx, l.caller.rdb, tasks)
	if woken.Moved > 0 {
		l.caller.server.Woke(woken.Moved)
	}
	l.stragglers = map[broker.Ref]int{}
	for _, task := range woken.Running {
		if tries[task] < wakeTries {
			l.stragglers[task] = tries[task] + 1
		}
	}
	return woken.Gone, err
}

// rest waits until the line is worth another look.
func (l *Line) rest(ctx context.Context, calls line.Calls) {
	start := time.Now()
	// A little jitter lets one worker find a whole batch to call, not each a part.
	wait := calls.Next + rand.N(min(calls.Next/4, 20*time.Millisecond)+1)
	for _, tries := range l.stragglers {
		wait = min(wait, time.Millisecond<<tries)
	}
	if calls.Cramped {
		for limit.Sleep(ctx, 2*time.Millisecond) == nil && l.caller.server.Room() == 0 && time.Since(start) < wait {
			continue
		}
		return
	}
	timer := time.NewTimer(wait)
	defer timer.Stop()
	for grew := l.grew; ; grew = nil {
		select {
		case <-grew:
			timer.Reset(min(wait, settleTime) - time.Since(start))
			continue
		case <-l.freed:
		case <-timer.C:
		case <-ctx.Done():
		}
		return
	}
}
