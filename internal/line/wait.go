package line

import (
	"cmp"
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
	// Gateway is nil except for a gateway's request. Such a caller gives up as soon
	// as it is forecast to wait over MaxWait, and its slots have short leases.
	Gateway Gateway
}

// Gateway is what a gateway's request adds to a caller.
type Gateway interface {
	// Open is a context that ends when the request must stop waiting.
	Open() context.Context
	// Current returns the request's line under the newest config, and what the request asks of that line.
	Current() (*Line, limit.Request, error)
}

// slotlessClassSuffix marks the class of calls that need no slot, because they are made within a task that holds one.
const slotlessClassSuffix = "within"

// noVerdict is the verdict of a turn that tells its caller to ask again.
const noVerdict script.Verdict = 0

// wait is a caller on its way through a line.
type wait struct {
	Caller
	line    *Line
	callers *callers
	// name opens with "@", unlike any task's. It stays the same for the whole wait, while each question has a new ID for the call.
	name  string
	start time.Time
	// unused is a turn whose permit the caller could not use, and gives back with its next question.
	unused Turn
}

// Wait blocks until a call may go. It gives up, with a nil call and the probe
// that says why, after MaxWait, or as soon as the wait is sure to be longer.
func (l *Line) Wait(ctx context.Context, c Caller) (*feedback.Call, script.Probe, error) {
	w := &wait{Caller: c, line: l, callers: l.callers, name: "@" + l.NewID(), start: time.Now()}
	asking := ctx
	if c.Gateway != nil {
		var stop context.CancelFunc
		asking, stop = l.Runner().UntilHung(ctx, w.start.Add(c.MaxWait))
		defer stop()
		w.callers = l.gatewayCallers
	}
	for {
		turn, err := w.askAndWait(asking)
		if err != nil {
			err = cmp.Or(hangOf(asking), err)
		}
		if errors.Is(err, script.ErrUnavailable) && !script.IsPermanent(err) {
			turn, err = w.withoutRedis(ctx, err, hangOf(asking) != nil)
		}
		switch {
		case err != nil:
			return nil, turn.Probe, err
		case turn.Permit == nil && turn.Probe.Verdict != noVerdict:
			return nil, turn.Probe, nil
		case turn.Permit != nil:
			awaiting := asking
			if turn.Permit.Limiter().Runner().Redis() == nil {
				awaiting = ctx // a stand-in needs no Redis
			}
			err = w.awaitBooking(awaiting, turn.Permit)
			if err == nil {
				return turn.Permit, turn.Probe, nil
			}
			if !errors.Is(err, limit.ErrLapsed) {
				return nil, turn.Probe, err
			}
			// Only the config that has charged a permit can take it back, so a reload is followed afterwards.
			w.line = cmp.Or(turn.line, w.line)
			w.tradeIn(awaiting, turn)
		}
		w.Arrival = max(w.Arrival, turn.Arrival)
	}
}

func (w *wait) timeLeft() time.Duration { return max(w.MaxWait-time.Since(w.start), 0) }

// tradeIn has a caller that cannot use its permit ask again, and stand first. A permit of the caller's
// own line is kept until then, or a later waiter would take the slot or the quota that it frees.
func (w *wait) tradeIn(ctx context.Context, turn Turn) {
	w.HasTurn = true
	if turn.line == w.line {
		w.unused = turn
	} else {
		w.abandon(ctx, turn)
	}
}

// followReload moves a gateway's request to the line that has taken the place of its own, if one has.
func (w *wait) followReload() error {
	if w.Gateway == nil {
		return nil
	}
	newest, request, err := w.Gateway.Current()
	if err == nil {
		w.line, w.Request = newest, request
	}
	return err
}

// question is the caller's request for a turn. A caller asks for itself, so it has no puller and always has room.
func (w *wait) question() script.AskRequest {
	// A call that needs no slot must not wait behind calls that do, since its task may hold the slot that they wait for.
	class := w.callers.queue + "/"
	if limit.CostOf(w.Request.Cost, limit.UnitSlots) == 0 {
		class += slotlessClassSuffix
	}
	id, left := w.line.NewID(), w.timeLeft()
	if w.Gateway != nil {
		class += script.GatewayClassSuffix
		id = script.ShortLeasePrefix + id
	}
	request := script.AskRequest{
		Position: w.line.position(w.name, class, w.Request), ID: id, Puller: "-", HasRoom: true, IsCaller: true, Reports: w.Reports,
		FromGateway: w.Gateway != nil, MaxWait: left, MaxSleep: min(left, timers.MaxSleep),
	}
	// A gateway's request whose time is up asks as a new one would, so that its refusal says when to try again.
	if w.Gateway == nil || left > 0 {
		request.Arrival, request.HasTurn = w.Arrival, w.HasTurn
	}
	return request
}

