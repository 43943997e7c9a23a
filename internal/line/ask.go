package line

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/timers"
)

// Newcomer is a task that has come to a worker from asynq's pending list.
type Newcomer struct {
	Task
	// HasRoom is set if the worker would start the task now. Otherwise the task only takes a place.
	HasRoom bool
	// Rank is the rank of the task's queue under strict priority, from 0.
	Rank int
}

// standInWait is how long a task waits for its worker's share while Redis, and so the line, is away.
const standInWait = 10 * time.Second

func (p *Puller) request(a Newcomer) script.AskRequest {
	return script.AskRequest{
		Position: p.line.positionOf(a.Task), ID: p.line.NewID(), Puller: p.id, MaxSleep: timers.MaxSleep,
		HasRoom: a.HasRoom, Rank: a.Rank, HasTurn: a.Interrupted, Reports: true, Handlers: p.Handlers.left(p.line.Spec()),
	}
}

func (p *Puller) answer(ctx context.Context, t Task, request script.AskRequest, reply script.Turn) Turn {
	p.line.announce(ctx, t.Ref.Queue, reply.FirstOfClass)
	return p.line.turn(reply, request.ID, t.Request, request.Demand, true)
}

// ask puts a task's question. The task gives back the permit of unused, if that turn has one.
func (p *Puller) ask(ctx context.Context, t Task, request script.AskRequest, unused Turn) (Turn, error) {
	if unused.Permit != nil && unused.line != p.line {
		_ = unused.Permit.Cancel(ctx) // what is not given back is only lost quota
		unused.Permit = nil
	}
	reply, err := p.line.ask(ctx, request, unused.Permit, func(late script.Turn) {
		if turn := p.answer(ctx, t, request, late); turn.Permit != nil {
			_ = turn.Permit.Cancel(ctx) // what is not given back is only lost quota
		}
	})
	if err == nil {
		return p.answer(ctx, t, request, reply), nil
	}
	if !request.HasRoom {
		return Turn{}, err
	}
	p.line.Withdraw(err, request.Demand, request.ID, request.Reports)
	permit, probe, standInErr := p.line.ReserveWithoutRedis(ctx, err, t.Request, standInWait, true)
	if permit == nil {
		return Turn{}, errors.Join(err, standInErr)
	}
	return Turn{Probe: probe, Permit: feedback.NewCall(permit), WaitState: request.WaitState}, nil
}

// Ask admits a task that can go soon and passes nobody, or gives it a place.
func (p *Puller) Ask(ctx context.Context, a Newcomer) (Turn, error) {
	return p.ask(ctx, a.Task, p.request(a), Turn{})
}

// AskAll is Ask for several tasks in order. After an error, it returns the turns that came before it.
func (p *Puller) AskAll(asks []Newcomer) ([]Turn, error) {
	requests := make([]script.AskRequest, len(asks))
	for i, a := range asks {
		requests[i] = p.request(a)
	}
	replies, err := script.Ask.RunAll(p.line.Runner(), requests)
	turns := make([]Turn, len(replies))
	for i, reply := range replies {
		turns[i] = p.answer(context.Background(), asks[i].Task, requests[i], reply)
	}
	for _, request := range requests[len(replies):] {
		if request.HasRoom {
			p.line.Withdraw(err, request.Demand, request.ID, request.Reports)
		}
	}
	return turns, err
}

// AskAgain is Ask for a task whose reservation lapsed. The task gives its permit back, and has not lost its turn.
func (p *Puller) AskAgain(ctx context.Context, t Task, last Turn) (Turn, error) {
	request := p.request(Newcomer{Task: t, HasRoom: true})
	request.WaitState, request.HasTurn = last.WaitState, true
	return p.ask(ctx, t, request, last)
}

// TradeForPlace gives back a permit that a task cannot use, and returns the task to the front of the line.
func (p *Puller) TradeForPlace(ctx context.Context, t Task, last Turn) (Turn, error) {
	return p.putBack(ctx, t, last, nil, last)
}

// PutBack returns an admitted task to the front of the line, or sets it aside, after the error of its handler.
func (p *Puller) PutBack(ctx context.Context, t Task, last Turn, cause error) (Turn, error) {
	return p.putBack(ctx, t, last, cause, Turn{})
}

func (p *Puller) putBack(ctx context.Context, t Task, last Turn, cause error, unused Turn) (Turn, error) {
	history, deferFor, err := last.Permit.Next(cause)
	if err != nil {
		return Turn{}, err
	}
	request := p.request(Newcomer{Task: t})
	request.WaitState, request.HasTurn, request.DeferFor = last.WaitState, true, deferFor
	request.History = history.String()
	return p.ask(ctx, t, request, unused)
}

// FitToTask fits a pulled turn to what its task really asks, which its producer may not have known.
func (p *Puller) FitToTask(ctx context.Context, t Task, turn Turn) (Turn, error) {
	if fits, _ := turn.Permit.Exchange(ctx, t.Request); fits {
		return turn, nil
	}
	return p.TradeForPlace(ctx, t, turn)
}
