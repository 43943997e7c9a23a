package dispatch

import (
	"cmp"
	"context"
	"math/rand"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/script"
)

// A newcomer is a task in asynq's pending list. While all handlers are busy, the feeder
// sorts newcomers: it gives them places in their lines with no handler involved, so that the
// line's order holds. If the handlers take more than fastEnough tasks within sortEvery,
// they empty the pending list as soon as sorting would, and the feeder does not sort.
const (
	sortEvery  = 100 * time.Millisecond
	fastEnough = 100
)

// DeferredBy opens the last error of a task that waits. It is short, because asynq stores it with every such task.
const DeferredBy = "sluice: deferred by "

// feeder takes tasks from asynq's pending lists.
type feeder struct {
	*Dispatcher
	forHandlers, forSorting []*broker.Scan
	// batch is how many tasks to dequeue at once. It starts at one, so that a user's
	// mux shows where a type goes before many tasks of that type hold handlers.
	batch int
	// taken counts the tasks that handlers have got since a time.
	taken int
	since time.Time
}

func (d *Dispatcher) feed(ctx context.Context) {
	f := &feeder{Dispatcher: d, batch: 1}
	for _, queue := range d.queues {
		f.forHandlers = append(f.forHandlers, &broker.Scan{Queue: queue})
		f.forSorting = append(f.forSorting, &broker.Scan{Queue: queue})
	}
	for ctx.Err() == nil {
		f.taken, f.since = 0, time.Now()
		more := true
		for more && ctx.Err() == nil {
			more = f.step(ctx)
		}
		d.sched.Await(ctx, d.pending)
	}
}

// step hands some newcomers to free handlers, and sorts some if that is due. It reports whether there may be more.
func (f *feeder) step(ctx context.Context) bool {
	if n, _ := f.handlers.reserve(f.unpaced, f.batch); n > 0 {
		attempts, more := f.dequeue(f.forHandlers, n, f.settings.Types)
		f.handlers.release(f.unpaced, n-len(attempts))
		for _, j := range f.ask(attempts, true) {
			f.startJob(j)
		}
		f.taken += len(attempts)
		f.batch = min(f.batch+len(attempts), maxBatch)
		if !more || time.Since(f.since) < sortEvery {
			return more
		}
	}
	// Sorting is not put off once it is due, or handlers that keep coming free would put it off for ever.
	untilSort := sortEvery - time.Since(f.since)
	handlerFreed := untilSort > 0 && f.sched.AwaitWithin(ctx, f.unpaced.freed, untilSort)
	if handlerFreed || ctx.Err() != nil {
		return true
	}
	if f.taken < fastEnough {
		f.sortForAWhile(ctx)
	}
	f.taken, f.since = 0, time.Now()
	return f.anyPending(ctx)
}

func (f *feeder) sortForAWhile(ctx context.Context) {
	start := time.Now()
	for {
		more := f.sort()
		if !more || time.Since(start) >= sortEvery || ctx.Err() != nil {
			return
		}
	}
}

// anyPending spares a worker whose handlers are all busy a script at every turn.
func (f *feeder) anyPending(ctx context.Context) bool {
	return slices.ContainsFunc(f.queues, func(queue string) bool {
		n, _ := broker.Pending(ctx, f.rdb, queue)
		return n > 0
	})
}

// dequeue takes tasks from the first queue that has any, in the order that asynq would try them.
func (f *feeder) dequeue(scans []*broker.Scan, n int, types []string) (attempts []*broker.Attempt, more bool) {
	if !f.settings.Strict && len(scans) > 1 {
		draws := map[*broker.Scan]float64{}
		for _, s := range scans {
			draws[s] = rand.ExpFloat64() / float64(f.settings.Queues[s.Queue])
		}
		slices.SortFunc(scans, func(a, b *broker.Scan) int { return cmp.Compare(draws[a], draws[b]) })
	}
	for _, s := range scans {
		// A dequeue that was cut off would leave its tasks active.
		attempts, unfinished, err := f.conn.Dequeue(context.Background(), s, n, types)
		if err != nil {
			f.log.Warn("cannot dequeue tasks", zap.String("queue", s.Queue), zap.Error(err))
		}
		more = more || unfinished
		if len(attempts) > 0 {
			return attempts, more || len(scans) > 1
		}
	}
	return nil, more
}

// ask asks the lines for turns, in order, for the tasks whose routes are known. A task with
// an unknown route, or whose question failed, asks when it reaches its handler.
func (f *feeder) ask(attempts []*broker.Attempt, withHandlers bool) []*Job {
	jobs := f.describe(attempts)
	byPuller := map[*puller][]*Job{}
	for _, j := range jobs {
		if j.route != nil {
			byPuller[j.route.puller] = append(byPuller[j.route.puller], j)
		}
	}
	for _, p := range f.allPullers() {
		own := byPuller[p]
		asks := make([]line.Newcomer, len(own))
		for i, j := range own {
			room := withHandlers && f.handlers.move(f.unpaced, p.group)
			asks[i] = p.newcomer(j.Waiter, room)
			if room {
				j.group = p.group
			}
		}
		turns, _ := p.fromLine.AskAll(asks)
		for i := range turns {
			own[i].puller, own[i].turn = p, &turns[i]
			if turns[i].Placed {
				p.grew()
			}
		}
	}
	return jobs
}

// describe runs users' code, which may be slow, for all the tasks at once.
func (f *feeder) describe(attempts []*broker.Attempt) []*Job {
	jobs := make([]*Job, len(attempts))
	var all sync.WaitGroup
	for i, a := range attempts {
		j := &Job{Attempt: a, Waiter: waiterOf(a), group: f.unpaced}
		jobs[i] = j
		if r := f.routeOf(a.Type).of(a); r != nil {
			f.sched.GoIn(&all, func() {
				var err error
				j.Waiter.Request, err = r.requestEarly(a)
				if err == nil {
					j.route = r
				}
			})
		}
	}
	f.sched.Wait(&all)
	return jobs
}

// sort moves some newcomers into their lines, and reports whether there may be more.
func (f *feeder) sort() bool {
	types := f.sortable()
	if len(types) == 0 {
		return false
	}
	attempts, more := f.dequeue(f.forSorting, 2*maxBatch, types)
	var all sync.WaitGroup
	for _, j := range f.ask(attempts, false) {
		// A task with no place is to fail or to ask again, and comes back soon for a handler.
		turn := line.Turn{Probe: script.Probe{Limit: limit.Handlers}}
		if j.turn != nil && j.turn.Placed {
			turn = *j.turn
			j.route.sorted(turn.Probe)
		}
		f.sched.GoIn(&all, func() {
			f.conn.Defer(j.Attempt, time.Now().Add(f.Delay(turn, j.Deadline)), DeferredBy+turn.Probe.Limit)
		})
	}
	f.sched.Wait(&all)
	return more
}
