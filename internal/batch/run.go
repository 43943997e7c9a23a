package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/batch/results"
	"github.com/sluice/sluice/internal/batch/table"
	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
)

// keptFor is how long a fleet keeps a result for a run that is not there to collect it.
const keptFor = 30 * 24 * time.Hour

var errFinished = errors.New("every row has its line")

// runner is whoever makes a batch's calls.
type runner interface {
	// prepare readies Redis, and says where tasks go and how many may be out.
	prepare(ctx context.Context, retried []input.Digest) (queue string, most int, err error)
	// recall takes back a task that an earlier run has left. It reports whether that is too late, since its call has begun.
	recall(ctx context.Context, sum input.Digest) (begun bool, err error)
	// collect passes results to run.record until the context ends.
	collect(ctx context.Context) error
	// finish leaves things in order for the next run. No row is being enqueued by then.
	finish(ctx context.Context) error
}

// run is one go at a batch.
type run struct {
	Job
	out    *results.File
	state  *state
	notes  *notes
	queue  string
	window *window
	stop   context.CancelCauseFunc
	// cannotWrite is set once a row's line has been lost.
	cannotWrite atomic.Bool

	mu      sync.Mutex
	summary Summary
	// reserved is the most that the rows which are out may cost, if there is a MaxSpend.
	reserved int64
	// dearest is the most that a row has cost.
	dearest int64
	// unsaved counts the rows in a row whose outputs were not kept.
	unsaved int
}

// maxUnsaved is how many rows in a row may pay for outputs that are not kept, before the run stops.
const maxUnsaved = 20

// Run gives each row of the input a line in the output. When the context ends,
// it lets the calls that this process is making finish, and returns its cause.
func Run(ctx context.Context, j Job) (Summary, error) {
	out, err := results.Lock(j.Out, j.Input)
	if err != nil {
		return Summary{}, err
	}
	defer out.Close()
	r := &run{Job: j, out: out}
	var calls runner = &fleet{r}
	if j.Local != nil {
		calls = &local{r}
	}
	if err := r.resume(ctx, calls); err != nil {
		return Summary{}, err
	}

	ctx, r.stop = context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	helpers.Go(func() { r.stop(r.feed(ctx, calls)) })
	helpers.Go(func() { r.watch(ctx) })
	err = calls.collect(ctx)
	r.stop(err)
	helpers.Wait()
	err = errors.Join(err, out.Sync())
	if err == nil && r.summary.done() < r.summary.Rows {
		err = context.Cause(ctx)
	}
	r.summary.Jobs = len(r.notes.holding())
	err = errors.Join(err, calls.finish(context.WithoutCancel(ctx)), r.notes.close())
	if j.Table != nil {
		err = errors.Join(err, j.Table.Write(context.WithoutCancel(ctx), table.Batch{Input: j.Input, Out: j.Out, OfAI: j.API.Dialect.Estimate != nil, Progress: j.Progress}))
	}
	return r.summary, err
}

func (r *run) resume(ctx context.Context, calls runner) (err error) {
	r.state, err = loadState(r.Out)
	if err != nil {
		return err
	}
	r.notes, err = loadNotes(r.out.Path)
	if err != nil {
		return err
	}
	before, err := match(r.Input, r.out.Path, r.state.Shape, r.RetryFailed)
	if err != nil {
		return err
	}
	if err := r.notes.matchRows(r.Input); err != nil {
		return err
	}
	if r.state.OnFleet && r.state.Shape != r.Input.Shape() {
		return input.Errorf("the template or --url has changed, and the fleet may still have rows of the last run; put it back to collect them, or stop them with --cancel and choose another --out")
	}
	queue, most, err := calls.prepare(ctx, before.retried)
	if err != nil {
		return err
	}
	r.state.Shape, r.state.OnFleet = r.Input.Shape(), r.state.OnFleet || r.Local == nil
	if err := r.state.save(); err != nil {
		return err
	}
	r.queue, r.window = queue, newWindow(most, r.Input.HasTenants)
	r.summary = Summary{Rows: r.Input.Rows(), Succeeded: before.succeeded, Failed: before.failed, Resumed: before.succeeded + before.failed}
	err = before.apply(r.out)
	if err == nil {
		err = r.takeUpJobs(ctx)
	}
	if err == nil && r.MaxSpend > 0 {
		r.summary.Spent, err = r.spentSoFar(ctx)
	}
	return err
}

