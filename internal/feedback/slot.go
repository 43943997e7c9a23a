package feedback

import (
	"context"

	"github.com/sluice/sluice/internal/sched"
)

// A task holds its slot for as long as its handler runs, and lends it to one of its calls at a time.
// So a task can always make progress, however many other tasks hold slots and wait for more.

// BorrowSlot takes the task's slot if no other call of the task has it.
func (c *Call) BorrowSlot() bool { return c.idleSlot == nil || sched.Poll(c.idleSlot) }

// AwaitSlot is BorrowSlot that waits, until the context ends.
func (c *Call) AwaitSlot(ctx context.Context) bool {
	return c.Limiter().Scheduler().Await(ctx, c.idleSlot)
}

// ReturnSlot follows the call that has borrowed the slot, or has claimed the task's permit.
func (c *Call) ReturnSlot() { sched.Signal(c.idleSlot) }

// NoteWaiting records that a further call of the task waits, until done is called.
func (c *Call) NoteWaiting() (done func()) {
	c.waitingCalls.Add(1)
	return func() { c.waitingCalls.Add(-1) }
}

// HasWaitingCall reports whether a call of the task waits, perhaps for a slot that another of its calls holds.
func (c *Call) HasWaitingCall() bool { return c.waitingCalls.Load() > 0 }
