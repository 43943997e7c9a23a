// Package feedback tells the fleet what the API made of a call, and keeps a
// task's record of refusals.
package feedback

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/limit"
)

// Call is a permit, and what has become of the call that it admitted.
type Call struct {
	*limit.Permit
	// History is that of the task which makes the call.
	History History
	// Arrival is when its waiter came to the line.
	Arrival int64
	// Deferrable marks the call of a task that has a line to go back to.
	Deferrable bool
	// Submits marks the call of a task that submits a job. The job is this permit's, so no other may pay for the submit.
	// Repeats is set too if an earlier submit has the job's slots and its money.
	Submits, Repeats bool
	// Retried is set for a task that has been blamed for a failure.
	Retried bool
	// Credential is the mark of the key that the call was made with, if that is known.
	Credential string
	// TokenChanges is set if that mark stands for one token after another.
	TokenChanges bool

	// idleSlot has a signal while no call of the task has borrowed its slot. It is nil if the policy has no slots.
	idleSlot     chan struct{}
	waitingCalls atomic.Int64

	mu sync.Mutex
	// claimed is set once an HTTP call has asked for the permit, and used if that call was the first to ask.
	claimed, used bool
	accepted      bool
	deferredAs    *limit.Request
	deferredFor   time.Duration
	// stepped is set once its task has a stored step, and resumed while the last such step is an earlier attempt's.
	stepped, resumed bool
	// replayed is set once the handler has had a step of an earlier attempt's, and ranStep once it has begun one itself.
	replayed, ranStep bool
	outcome           outcome
	fate              Fate
	concluded         bool
}

// NewCall returns nil for a nil permit.
func NewCall(p *limit.Permit) *Call {
	if p == nil {
		return nil
	}
	c := &Call{Permit: p}
	if p.Limiter().Leased() {
		c.idleSlot = make(chan struct{}, 1)
		c.ReturnSlot()
	}
	return c
}

type callKey struct{}

// Context returns a guarded context that carries the call.
func (c *Call) Context(parent context.Context) context.Context {
	if member := c.Grant().Member; member != "" {
		parent = WithMember(parent, member)
	}
	return c.Guard(context.WithValue(parent, callKey{}, c))
}

// From returns the call that a context carries, or nil.
func From(ctx context.Context) *Call {
	c, _ := ctx.Value(callKey{}).(*Call)
	return c
}

// Claim lets one HTTP call use a permit that was taken for it, and borrows the slot for that call. It fails for any further call.
func (c *Call) Claim() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	free := !c.claimed && !c.Ended() && !c.HasFreedSlots() && c.BorrowSlot()
	c.claimed, c.used = true, c.used || free
	return free
}

// DeferAs records that the call was not made, and should wait in line as r. A
// task may learn only as it makes its call what that asks of the limiter.
func (c *Call) DeferAs(r limit.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deferredAs = &r
}

// DeferredAs returns what DeferAs was given, or nil.
func (c *Call) DeferredAs() *limit.Request {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.deferredAs
}

// DeferFor records that a later call of the task could not start in time, and about when it can.
func (c *Call) DeferFor(wait time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deferredFor = max(c.deferredFor, wait, time.Second)
}

// DeferredFor returns what DeferFor was given, or 0.
func (c *Call) DeferredFor() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.deferredFor
}

// NoteStep records that the call's task has a stored step, so that a deferral loses nothing.
func (c *Call) NoteStep(replayed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stepped, c.resumed, c.replayed = true, replayed, c.replayed || replayed
}

// NoteStepRuns records that the handler runs a step, which may make a call.
func (c *Call) NoteStepRuns() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ranStep = true
}

// SeemsUnused reports whether a handler that has told its permit nothing has made no call with it. That is so if the handler
// has only replayed steps. Where the limiter is told of calls, it is also so after any replay, and for a request that awaited Transport.
func (c *Call) SeemsUnused() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	onlyReplayed := c.replayed && !c.ranStep
	wouldHaveTold := c.Limiter().HasReporter() && (c.replayed || c.Request().IsQuoted())
	return !c.used && (onlyReplayed || wouldHaveTold)
}

// Stepped reports whether NoteStep was called, and whether the last step was an earlier attempt's.
func (c *Call) Stepped() (stepped, resumed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stepped, c.resumed
}

type memberKey struct{}

// WithMember returns a context that names the member of one call, which may not be its task's.
func WithMember(ctx context.Context, member string) context.Context {
	return context.WithValue(ctx, memberKey{}, member)
}

// MemberOf returns what the nearest WithMember or Context has named.
func MemberOf(ctx context.Context) string {
	member, _ := ctx.Value(memberKey{}).(string)
	return member
}
