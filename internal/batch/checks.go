package batch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/answer"
	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/batch/results"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/remote"
	"github.com/sluice/sluice/throttle/upstream"
)

// Answers are checked here, and not by whoever makes the calls. To the API a miss is a success like any other, and
// the row's next try is a new task, which must find room under a MaxSpend as the first did.

// tries is what a row has had before its present task.
type tries struct {
	// Round counts its earlier tasks, and so names the present one. Used counts the retries that those have spent.
	Round int `json:"round,omitempty"`
	Used  int `json:"used,omitempty"`
	// Spent is what they have cost, in billionths, that no line of the output has.
	Spent int64 `json:"spent,omitempty"`
}

// ending is a task that has ended.
type ending struct {
	id     string
	result httptask.Result
	// retried is how many retries it has spent. note is what its row keeps if it has failed, or nil for the note that the row has.
	retried int
	note    []byte
}

// mayMiss reports whether a row's answer is checked at all.
func (j *Job) mayMiss(r *input.Row) bool { return j.Checks.Any() || j.Input.Index[r.Key].WantsJSON }

// conclude writes the line of a task's row, or has the row sent again. What it returns must be called once the output is synced.
func (r *run) conclude(e ending) (afterSync func(), err error) {
	answered := r.window.find(e.id)
	if answered == nil {
		return func() {}, nil // the task has run twice
	}
	past, cost := r.notes.triesOf(answered.Sum), r.API.SpendOf(r.Limiter, answered.asked, e.result)
	var cut answer.Cut
	var miss *answer.Miss
	var tokens int64
	if e.result.OK() {
		given := results.AnswerOf(e.result)
		cut, miss = given.Cut, r.Checks.Judge(given, r.Input.Index[answered.Key].WantsJSON)
		tokens = r.API.Dialect.Usage.Read(e.result.Text())[upstream.Tokens]
	}
	goesAgain := miss != nil && !miss.Final && !r.API.AtMostOnce && past.Used+e.retried < r.MaxRetry
	r.account(answered, cost, tokens)
	defer r.window.wake()
	if miss != nil || e.result.OK() && r.mayMiss(&answered.Row) {
		r.noteVerdict(miss, goesAgain)
	}
	result := e.result
	if past.Spent > 0 {
		result.Spend = json.Number(limit.FormatMoney(past.Spent + cost))
	}
	if miss != nil {
		result.Error = &httptask.Failure{Code: results.InvalidAnswer, Message: miss.Reason}
	}
	r.noteLastMiss(lastMiss{answered, result, cut}, goesAgain)
	if goesAgain {
		return func() {}, r.tryAgain(e, answered, tries{past.Round + 1, past.Used + e.retried + 1, past.Spent + cost})
	}
	// The feeder takes an empty window for the run's end, so the row is counted first.
	err = r.record(&answered.Row, result, cut)
	r.window.take(e.id)
	if err != nil {
		return nil, err
	}
	return func() { r.closeNote(answered.Sum, e, result.OK()) }, nil
}

// tryAgain notes what a row has had, and has the feeder send it once more.
func (r *run) tryAgain(e ending, answered *row, past tries) error {
	err := r.notes.save(answered.Sum, func(n *rowNote) { n.Note, n.Tries = claimsOf(e.result), past })
	if err != nil {
		r.cannotWrite.Store(true)
		r.stop(err)
		return err
	}
	r.window.sendAgain(e.id, r.taskID(answered.Sum))
	return nil
}

// claimsOf returns the note by which a row's next task may replace the files of a result, or nil if that has none.
func claimsOf(result httptask.Result) []byte {
	if result.Response == nil || len(result.Response.Files) == 0 {
		return nil
	}
	claims := remote.Note{Files: map[string]string{}}
	for _, f := range result.Response.Files {
		claims.Files[f.Path] = f.SHA256
	}
	return claims.Encode()
}

const (
	// trialRows is how many rows may fail their checks, with none passing, before the run stops.
	trialRows = 50
	// trialQuiet is how long further rows wait for the verdict on those, while none of them misses.
	trialQuiet = 10 * time.Second
)

// trial is the start of a batch whose answers are checked, until one has passed. run.mu guards it.
type trial struct {
	passed bool
	// sent counts its rows, failed those that have missed for good, and misses all its misses.
	sent, failed, misses int
	// since is the time of its first row, or of its latest miss.
	since time.Time
	// retrying has the last miss of each row that is being tried again, by the row's sum.
	retrying map[input.Digest]lastMiss
}

// lastMiss is the line that a row would have, if it were tried no more.
type lastMiss struct {
	row    *row
	result httptask.Result
	cut    answer.Cut
}

// noteLastMiss keeps a row's result while the trial lasts and the row goes again.
func (r *run) noteLastMiss(m lastMiss, goesAgain bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch t := &r.trial; {
	case t.passed:
		clear(t.retrying)
	case goesAgain:
		t.retrying[m.row.Sum] = m
	default:
		delete(t.retrying, m.row.Sum)
	}
}

// keepLastMisses fails the rows that were being tried again when the trial stopped the run. Their replies show what is wrong, and may pass a mended check.
func (r *run) keepLastMisses(cause error) error {
	if !errors.Is(cause, errAllMiss) {
		return nil
	}
	for _, m := range r.trial.retrying {
		if err := r.record(&m.row.Row, m.result, m.cut); err != nil {
			return err
		}
	}
	return nil
}

// errAllMiss stops a run whose checks or prompt must be wrong.
var errAllMiss = errors.New("stopped early")

// awaitTrial holds back the rows after the first few, so that checks which nothing passes cost little.
func (r *run) awaitTrial(ctx context.Context) error {
	return r.window.await(ctx, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		t := &r.trial
		if t.sent == 0 {
			t.since = time.Now()
		}
		if !t.passed && t.sent >= trialRows && time.Since(t.since) < trialQuiet {
			return false
		}
		t.sent++
		return true
	})
}

// noteVerdict takes nil for an answer that has passed.
func (r *run) noteVerdict(miss *answer.Miss, goesAgain bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := &r.trial
	t.passed = t.passed || miss == nil
	if t.passed {
		return
	}
	t.misses, t.since = t.misses+1, time.Now()
	if !goesAgain {
		t.failed++
	}
	// Where many rows are out, their retries wait behind other rows' first calls.
	if t.failed >= trialRows || t.misses >= trialRows*(1+r.MaxRetry) {
		r.stop(fmt.Errorf("%w, since the first %d rows all have invalid answers; mend the prompt or the checks. The last: %s", errAllMiss, trialRows, miss.Reason))
	}
}
