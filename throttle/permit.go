package throttle

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/feedback"
)

// Permit is one admitted call. End it with Done after the call, or with Cancel
// instead of it; only the first of those counts.
type Permit struct{ call *feedback.Call }

// Probe returns the answer that admitted the call.
func (p *Permit) Probe() Probe { return probeOf(p.call.Grant().Probe) }

// Member returns the member of the pool that is to take the call, or "" if there is no pool.
func (p *Permit) Member() string { return p.call.Grant().Member }

// Delay returns the time until a reserved call may go.
func (p *Permit) Delay() time.Duration { return p.call.Delay() }

// Wait sleeps until a reserved call may go. If it returns an error, which is
// the context's or [ErrLapsed], the permit has been cancelled.
func (p *Permit) Wait(ctx context.Context) error { return p.call.Await(ctx) }

// Cancel gives back a call that was not made. Calls that were reserved after it keep their times.
func (p *Permit) Cancel(ctx context.Context) error { return p.call.Cancel(ctx) }

// Settle records what the call really used of the units that it names. Done
// refunds what was not used, and makes an overrun a debt for later calls.
func (p *Permit) Settle(used Cost) { p.call.Settle(used) }

// Report tells the fleet what the API made of the call, as package upstream does for HTTP. Call it before Done, after every call:
// it is a success that ends an outage. The outcome is nil for a success, a [*CooldownError] for a refusal, which costs no
// money, or a [*DownError] for the API's own failure. Any other error, unless a context's, shows that the API is up.
func (p *Permit) Report(ctx context.Context, outcome error) error {
	if cooldown, ok := errors.AsType[*CooldownError](outcome); ok {
		p.call.Waive()
		return p.call.Refuse(ctx, feedback.Refusal{Kind: feedback.RateLimited, Wait: cooldown.Wait, Reason: cooldown.Reason})
	}
	if down, ok := errors.AsType[*DownError](outcome); ok {
		return p.call.Refuse(ctx, feedback.Refusal{Kind: feedback.Down, Reason: down.Error()})
	}
	if !errors.Is(outcome, context.Canceled) && !errors.Is(outcome, context.DeadlineExceeded) {
		p.call.Accept()
	}
	return nil
}

// Done frees the call's slots and applies Settle. It costs no round trip if
// there is neither to do and no money to count, and works after the context has ended.
// If it cannot reach Redis, the limiter keeps the ending and sends it when Redis is back.
// A permit that holds money and no slot, and is never ended, is charged an estimate after 10 minutes.
func (p *Permit) Done(ctx context.Context) error { return p.call.Done(ctx) }

// Context returns the context in which to make the call. It is cancelled, with
// [ErrLeaseLost] as the cause, if the call loses its slot. It also carries the
// permit, so that package upstream does not charge the call again.
func (p *Permit) Context(parent context.Context) context.Context { return p.call.Context(parent) }

// Settle is [Permit.Settle] for the permit that a context carries, as those of
// a throttled task and of a request behind package httplimit do. It reports
// whether there was one.
func Settle(ctx context.Context, used Cost) bool {
	permit := feedback.From(ctx)
	if permit != nil {
		permit.Settle(used)
	}
	return permit != nil
}
