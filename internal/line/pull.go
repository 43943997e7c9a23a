package line

import (
	"context"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/timers"
)

// gatherFor is how long a flood of new waiters is collected into one pull. It is longer where a pull takes long.
func (p *Puller) gatherFor() time.Duration {
	return min(max(10*time.Millisecond, 8*p.line.Runner().RoundTrip()), timers.PullEvery/2)
}

// Puller takes from a line the waiters that one worker, or one process's callers, can start.
type Puller struct {
	line *Line
	id   string
	// serial numbers the pulls, and handled is the serial of the last pull that was confirmed.
	serial, handled int64
	pulledAt        time.Time
	woken, freed    chan struct{}
	// Handlers shares a worker's handlers among the members of a pool.
	Handlers HandlerShares
}

func (l *Line) newPuller() *Puller {
	return &Puller{line: l, id: l.NewID(), woken: make(chan struct{}, 1), freed: make(chan struct{}, 1)}
}

// NewPuller returns a worker's puller. Only one goroutine may pull with it.
func (l *Line) NewPuller() *Puller {
	p := l.newPuller()
	l.OnFreed(func() { sched.Signal(p.freed) })
	return p
}

// Served is what a worker can run.
type Served struct {
	// Queues maps each queue to its rank under strict priority, from 0.
	Queues map[string]int
	// Types lists the task types, and is empty if the worker takes every type.
	Types []string
}

// PulledTurn is a task that has left the line. A task with no permit is pulled only to fail:
// it can never fit, its deadline has come, or its last failure has turned out to be its own.
type PulledTurn struct {
	Turn
	Ref TaskRef
	// DeferFor is how long the task steps aside, if it is passed to Return.
	DeferFor time.Duration
	position script.Position
}

// Pulled is the answer to a pull.
type Pulled struct {
	Turns []PulledTurn
	// Expired tasks are past their deadline. The tasks in Audit may no longer exist, and the puller checks.
	Expired, Audit []TaskRef
	// Next is when a puller with room should pull again. More is set if the line has tidying left, for which even a full puller should.
	Next time.Duration
	More bool
	// Empty is set if nothing waits for this puller, and nothing is left to confirm.
	Empty bool
	// Legacy is set if there is also a line in format version 1.
	Legacy bool
}

func (p *Puller) pull(request script.PullRequest) (script.PullReply, error) {
	sched.Poll(p.woken) // this pull sees what the signal was for
	p.serial, p.pulledAt = p.serial+1, time.Now()
	request.Puller, request.Serial, request.Handled = p.id, p.serial, p.handled
	request.Config = p.line.configMark()
	reply, err := script.Pull.Run(context.Background(), p.line.Runner(), request)
	if err == nil {
		p.line.NotePause(reply.Paused)
	}
	if err == nil && reply.Waiting >= 0 {
		p.line.SetReportSuccess(reply.ReportSuccess)
	}
	if len(reply.Turns) > 0 && p.line.KeepsRecords() {
		// Without this, Redis would take the calls of a puller that dies now for calls that were never made.
		_, _ = script.Receive.Run(context.Background(), p.line.Runner(), script.ReceiveRequest{Puller: p.id, Serial: p.serial})
	}
	return reply, err
}

func (p *Puller) pulledTurn(reply script.PulledTurn) Turn {
	r := limit.Request{Cost: limit.DecodeCost(reply.Cost)}
	turn := p.line.turn(script.Turn{Grant: reply.Grant, WaitState: reply.WaitState, Waited: reply.Waited}, reply.ID, r, reply.Demand, true)
	if turn.Permit != nil && p.line.KeepsRecords() {
		turn.Permit.AllowLateness(p.line.Runner().RoundTrip()) // for the receipt
	}
	return turn
}

// Pull admits up to room tasks whose turn has come. extraRoom is how many more
// handlers are free. Unless Confirm follows, the tasks get their places back.
func (p *Puller) Pull(served Served, room, extraRoom int) (Pulled, error) {
	request := script.PullRequest{Room: room, ExtraRoom: extraRoom, Handlers: p.Handlers.left(p.line.Spec())}
	for _, queue := range slices.Sorted(maps.Keys(served.Queues)) {
		request.Queues = append(request.Queues, script.Queue{Name: encodeQueue(queue), Rank: served.Queues[queue]})
	}
	for _, name := range served.Types {
		request.Types = append(request.Types, script.Type{Name: url.QueryEscape(name)})
	}
	reply, err := p.pull(request)
	pulled := Pulled{
		Expired: refs(reply.Expired), Audit: refs(reply.Audit), Next: reply.Next, More: reply.More, Legacy: reply.Legacy,
		Empty: reply.Waiting == 0 && len(reply.Turns) == 0 && !reply.More,
	}
	for _, turn := range reply.Turns {
		pulled.Turns = append(pulled.Turns, PulledTurn{Turn: p.pulledTurn(turn), Ref: decodeTask(turn.Name), position: turn.Position})
	}
	return pulled, err
}

func refs(waiters []script.Waiter) (tasks []TaskRef) {
	for _, w := range waiters {
		tasks = append(tasks, decodeTask(w.Name))
	}
	return tasks
}

// Confirm records that every waiter of the last pull has been started, or will be returned. The next pull tells Redis.
func (p *Puller) Confirm() { p.handled = p.serial }

// Return gives pulled tasks that cannot be started their places back.
func (p *Puller) Return(turns []PulledTurn) error {
	requests := make([]script.AskRequest, len(turns))
	for i, turn := range turns {
		if turn.Probe.Verdict == script.TaskFault {
			turn.DeferFor = max(turn.DeferFor, time.Millisecond) // only a task that is set aside is judged again
		}
		requests[i] = script.AskRequest{Position: turn.position, ID: "-", Puller: p.id, HasTurn: true, DeferFor: turn.DeferFor, Reports: true}
	}
	_, err := script.Ask.RunAll(p.line.Runner(), requests)
	return err
}

// Wake has the puller pull again soon, as when a waiter may have joined the line.
func (p *Puller) Wake() { sched.Signal(p.woken) }

// AwaitWake returns when Wake has been called since the last pull.
func (p *Puller) AwaitWake(ctx context.Context) { p.line.Scheduler().Await(ctx, p.woken) }

// Rest returns when the line is worth another pull: after a time, or sooner if
// Wake is called or quota is given back.
func (p *Puller) Rest(ctx context.Context, wait time.Duration) {
	if wait == 0 {
		return
	}
	until := time.Now().Add(wait)
	if p.restUntilWoken(ctx, wait) {
		p.line.Scheduler().AwaitWithin(ctx, p.freed, min(time.Until(until), p.gatherFor()-time.Since(p.pulledAt)))
	}
}

// restUntilWoken reports whether Wake was called before the time had passed or quota was given back.
func (p *Puller) restUntilWoken(ctx context.Context, wait time.Duration) bool {
	defer p.line.Scheduler().Suspend()()
	if sched.Poll(p.freed) {
		return false
	}
	timer := time.NewTimer(wait)
	defer timer.Stop()
	select {
	case <-p.woken:
		return true
	case <-p.freed:
	case <-timer.C:
	case <-ctx.Done():
	}
	return false
}
