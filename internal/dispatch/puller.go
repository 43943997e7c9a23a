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
	// The puller tries to take such a task takeTries times, over 63 ms, and then sets it aside for a second.
	takeTries = 7
	// minBatch is the fewest handlers that a puller asks for. It asks for twice as many as its last pull filled.
	minBatch = 4
)

// puller moves tasks from one policy's line to this worker's free handlers. Each round it reserves
// handlers, pulls up to that many tasks from the line, makes those tasks active in asynq, and starts them.
type puller struct {
	*Dispatcher
	line *line.Line
	// fromLine sends this worker's pulls and questions to the line.
	fromLine *line.Puller
	group    *group
	types    []string // empty where the server's mux decides

	// hasWaiters is set while the line has tasks that this worker could run.
	hasWaiters atomic.Bool
	// adopting is set while adoptLegacy runs.
	adopting atomic.Bool
	// batch is how many handlers the next round asks for.
	batch int
	// unstarted has the pulled tasks that could not be started, until they have their places back.
	unstarted []line.PulledTurn
}

func newPuller(d *Dispatcher, l *line.Line) *puller {
	addGroup := d.handlers.addPolicy
	if l.Spec().IsPolls() {
		addGroup = d.handlers.addPolls
	}
	return &puller{Dispatcher: d, line: l, fromLine: l.NewPuller(), group: addGroup(), batch: maxBatch}
}

// grew says that a task has joined the line.
func (p *puller) grew() {
	p.hasWaiters.Store(true)
	p.fromLine.Wake()
}

// newcomer describes a task from asynq's pending list to the line. The task may start at
// once only if no task that this worker could run is waiting, or if it has had its turn before.
func (p *puller) newcomer(t line.Task, hasHandler bool) line.Newcomer {
	return line.Newcomer{Task: t, HasRoom: hasHandler && (t.Interrupted || !p.hasWaiters.Load()), Rank: p.rank(t.Ref.Queue)}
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
	// A last pull, with no room, confirms the pull before it and tells the line to keep no quota for this worker.
	defer func() { _, _ = p.pull(0, 0) }()
	var outage outage
	for ctx.Err() == nil {
		// room is the handlers that are reserved for this pull, and extraRoom the further ones that are free.
		room, extraRoom := 0, 0
		if time.Now().After(outage.startNothingUntil) {
			room, extraRoom = p.handlers.reserve(p.group, p.batch)
		}
		pulled, err := p.pull(room, extraRoom)
		started := 0
		if err == nil {
			started, err = p.deliver(pulled)
		}
		p.handlers.release(p.group, room-started)
		if room > 0 {
			p.batch = min(max(2*len(pulled.Turns), minBatch), maxBatch)
		}
		if pulled.Legacy { // an earlier release has left tasks in a line of its own
			p.adoptLegacy(ctx)
		}
		outage.note(err, p.line.Leased())
		noRoomLeft := len(pulled.Turns) == room && extraRoom == 0
		switch {
		case err != nil:
			p.log.Warn("cannot pull waiting tasks", zap.String("policy", p.line.Spec().Name), zap.Error(err))
			_ = p.sched.Sleep(ctx, errorPause)
		case pulled.Empty:
			p.hasWaiters.Store(false)
			p.fromLine.AwaitWake(ctx)
		case noRoomLeft && !pulled.More: // with More, the line has tidying to do that needs no room
			p.hasWaiters.Store(true)
			p.sched.AwaitWithin(ctx, p.group.freed, timers.FullPullEvery)
		default:
			p.hasWaiters.Store(true)
			p.fromLine.Rest(ctx, pulled.Next)
		}
	}
}

// outage follows a run of failed pulls. In a long one, the slots of calls in flight may
// expire. The worker then starts no task until those calls have taken their slots again.
type outage struct{ failingSince, startNothingUntil time.Time }

func (o *outage) note(pullErr error, hasSlots bool) {
	if pullErr == nil {
		o.failingSince = time.Time{}
		return
	}
	o.failingSince = cmp.Or(o.failingSince, time.Now())
	if hasSlots && time.Since(o.failingSince) > timers.SlotLease/2 {
		o.startNothingUntil = time.Now().Add(timers.RetakeWithin)
	}
}

// pull asks the line for tasks. Each pull confirms the pull before it, after which the line forgets
// that pull's tasks. So any of those tasks that did not start get their places back first.
func (p *puller) pull(room, extraRoom int) (line.Pulled, error) {
	if err := p.returnUnstarted(); err != nil {
		return line.Pulled{}, err
	}
	return p.fromLine.Pull(p.served(), room, extraRoom)
}

func (p *puller) returnUnstarted() error {
	if err := p.fromLine.Return(p.unstarted); err != nil {
		return err
	}
	p.unstarted = nil
	return nil
}

// deliver starts the tasks that were pulled. The pull is confirmed even after an
// error, since undoing it would free the slots of the tasks that did start.
func (p *puller) deliver(pulled line.Pulled) (started int, err error) {
	left := pulled.Turns
	for tries := 1; len(left) > 0 && err == nil; tries++ {
		var n int
		n, left, err = p.take(left, try{repeat: tries > 1, last: tries == takeTries})
		started += n
		if len(left) > 0 && err == nil {
			_ = p.sched.Sleep(context.Background(), time.Millisecond<<(tries-1))
		}
	}
	cancel(left)
	p.unstarted = append(p.unstarted, left...)
	p.fromLine.Confirm() // the next pull carries this to Redis
	if err != nil {
		return started, err
	}
	return started, errors.Join(p.returnUnstarted(), p.clear(pulled))
}

// cancel gives the turns' quota back. Only a limit's latest booking can be refunded in full, so it goes from the last turn to the first.
func cancel(turns []line.PulledTurn) {
	for _, turn := range slices.Backward(turns) {
		if turn.Permit != nil {
			_ = turn.Permit.Cancel(context.Background()) // what is not given back is only lost quota
		}
	}
}

// try says which of deliver's tries a take is.
type try struct{ repeat, last bool }

// take makes pulled tasks active in asynq, and starts them. It returns the turns that are left: those of tasks
// that another worker still holds and, with an error, those for which Redis gave no answer.
func (p *puller) take(turns []line.PulledTurn, this try) (started int, left []line.PulledTurn, err error) {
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
			if this.repeat {
				// A worker had the task from asynq meanwhile, and may have given it a second place.
				_ = p.line.Leave(context.Background(), turn.Ref) // or else that place is dropped at its turn
			}
			started++
			p.startJob(&Job{Attempt: next.Attempt, group: p.group, puller: p, turn: &turn.Turn})
		case next.Finding == broker.Gone:
			unused = append(unused, turn)
		case next.Finding == broker.Paused:
			p.notePaused(queue, true)
			unused = append(unused, turn)
			p.unstarted = append(p.unstarted, turn)
		case next.Finding == broker.Running && this.last:
			turn.DeferFor = time.Second
			unused = append(unused, turn)
			p.unstarted = append(p.unstarted, turn)
		default:
			left = append(left, turn)
		}
	}
	cancel(unused)
	return started, left, err
}

// clear takes out of the line the tasks that are past their deadline. It also checks the tasks that
// the line has asked to have audited, and takes out those that have been deleted or have finished.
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
		p.fromLine.Wake() // more such tasks may follow
	}
	return errors.Join(err, p.line.Leave(ctx, gone...))
}
