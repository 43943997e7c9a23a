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
	v := r.judge(outcome{&answered.Row, e.result, cost, e.retried})
	r.noteVerdict(v)
	// The feeder takes an empty window for the run's end, and free room for leave to send. So the row is counted first.
	err = r.carryOut(v)
	r.release(answered)
	if err != nil || !v.goesAgain {
		r.window.replace(e.id, nil)
		return func() { r.closeNote(answered.Sum, e, v.result.OK()) }, err
	}
	if err := r.stopUnlessWritten(r.notes.sync()); err != nil {
		return nil, err
	}
	r.window.replace(e.id, []sending{{r.taskID(answered.Sum), answered}})
	return func() {}, nil
}