// askAndWait asks for a turn once and, if the caller is given a place, waits for the answer.
func (w *wait) askAndWait(ctx context.Context) (Turn, error) {
	unused := w.unused
	w.unused = Turn{}
	if unused.Permit == nil {
		if err := w.followReload(); err != nil {
			return Turn{}, err
		}
	}
	l, wanted, request := w.line, w.Request, w.question()
	seat := w.callers.expect(w.name)
	reply, err := l.ask(ctx, request, unused.Permit, func(late script.Turn) {
		l.abandon(request.Name, l.turn(late, request.ID, wanted, request.Demand, request.Reports))
	})
	turn := l.turn(reply, request.ID, wanted, request.Demand, w.Reports)
	l.Withdraw(err, request.Demand, request.ID, w.Reports)
	if turn.Placed {
		w.callers.place(w.name)
		err = w.awaitAnswer(ctx, seat)
		switch {
		case ctx.Err() != nil:
			err = ctx.Err()
		case sched.Poll(seat.answered):
			seat.turn.Arrival = turn.Arrival
			return w.fit(ctx, seat.turn)
		case w.Gateway != nil:
			// The place is given up below. With noVerdict, Wait asks once more, to learn how long a new request would wait.
			turn = Turn{Placed: true}
		default:
			turn.Probe.Wait = max(turn.Probe.Wait-request.MaxWait, time.Millisecond)
		}
	}
	// The caller leaves. If the puller has answered it meanwhile, that answer is what must be given back.
	wasUnanswered := w.callers.answer(w.name, Turn{})
	if !wasUnanswered {
		w.abandon(ctx, seat.turn)
	} else if turn.Placed {
		w.abandon(ctx, turn)
	}
	if unused.Permit != nil && turn.Permit != nil {
		return w.fit(ctx, turn)
	}
	return turn, err
}

// awaitAnswer returns when a caller with a place has been answered, or its time is up, or else why it must stop waiting.
func (w *wait) awaitAnswer(ctx context.Context, seat *caller) error {
	open := context.Background()
	if w.Gateway != nil {
		open = w.Gateway.Open()
	}
	timer := time.NewTimer(w.timeLeft())
	defer timer.Stop()
	defer w.line.Scheduler().Suspend()()
	select {
	case <-seat.answered:
	case <-timer.C:
	case <-ctx.Done():
	case <-open.Done():
	}
	return cmp.Or(ctx.Err(), context.Cause(open))
}

// fit gives a pulled or traded permit the whole request, as the newest config has it. That needs no call to Redis, unless the
// config has changed while the caller waited. If the permit then will not do, the caller asks again, and stands first.
func (w *wait) fit(ctx context.Context, pulled Turn) (Turn, error) {
	err := w.followReload()
	if pulled.Permit == nil {
		return pulled, err
	}
	if err != nil {
		w.abandon(ctx, pulled)
		return Turn{}, err
	}
	if w.line.Spec().Has(pulled.Permit.Grant().Member) {
		if fits, _ := pulled.Permit.Exchange(ctx, w.Request); fits {
			return pulled, nil
		}
	}
	w.tradeIn(ctx, pulled)
	return Turn{WaitState: pulled.WaitState}, nil
}

func (w *wait) abandon(ctx context.Context, turn Turn) {
	l := w.line
	w.unlessEnded(ctx, func() { l.abandon(w.name, turn) })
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

// waitAfterHang is how long the stand-in may still book ahead for the callers whose time a hang has used up. They all come at once.
const waitAfterHang = time.Second / 2

// withoutRedis asks the policy's stand-in, or pauses before Redis is tried again.
func (w *wait) withoutRedis(ctx context.Context, cause error, hung bool) (Turn, error) {
	l, left := w.line, w.timeLeft()
	ahead := min(left, time.Second)
	if hung {
		ahead = waitAfterHang
	}
	permit, probe, err := l.ReserveWithoutRedis(ctx, cause, w.Request, ahead, w.Reports)
	turn := Turn{Probe: probe, Permit: feedback.NewCall(permit)}
	// With slots, the stand-in's wait is only a guess: a call may end at any time.
	cannotGoInTime := left == 0 || (probe.Wait > left && !l.Leased())
	if permit != nil || cannotGoInTime || probe.Verdict == script.Overflow {
		return turn, err
	}
	if w.Gateway != nil && w.Gateway.Open().Err() != nil {
		return Turn{}, context.Cause(w.Gateway.Open())
	}
	pause := retryEvery
	if err == nil {
		pause = standInRetryEvery
	}
	return Turn{}, l.Scheduler().Sleep(ctx, min(pause, left))
}