func (r *run) taskID(sum input.Digest) string { return TaskPrefix(r.state.Batch) + sum.String() }

// feed enqueues rows as the window has room, and returns errFinished when all are answered.
func (r *run) feed(ctx context.Context, calls runner) error {
	producer, retention := r.producer(), keptFor
	if r.Local != nil {
		retention = 0
	}
	var ceiling spendCap
	err := r.inTurns(ctx, func(next *row) error {
		if next.Fault != nil && ceiling.reached {
			return nil
		} else if next.Fault != nil {
			return r.record(next, httptask.Failed(results.InvalidRow, next.Fault.Error()))
		}
		next.asked = r.request(&next.Row)
		if r.MaxSpend > 0 {
			if send, err := ceiling.allows(ctx, r, calls, next); !send {
				return err
			}
		}
		id := r.taskID(next.Sum)
		if err := r.window.add(ctx, id, next); err != nil {
			return err
		}
		headers := map[string]string{httptask.BatchHeader: r.state.Batch}
		if r.Input.Index[next.Key].FailedBefore {
			headers[broker.FailedBeforeHeader] = "1"
		}
		if note := r.notes.of(next.Sum); note != nil {
			headers[broker.NoteHeader] = string(note)
		}
		// A full queue and an outage both pass. The ID makes another try harmless.
		for failingSince := time.Now(); ; {
			err := r.enqueue(ctx, producer, next, headers, asynq.Queue(r.queue), asynq.TaskID(id), asynq.Retention(retention))
			if err == nil {
				r.window.sent(id)
				return nil
			} else if errors.Is(err, throttle.ErrQueueFull) {
				failingSince = time.Now()
			} else if time.Since(failingSince) > outageEndured {
				return fmt.Errorf("cannot enqueue: %w", err)
			}
			if sched.Sleep(ctx, 50*time.Millisecond) != nil {
				return context.Cause(ctx)
			}
		}
	})
	if err == nil || errors.Is(err, ErrMaxSpend) {
		err = r.window.drain(ctx)
	}
	if err == nil && ceiling.reached && r.counts().done() < r.Input.Rows() {
		return fmt.Errorf("%w %s: %s is spent, and the next row may cost %s", ErrMaxSpend,
			limit.FormatMoney(r.MaxSpend), limit.FormatMoney(r.counts().Spent), limit.FormatMoney(ceiling.next))
	}
	return cmp.Or(err, errFinished)
}

// record writes a row's line, or stops the run.
func (r *run) record(answered *row, result httptask.Result) error {
	if err := r.out.Write(&answered.Row, result); err != nil {
		r.cannotWrite.Store(true)
		r.stop(err)
		return err
	}
	var used throttle.Cost
	if result.OK() {
		used = r.API.Dialect.Usage.Read(result.Text())
	}
	cost := r.API.SpendOf(r.Limiter, answered.asked, result)
	defer r.window.wake()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.summary.Spent += cost
	r.reserved, r.dearest = r.reserved-answered.reserved, max(r.dearest, cost)
	r.summary.Tokens += used[upstream.Tokens]
	if result.OK() {
		r.summary.Succeeded++
		r.unsaved = 0
		return nil
	}
	r.summary.Failed++
	if result.LostOutput() {
		r.unsaved++
	}
	if r.unsaved == maxUnsaved {
		r.stop(fmt.Errorf("stopped early, since the outputs of %d rows in a row were not kept: %s", maxUnsaved, result.Error.Message))
	}
	return nil
}
