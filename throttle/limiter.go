package throttle

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/script"
)

// Cost maps a unit to the amount that a call takes of it, from 0 to 10¹². A
// call is one of "requests" unless its cost says otherwise.
type Cost = map[string]int64

// Request describes a call. The zero value is one plain request.
type Request struct {
	// Tenant is whose call it is. Any string will do.
	Tenant string
	// Keys holds the values for limits with a [Limit.Per], such as the model.
	Keys map[string]string
	// Cost is the estimate to charge. [Permit.Settle] corrects it.
	Cost Cost
	// Priority orders waiters in line, the highest first, within ±1,000,000.
	Priority int
	// Affinity sends the requests that share it to one member of the pool while
	// that is in service, as prompt caching needs. Any string will do.
	Affinity string
	// Member pins the request to one member, as for a follow-up that names stored state.
	// A name that the pool does not have gives [ErrNoMember].
	Member string
}

// What a [Probe] names as its limit while no call may start.
const (
	LimitPaused   = "@paused"
	LimitCooldown = "@cooldown"
)

// Probe is the limiter's answer.
type Probe struct {
	Allowed bool
	// Limit is the limit that binds: the one with the longest wait, or when
	// there is no wait, the one with the fewest such calls left. It may also be
	// [LimitPaused], [LimitCooldown], "@down", "@pool", "@tenant-paused", "@pace" for the learned rate, or
	// "@reported-UNIT" for the quota in the API's headers.
	Limit string
	// Remaining and Capacity are that limit's, in its unit.
	Remaining, Capacity int64
	// RetryAfter is the wait until the request fits. For a pause or a slot in
	// flight, it is a guess.
	RetryAfter time.Duration
	// ResetAfter is the time until the limit is full again.
	ResetAfter time.Duration
}

func probeOf(p script.Probe) Probe {
	return Probe{p.Verdict == script.Admitted, p.Limit, p.Remaining, p.Capacity, p.Wait, p.ResetAfter}
}

// Limiter enforces a policy. It is safe for concurrent use, and should be
// shared: it merges concurrent calls into one round trip. It needs no closing.
type Limiter struct {
	handle //nolint:unused // line.Of reaches it through its promoted method
}

type handle = line.Handle //nolint:unused // it keeps the field unexported

// New returns a limiter that shares its state, through Redis, with every other
// of the same policy name. It does not contact Redis.
func New(rdb redis.UniversalClient, p Policy) (*Limiter, error) {
	spec, err := p.compile()
	if err != nil {
		return nil, err
	}
	p.warnOfPrices()
	return line.Into(new(Limiter), line.New(rdb, spec)), nil
}

// NewLocal returns a limiter that keeps its state in this process. It runs the
// script that Redis would, so its answers are the same. It reads the time from
// package time, so in a test it follows the fake clock of testing/synctest.
func NewLocal(p Policy) (*Limiter, error) {
	spec, err := p.compile()
	if err != nil {
		return nil, err
	}
	p.warnOfPrices()
	return line.Into(new(Limiter), line.New(nil, spec)), nil
}

func (l *Limiter) core() *line.Line { return line.Of(l) }

// Name returns the policy's name.
func (l *Limiter) Name() string { return l.core().Spec().Name }

// Allow admits the request now, or charges nothing. A denial is no error.
func (l *Limiter) Allow(ctx context.Context, r Request) (Probe, error) {
	if l.core().Leased() || len(l.core().Spec().Pool) > 0 {
		return Probe{}, ErrNeedsPermit
	}
	return l.allow(ctx, r, true)
}

// Peek tells whether the request would be admitted now, and charges nothing.
func (l *Limiter) Peek(ctx context.Context, r Request) (Probe, error) { return l.allow(ctx, r, false) }

func (l *Limiter) allow(ctx context.Context, r Request, spend bool) (Probe, error) {
	request, err := l.core().Spec().Prepare(limit.Request(r))
	if err != nil {
		return Probe{}, err
	}
	p, err := l.core().Allow(ctx, request, spend)
	if err == nil && p.Verdict.Final() {
		err = l.refusal(request, p)
	}
	return probeOf(p), err
}

// Reserve books the request for the earliest time that it fits, if that is
// within maxWait; the caller then calls [Permit.Wait] or [Permit.Cancel].
// Otherwise it returns a [*DeniedError].
//
// It does not stand in the line, and holds its quota until then.
//
// Some waits cannot be booked, whatever maxWait is: for a slot, through a pause
// or cooldown, and for one tenant's limit where that would hold up the others.
func (l *Limiter) Reserve(ctx context.Context, r Request, maxWait time.Duration) (*Permit, error) {
	return l.acquire(ctx, r, maxWait, func(r limit.Request, bound time.Duration) (*feedback.Call, script.Probe, error) {
		permit, p, err := l.core().Reserve(ctx, r, bound, false)
		return feedback.NewCall(permit), p, err
	})
}

// Wait blocks until the request may go. Meanwhile it stands in the policy's line,
// with the fleet's tasks and other callers, by its priority and its tenant's turn.
// It holds no quota while it waits, so giving up costs nobody anything. It returns
// a [*DeniedError] as soon as it is sure that its turn is after the context's deadline.
func (l *Limiter) Wait(ctx context.Context, r Request) (*Permit, error) {
	return l.WaitAtMost(ctx, r, limit.Forever)
}

// WaitAtMost is Wait with a bound, which unlike a context's deadline does not
// also cut short the call that follows.
func (l *Limiter) WaitAtMost(ctx context.Context, r Request, bound time.Duration) (*Permit, error) {
	return l.acquire(ctx, r, bound, func(r limit.Request, bound time.Duration) (*feedback.Call, script.Probe, error) {
		return l.core().WaitInTask(ctx, line.Caller{Request: r, MaxWait: bound})
	})
}

func (l *Limiter) acquire(ctx context.Context, r Request, bound time.Duration, get func(limit.Request, time.Duration) (*feedback.Call, script.Probe, error)) (*Permit, error) {
	request, err := l.core().Spec().Prepare(limit.Request(r))
	if err != nil {
		return nil, err
	}
	if deadline, ok := ctx.Deadline(); ok {
		bound = min(bound, time.Until(deadline))
	}
	call, p, err := get(request, bound)
	if err != nil {
		return nil, err
	}
	if call == nil {
		return nil, l.refusal(request, p)
	}
	return &Permit{call}, nil
}

func (l *Limiter) refusal(r limit.Request, p script.Probe) error {
	switch p.Verdict {
	case script.TooLarge:
		return new(CostError(l.core().Spec().Excess(r.Cost, p)))
	case script.Spent:
		return new(SpentError(l.core().Spec().Shortfall(r, p)))
	case script.Overflow:
		return fmt.Errorf("%w: limit %q", ErrQueueFull, p.Limit)
	default:
		return &DeniedError{probeOf(p)}
	}
}
