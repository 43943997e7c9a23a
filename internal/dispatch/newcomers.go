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

// While the handlers are busy, newcomers are sorted into their lines without one,
// so that the line's order holds. Handlers that take over fastEnough tasks in
// sortEvery empty the pending list as soon as sorting would.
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
	// batch starts at one, so that a user's mux shows where a type goes before many of it are out.
	batch int
	// taken counts the tasks that handlers have got since a time.
	taken int
	since time.Time
}

func (d *Dispatcher) feed(ctx context.Context) {
	f := &feeder{Dispatcher: d, batch: 1}
	for _, queue := range d.queues {
		f.forHandlers, f.forSorting = append(f.forHandlers, &broker.Scan{Queue: queue}), append(f.forSorting, &broker.Scan{Queue: queue})
	}
	for ctx.Err() == nil {
		for f.taken, f.since = 0, time.Now(); ctx.Err() == nil && f.step(ctx); {
			continue
		}
		d.sched.Await(ctx, d.pending)
	}
}

// step reports whether there may be more newcomers.
func (f *feeder) step(ctx context.Context) bool {
	if n, _ := f.handlers.take(f.unpaced, f.batch); n > 0 {
		attempts, more := f.dequeue(f.forHandlers, n, f.settings.Types)
		f.handlers.release(f.unpaced, n-len(attempts))
		for _, j := range f.ask(attempts, true) {
			f.startJob(j)
		}
		f.taken, f.batch = f.taken+len(attempts), min(f.batch+len(attempts), maxBatch)
		if !more || time.Since(f.since) < sortEvery {
			return more
		}
	}
	// Sorting is not put off once it is due, or handlers that keep coming free would put it off for ever.
	untilSort := sortEvery - time.Since(f.since)
	if untilSort > 0 && f.sched.AwaitWithin(ctx, f.unpaced.freed, untilSort) || ctx.Err() != nil {
		return true
	}
	for start := time.Now(); f.taken < fastEnough && f.sort() && time.Since(start) < sortEvery && ctx.Err() == nil; {
		continue
	}
	f.taken, f.since = 0, time.Now()
	return f.anyPending(ctx)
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

// ask has the tasks whose routes are known ask their lines, in order. Any other,
// and one that met an error, asks when it reaches its handler.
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
		turns, _ := p.tasks.AskAll(asks)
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
		if r := f.routeOf(a.Type); r != nil {
			f.sched.GoIn(&all, func() {
				var err error
				j.Waiter.Request, err = r.requestEarly(a.Task())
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
