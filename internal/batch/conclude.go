package batch

import (
	"github.com/sluice/sluice/internal/httptask"
)

// ending is a task that has ended.
type ending struct {
	id     string
	result httptask.Result
	// retried is how many retries it has spent. note is what its row keeps if it has failed, or nil for the note that the row has.
	retried int
	note    []byte
}

// conclude writes the line of a task's row, or has the row sent again. What it returns must be called once the output is synced.
func (r *run) conclude(e ending) (afterSync func(), err error) {
	answered := r.window.find(e.id)
	if answered == nil {
		return func() {}, nil // the task has run twice
	}
	cost := r.API.SpendOf(r.Limiter, answered.asked, e.result)
	if answered.members != nil {
		return r.concludePack(e, answered, cost)
	}
	v := r.judge(outcome{&answered.Row, e.result, cost, e.retried})
	r.noteVerdict(v)
	if err := r.carryOut(v); err != nil {
		return nil, err
	}
	if v.goesAgain {
		return func() {}, r.followWith(e.id, answered, []*row{answered})
	}
	return func() { r.closeNote(answered.Sum, e, v.result.OK()) }, r.followWith(e.id, answered, nil)
}

// finishRow concludes a task and syncs the output. It stops the run on any error.
func (r *run) finishRow(e ending) {
	afterSync, err := r.conclude(e)
	if err == nil {
		err = r.out.Sync()
	}
	if err != nil {
		r.stop(err)
		return
	}
	afterSync()
}

// followWith takes a task out of the window, and has the feeder send some calls in its place.
// The feeder takes an empty window for the run's end, so the task's rows must have been counted.
func (r *run) followWith(id string, answered *row, calls []*row) error {
	r.release(answered)
	again := make([]sending, len(calls))
	for i, call := range calls {
		again[i] = sending{r.taskID(call.Sum), call}
	}
	if len(again) > 0 {
		if err := r.stopUnlessWritten(r.notes.sync()); err != nil {
			return err
		}
	}
	r.window.replace(id, again)
	return nil
}
