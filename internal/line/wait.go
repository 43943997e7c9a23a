package line

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/timers"
)

// Caller is a request that blocks until its turn.
type Caller struct {
	Request limit.Request
	// MaxWait is the longest that the caller waits.
	MaxWait time.Duration
	// Reports is set for a call whose reply will be reported.
	Reports bool
	// Arrival is an earlier arrival that the caller keeps, such as that of the task which makes the call, or 0.
	Arrival int64
	// HasTurn is set if the call has already had its turn in this line, and so stands first.
	HasTurn bool
	// Gateway is nil except for a gateway's request. It is cancelled when the gateway shuts down or reloads. Such a
	// caller gives up as soon as it expects to wait over MaxWait, and its slots have short leases.
	Gateway context.Context
	// ArrivalOut, if not nil, is set to the caller's arrival when the caller is given a place.
	ArrivalOut *int64
}

// slotlessClassSuffix marks the class of calls that need no slot, because they are made within a task that holds one.
const slotlessClassSuffix = "within"

// Wait blocks until a call may go. It gives up, with a nil call and the probe
// that says why, after MaxWait, or as soon as the wait is sure to be longer.
func (l *Line) Wait(ctx context.Context, c Caller) (*feedback.Call, script.Probe, error) {
	// A call that needs no slot must not wait behind calls that do, since its task may hold the slot that they wait for.
	class := l.callers.queue + "/"
	if limit.CostOf(c.Request.Cost, limit.UnitSlots) == 0 {
		class += slotlessClassSuffix
	}
	var idPrefix string
	if c.Gateway != nil {
		class += script.GatewayClassSuffix
		idPrefix = script.ShortLeasePrefix
	}
	// A caller's name opens with "@", unlike any task's. It asks for itself, so it has no puller and always has room.
	// The name stays the same for the whole wait, while each question has a new ID for the call.
	request := script.AskRequest{
		Position: l.position("@"+l.NewID(), class, c.Request), Puller: "-", HasRoom: true, IsCaller: true, Reports: c.Reports, HasTurn: c.HasTurn,
		FromGateway: c.Gateway != nil,
	}
	request.Arrival = c.Arrival
	for start := time.Now(); ; {
		request.ID, request.MaxWait = idPrefix+l.NewID(), max(c.MaxWait-time.Since(start), 0)
		request.MaxSleep = min(request.MaxWait, timers.MaxSleep)
		if request.FromGateway && request.MaxWait == 0 {
			// The request's time is up. It asks as a new one would, so that its refusal says when to try again.
			request.Arrival, request.HasTurn = 0, false
		}
		turn, err := l.askAndWait(ctx, c, request)
		if errors.Is(err, script.ErrUnavailable) && !script.IsPermanent(err) {
			turn, err = l.withoutRedis(ctx, c, request.MaxWait, err)
		}
		switch {
		case err != nil:
			return nil, turn.Probe, err
		case turn.Permit == nil && turn.Probe.Verdict != noVerdict:
			return nil, turn.Probe, nil
		case turn.Permit != nil:
			err = turn.Permit.Await(ctx)
			if err == nil {
				return turn.Permit, turn.Probe, nil
			}
			if !errors.Is(err, limit.ErrLapsed) {
				return nil, turn.Probe, err
			}
			request.HasTurn = true
		}
		request.Arrival = max(request.Arrival, turn.Arrival)
	}
}

// noVerdict is the verdict of a turn that tells its caller to ask again.
const noVerdict script.Verdict = 0

// askAndWait asks for a turn once and, if the caller is given a place, waits for the answer.
func (l *Line) askAndWait(ctx context.Context, c Caller, request script.AskRequest) (Turn, error) {
	w, asked := l.callers.expect(request.Name), time.Now()
	asking, closed := ctx, (<-chan struct{})(nil)
	if c.Gateway != nil {
		// A question that cannot be cancelled is sent from this goroutine, which is faster. Redis answers soon enough.
		asking, closed = context.Background(), c.Gateway.Done()
	}
	reply, err := script.Ask.RunWithUndo(asking, l.Runner(), request, func(late script.Turn) {
		l.abandon(request.Name, l.turn(late, request.ID, c.Request, request.Demand, c.Reports))
	})
	turn := l.turn(reply, request.ID, c.Request, request.Demand, c.Reports)
	l.Withdraw(err, request.Demand, request.ID, c.Reports)
	if turn.Placed {
		l.callers.place(l, request.Name)
		if c.ArrivalOut != nil {
			*c.ArrivalOut = turn.Arrival
		}
		timer := time.NewTimer(request.MaxWait - time.Since(asked))
		defer timer.Stop()
		resume := l.Scheduler().Suspend()
		select {
		case <-w.answered:
		case <-timer.C:
		case <-ctx.Done():
		case <-closed:
		}
		resume()
		switch {
		case ctx.Err() != nil:
			err = ctx.Err()
		case sched.Poll(w.answered):
			answer := w.turn
			answer.Arrival = turn.Arrival
			if answer.Permit != nil {
				// A pulled permit knows only its cost. This gives it the whole request, and needs no call to Redis.
				_, _ = answer.Permit.Exchange(ctx, c.Request)
			}
			return answer, nil
		case sched.Poll(closed):
			err = context.Cause(c.Gateway)
		case request.FromGateway:
			// The place is given up below. With noVerdict, Wait asks once more, to learn how long a new request would wait.
			turn = Turn{Placed: true}
		default:
			turn.Probe.Wait = max(turn.Probe.Wait-request.MaxWait, time.Millisecond)
		}
	}
	// The caller leaves. If the puller has answered it meanwhile, that answer is what must be given back.
	wasUnanswered := l.callers.answer(request.Name, Turn{})
	if !wasUnanswered {
		l.abandon(request.Name, w.turn)
	} else if turn.Placed {
		l.abandon(request.Name, turn)
	}
	return turn, err
}

// abandon gives back the permit or the place of a caller that has left. An error here
// only loses some quota, or leaves a place that is dropped later.
func (l *Line) abandon(name string, turn Turn) {
	if turn.Permit != nil {
		_ = turn.Permit.Cancel(context.Background())
		return
	}
	_, _ = script.Leave.Run(context.Background(), l.Runner(), script.LeaveRequest{Waiters: []script.Waiter{{Name: name}}})
}

// standInRetryEvery is the pause after the stand-in has had no room. One of its slots may soon be free.
const standInRetryEvery = retryEvery / 8

// withoutRedis asks the policy's stand-in, or pauses before Redis is tried again.
func (l *Line) withoutRedis(ctx context.Context, c Caller, left time.Duration, cause error) (Turn, error) {
	permit, probe, err := l.ReserveWithoutRedis(ctx, cause, c.Request, min(left, time.Second), c.Reports)
	turn := Turn{Probe: probe, Permit: feedback.NewCall(permit)}
	// With slots, the stand-in's wait is only a guess: a call may end at any time.
	cannotGoInTime := left == 0 || (probe.Wait > left && !l.Leased())
	if permit != nil || cannotGoInTime || probe.Verdict == script.Overflow {
		return turn, err
	}
	if c.Gateway != nil && c.Gateway.Err() != nil {
		return Turn{}, context.Cause(c.Gateway)
	}
	pause := retryEvery
	if err == nil {
		pause = standInRetryEvery
	}
	return Turn{}, l.Scheduler().Sleep(ctx, min(pause, left))
}
