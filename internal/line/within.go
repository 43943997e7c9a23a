package line

import (
	"cmp"
	"context"
	"time"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/script"
)

// maxSteppedWait is how long a call waits in the handler of a task that has steps.
const maxSteppedWait = 5 * time.Second

// A wait leaves 1/callShare of a task's remaining time, up to a minute, for the call itself or for deferring the task.
const callShare = 4

// WaitInTask is Wait, unless the context is that of a task's handler. The call then
// keeps the task's tenant, priority and arrival, unless it names others. If it
// cannot start in the time that the task has left, the task is marked to be deferred.
func (l *Line) WaitInTask(ctx context.Context, c Caller) (*feedback.Call, script.Probe, error) {
	task := feedback.From(ctx)
	samePolicy := task != nil && task.Limiter().Spec().Name == l.Spec().Name
	if task == nil || !task.Deferrable {
		// Transport's calls under a caller's permit are to that permit what a handler's are to its task.
		if samePolicy && c.Reports {
			return l.waitBeside(ctx, task, c, c.MaxWait)
		}
		return l.Wait(ctx, c)
	}
	own := task.Request()
	c.Request.Tenant, c.Request.Priority = cmp.Or(c.Request.Value(limit.PerTenant), own.Tenant), cmp.Or(c.Request.Priority, own.Priority)
	if samePolicy {
		c.Arrival = task.Arrival
	}
	deadline, timed := ctx.Deadline()
	defersTask := timed && c.MaxWait >= time.Until(deadline)-time.Millisecond
	if left := time.Until(deadline); defersTask {
		c.MaxWait = left - min(left/callShare, time.Minute)
	}
	patience := c.MaxWait
	// A task with steps can run again at no cost, so it waits only briefly in its handler and is then deferred.
	// That deferral was its wait: when it is resumed, its call stands first, whichever policy the call is under.
	if stepped, resumed := task.Stepped(); stepped && (defersTask || c.MaxWait >= limit.Forever) {
		c.MaxWait = min(c.MaxWait, maxSteppedWait)
		c.Arrival = task.Arrival
		c.HasTurn = c.HasTurn || resumed
		defersTask = true
	}
	var call *feedback.Call
	var probe script.Probe
	var err error
	if samePolicy {
		call, probe, err = l.waitBeside(ctx, task, c, patience)
	} else {
		call, probe, err = l.Wait(ctx, c)
	}
	// An error of Redis's defers the task too.
	if defersTask && call == nil && ctx.Err() == nil && !probe.Verdict.Final() {
		if probe.Limit == limit.Paused || probe.Limit == limit.TenantPaused {
			probe.Wait = 0 // nobody knows when a pause ends
		}
		task.DeferFor(probe.Wait)
	}
	return call, probe, err
}

// waitBeside is Wait for a further call of a task of this policy. The call has the task's slot or one of its own, whichever
// is free first. It waits for the task's other calls as long as its patience allows, since deferring the task would repeat them.
func (l *Line) waitBeside(ctx context.Context, task *feedback.Call, c Caller, patience time.Duration) (*feedback.Call, script.Probe, error) {
	task.ChargeEarly() // the reservation of the task's first call must not hold up this one
	if !l.Leased() {
		return l.Wait(ctx, c)
	}
	defer task.NoteWaiting()()
	start, patient := time.Now(), c
	patient.MaxWait = patience
	if !task.BorrowSlot() {
		call, probe, borrowed, err := l.waitForEitherSlot(ctx, task, patient)
		if !borrowed {
			return call, probe, err
		}
		patient.MaxWait -= time.Since(start)
		c.MaxWait = min(c.MaxWait, patient.MaxWait)
	}
	if !task.SlotsCover(c.Request) {
		// The call needs other slots, such as another model's. Two tasks that each kept the slots which the other needs would wait for ever.
		task.FreeSlots()
		task.ReturnSlot()
		return l.Wait(ctx, patient)
	}
	c.Request = c.Request.WithoutSlots()
	call, probe, err := l.Wait(ctx, c)
	if call == nil {
		task.ReturnSlot()
	} else {
		call.AfterEnd(task.ReturnSlot)
	}
	return call, probe, err
}

// waitForEitherSlot is Wait, unless the task's slot comes free first. It has then borrowed that slot, and has no answer.
func (l *Line) waitForEitherSlot(ctx context.Context, task *feedback.Call, c Caller) (_ *feedback.Call, _ script.Probe, borrowed bool, _ error) {
	either, stop := context.WithCancel(ctx)
	gaveUp := make(chan struct{})
	l.Scheduler().Go(func() {
		defer close(gaveUp)
		borrowed = task.AwaitSlot(either)
		stop()
	})
	call, probe, err := l.Wait(either, c)
	stop()
	l.Scheduler().Await(context.Background(), gaveUp)
	if borrowed && call != nil {
		task.ReturnSlot()
		borrowed = false
	}
	return call, probe, borrowed, err
}
