package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/answer"
	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/batch/results"
	"github.com/sluice/sluice/internal/batch/table"
	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/taskid"
)

// route is how a batch's rows get their answers.
type route interface {
	// prepare comes before the output is changed. retried has the sums of the failed rows that will run again.
	prepare(ctx context.Context, retried []input.Digest) error
	// work gives the rows their lines, until it calls run.stop or the context ends.
	work(ctx context.Context) error
	// finish leaves things in order for the next run. cause is why this one has ended.
	finish(ctx context.Context, cause error) error
}

// run is one go at a batch.
type run struct {
	Job
	out    *results.File
	state  *state
	queue  string
	window *window
	stop   context.CancelCauseFunc
	// cannotWrite is set once a row's line has been lost.
	cannotWrite atomic.Bool

	mu      sync.Mutex
	summary Summary
	// reserved is the most that the rows which are out may cost, if there is a MaxSpend. inParts is the same for those at a batch API.
	reserved, inParts int64
	// dearest is the most that a row has cost.
	dearest int64
	// unsaved counts the rows in a row whose outputs were not kept.
	unsaved int
	trial   trial
	// cancelledTenants has the tenants whose rows an operator has cancelled during this run.
	cancelledTenants map[string]bool
}

// maxUnsaved is how many rows in a row may pay for outputs that are not kept, before the run stops.
const maxUnsaved = 20

// Run gives each row of the input a line in the output. When the context ends,
// it lets the calls that this process is making finish, and returns its cause.
func Run(ctx context.Context, j Job) (Summary, error) {
	if err := cmp.Or(j.checkPack(ctx), j.checkVia(ctx)); err != nil {
		return Summary{}, err
	}
	out, err := results.Lock(j.Out, j.Input)
	if err != nil {
		return Summary{}, err
	}
	defer out.Close()
	r := &run{Job: j, out: out, trial: trial{retrying: map[input.Digest]verdict{}}, cancelledTenants: map[string]bool{}}
	calls := r.route()
	if err := r.resume(ctx, calls); err != nil {
		return Summary{}, err
	}

	ctx, r.stop = context.WithCancelCause(ctx)
	err = calls.work(ctx)
	err = errors.Join(err, r.keepLastMisses(context.Cause(ctx)), r.answerDuplicates(context.WithoutCancel(ctx)), out.Sync())
	if err == nil && (r.summary.done() < r.summary.Rows || len(r.trial.retrying) > 0) {
		err = context.Cause(ctx)
	}
	if errors.Is(err, errFinished) && j.Cancel {
		err = nil
	}
	r.summary.Jobs = len(r.notes.holding())
	err = errors.Join(err, calls.finish(context.WithoutCancel(ctx), context.Cause(ctx)), r.notes.close())
	for _, p := range r.ledger.Out() {
		r.summary.Parts, r.summary.InParts = r.summary.Parts+1, r.summary.InParts+p.Rows()
	}
	if j.Table != nil {
		err = errors.Join(err, j.Table.Write(context.WithoutCancel(ctx), table.Batch{Input: j.Input, Out: j.Out, OfAI: j.API.Dialect.Estimate != nil, Progress: j.Progress}))
	}
	return r.summary, err
}

func (r *run) route() route {
	switch {
	case r.Via != nil:
		return &via{run: r}
	case r.Local != nil:
		return &live{r, &local{r}}
	}
	return &live{r, &fleet{r}}
}

func (r *run) resume(ctx context.Context, calls route) (err error) {
	r.state, err = loadState(r.Out)
	if err != nil {
		return err
	}
	r.notes, err = loadNotes(r.out.Path)
	if err != nil {
		return err
	}
	before, err := r.match(ctx, r.out.Path, r.state.Shape)
	if err != nil {
		return err
	}
	if err := r.loadParts(r.out.Path); err != nil {
		return err
	}
	if err := cmp.Or(r.matchNotes(), r.leaveOldShape(ctx), r.findDuplicates(ctx)); err != nil {
		return err
	}
	if err := calls.prepare(ctx, before.retried); err != nil {
		return err
	}
	r.state.Shape, r.state.OnFleet = r.Input.Shape(), r.state.OnFleet || r.Local == nil
	if err := r.state.save(); err != nil {
		return err
	}
	r.summary = before.counts
	r.summary.Rows, r.summary.Resumed, r.trial.passed = r.Input.Rows(), before.counts.done(), before.counts.Succeeded > 0
	err = r.carryOver(before.carried)
	if err == nil {
		err = before.apply(r.out)
	}
	if err == nil && r.MaxSpend > 0 {
		r.summary.Spent, err = r.spentSoFar(ctx)
		r.inParts = r.ledger.Reserved()
	}
	return err
}

// leaveOldShape sees that a fleet has no tasks left of another template or URL.
func (r *run) leaveOldShape(ctx context.Context) error {
	if !r.state.OnFleet || r.state.Shape == r.Input.Shape() {
		return nil
	}
	if !r.RedoChanged {
		return input.Errorf("the template or --url has changed, and the fleet may still have rows of the last run; " +
			"put it back to collect them, or add --redo-changed to cancel them")
	}
	tasks, err := broker.Unended(ctx, r.Redis, r.API.Queue, taskid.Prefix(r.state.Batch))
	for i := 0; i < len(tasks) && err == nil; i++ {
		_, err = broker.Cancel(ctx, r.Redis, tasks[i])
	}
	return errors.Join(err, line.Of(r.Limiter).Leave(ctx, tasks...))
}

// taskID names a row's present task.
func (r *run) taskID(sum input.Digest) string {
	return taskid.Prefix(r.state.Batch) + r.notes.tryName(sum)
}

// account counts what a try at a row has used.
func (r *run) account(cost, tokens int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.summary.Spent, r.summary.Tokens = r.summary.Spent+cost, r.summary.Tokens+tokens
	r.dearest = max(r.dearest, cost)
}

// stopUnlessWritten takes the error of a write to the output or the notes, and returns it.
func (r *run) stopUnlessWritten(err error) error {
	if err != nil {
		r.cannotWrite.Store(true)
		r.stop(err)
	}
	return err
}

// errUnsaved stops a run that pays for outputs which it cannot keep.
var errUnsaved = errors.New("stopped early")

// record writes a row's line, or stops the run.
func (r *run) record(answered *input.Row, result httptask.Result, cut answer.Cut) error {
	if err := r.stopUnlessWritten(r.out.Write(answered, result, cut)); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.summary.add(result, cut)
	if result.OK() {
		r.unsaved = 0
	} else if result.LostOutput() {
		r.unsaved++
	}
	if r.unsaved == maxUnsaved && result.LostOutput() {
		r.stop(fmt.Errorf("%w, since the outputs of %d rows in a row were not kept: %s", errUnsaved, maxUnsaved, result.Error.Message))
	}
	return nil
}
