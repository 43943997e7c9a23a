package dispatch

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/timers"
)

// ErrDeadline ends a task that was still in line at its deadline.
var ErrDeadline = errors.New("the task's deadline passed while it waited in line")

const (
	// errorPause follows a pull that failed.
	errorPause = 250 * time.Millisecond
	// A task that has just been given a place may still be on its way back to asynq.
	// It is tried for so long, and then set aside for a second.
	takeWithin = 128 * time.Millisecond
	minBatch   = 4
)

// puller takes from one policy's line as many tasks as it has handlers for.
type puller struct {
	*Dispatcher
	line  *line.Line
	tasks *line.Puller
	group *group
	types []string // empty where the server's mux decides

	// active is set while the line has tasks that this worker could run.
	active   atomic.Bool
	adopting atomic.Bool
	batch    int
	// unstarted has the pulled tasks that could not be started, until they have their places back.
	unstarted []line.PulledTurn
}

func newPuller(d *Dispatcher, l *line.Line) *puller {
	return &puller{Dispatcher: d, line: l, tasks: l.NewPuller(), group: d.handlers.add(true), batch: maxBatch}
}

// grew says that a task has joined the line.
func (p *puller) grew() {
	p.active.Store(true)
	p.tasks.Grew()
}

// newcomer is a newcomer's question. It passes nobody that this worker could run.
func (p *puller) newcomer(t line.Task, room bool) line.Newcomer {
	return line.Newcomer{Task: t, HasRoom: room && (t.Interrupted || !p.active.Load()), Rank: p.rank(t.Ref.Queue)}
}

func (p *puller) served() line.Served {
	p.mu.Lock()
	defer p.mu.Unlock()
	served := line.Served{Queues: map[string]int{}, Types: p.types}
	for _, queue := range p.queues {
		if !p.paused[queue] {
			served.Queues[queue] = p.rank(queue)
		}
	}
	return served
}

func (p *puller) run(ctx context.Context) {
	defer func() { _, _ = p.pull(0, 0) }() // it confirms the last pull, and withdraws the room
	var failingSince, resume time.Time
	for ctx.Err() == nil {
		room, spare := 0, 0
		if time.Now().After(resume) {
			room, spare = p.handlers.take(p.group, p.batch)
		}
		pulled, err := p.pull(room, spare)
		started := 0
		if err == nil {
			started, err = p.deliver(pulled)
		}
		p.handlers.release(p.group, room-started)
		if room > 0 {
			p.batch = min(max(2*len(pulled.Turns), minBatch), maxBatch)
		}
		if pulled.Legacy {
			p.adoptLegacy(ctx)
		}
		if err == nil {
			failingSince = time.Time{}
		} else if failingSince = cmp.Or(failingSince, time.Now()); p.line.Leased() && time.Since(failingSince) > timers.SlotLease/2 {
			resume = time.Now().Add(timers.RetakeWithin)
		}
		switch full := len(pulled.Turns) == room; {
		case err != nil:
			p.log.Warn("cannot pull waiting tasks", zap.String("policy", p.line.Spec().Name), zap.Error(err))
			_ = p.sched.Sleep(ctx, errorPause)
		case pulled.Empty:
			p.active.Store(false)
			p.tasks.AwaitGrowth(ctx)
		case full && spare == 0 && !pulled.More:
			p.active.Store(true)
			p.sched.AwaitWithin(ctx, p.group.freed, timers.FullPullEvery)
		default:
			p.active.Store(true)
			p.tasks.Rest(ctx, pulled.Next)
		}
	}
}

// pull confirms the last pull too. So it first returns the tasks of that pull which were not started.
func (p *puller) pull(room, spare int) (line.Pulled, error) {
	if err := p.returnUnstarted(); err != nil {
		return line.Pulled{}, err
	}
	return p.tasks.Pull(p.served(), room, spare)
}

func (p *puller) returnUnstarted() error {
	if err := p.tasks.Return(p.unstarted); err != nil {
		return err
	}
	p.unstarted = nil
	return nil
}

// deliver starts the tasks that were pulled. The pull is confirmed even after an
// error, since undoing it would free the slots of the tasks that did start.
func (p *puller) deliver(pulled line.Pulled) (started int, err error) {
	left := pulled.Turns
	for pause := time.Millisecond; len(left) > 0 && err == nil; pause *= 2 {
		var n int
		n, left, err = p.take(left, pause > time.Millisecond, pause >= takeWithin/2)
		started += n
		if len(left) > 0 && err == nil {
			_ = p.sched.Sleep(context.Background(), pause)
		}
	}
	cancel(left)
	p.unstarted = append(p.unstarted, left...)
	p.tasks.Confirm()
	if err != nil {
		return started, err
	}
	return started, errors.Join(p.returnUnstarted(), p.clear(pulled))
}

// cancel goes from the last turn to the first, which gives all of their quota back.
func cancel(turns []line.PulledTurn) {
	for _, turn := range slices.Backward(turns) {
		if turn.Permit != nil {
			_ = turn.Permit.Cancel(context.Background()) // what is not given back is only lost quota
		}
	}
}

// take makes tasks active and starts them. It returns those to try again.
func (p *puller) take(turns []line.PulledTurn, triedBefore, lastTry bool) (started int, left []line.PulledTurn, err error) {
	byQueue := map[string][]string{}
	for _, turn := range turns {
		byQueue[turn.Ref.Queue] = append(byQueue[turn.Ref.Queue], turn.Ref.ID)
	}
	found := map[string][]broker.Found{}
	for _, queue := range slices.Sorted(maps.Keys(byQueue)) {
		var failure error
		found[queue], failure = p.conn.Take(context.Background(), queue, byQueue[queue])
		err = errors.Join(err, failure)
	}
	var unused []line.PulledTurn
	for _, turn := range turns {
		queue, next := turn.Ref.Queue, broker.Found{}
		if len(found[queue]) > 0 {
			next, found[queue] = found[queue][0], found[queue][1:]
		}
		switch {
		case next.Finding == broker.Taken:
			if triedBefore {
				// A worker had the task from asynq meanwhile, and may have given it a second place.
				_ = p.line.Leave(context.Background(), turn.Ref) // or else that place is dropped at its turn
			}
			started++
			p.startJob(&Job{Attempt: next.Attempt, group: p.group, puller: p, turn: &turn.Turn})
		case next.Finding == broker.Gone:
			unused = append(unused, turn)
		case next.Finding == broker.Paused:
			p.notePaused(queue, true)
			unused, p.unstarted = append(unused, turn), append(p.unstarted, turn)
		case next.Finding == broker.Running && lastTry:
			turn.DeferFor = time.Second
			unused, p.unstarted = append(unused, turn), append(p.unstarted, turn)
		default:
			left = append(left, turn)
		}
	}
	cancel(unused)
	return started, left, err
}

// clear takes out of the line the tasks that are past their deadline, or no longer exist.
func (p *puller) clear(pulled line.Pulled) error {
	ctx := context.Background()
	for _, task := range pulled.Expired {
		if err := broker.Fail(ctx, p.rdb, task, ErrDeadline.Error()); err != nil {
			p.log.Warn("cannot archive a task that is past its deadline", zap.String("id", task.ID), zap.Error(err))
		}
	}
	gone := pulled.Expired
	phases, err := broker.Phases(ctx, p.rdb, pulled.Audit)
	for i, phase := range phases {
		if phase != broker.Unfinished {
			gone = append(gone, pulled.Audit[i])
		}
	}
	if len(gone) > 0 {
		p.tasks.Grew() // there may be more of them
	}
	return errors.Join(err, p.line.Leave(ctx, gone...))
}
