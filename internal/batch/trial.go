package batch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/answer"
	"github.com/sluice/sluice/internal/batch/input"
)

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
	retrying map[input.Digest]verdict
}

// keepLastMisses fails the rows that were being tried again when the trial stopped the run. Their replies show what is wrong, and may pass a mended check.
func (r *run) keepLastMisses(cause error) error {
	if !errors.Is(cause, errAllMiss) {
		return nil
	}
	for _, m := range r.trial.retrying {
		if err := r.record(m.row, m.result, m.cut); err != nil {
			return err
		}
	}
	return nil
}

// errAllMiss stops a run whose checks or prompt must be wrong.
var errAllMiss = errors.New("stopped early")

// awaitTrial holds back the rows after the first few, so that checks which nothing passes cost little.
func (r *run) awaitTrial(ctx context.Context, rows int) error {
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
		t.sent += rows
		return true
	})
}

// noteVerdict follows the trial, while that lasts.
func (r *run) noteVerdict(v verdict) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := &r.trial
	t.passed = t.passed || v.result.OK() && r.mayMiss(v.row)
	if t.passed {
		clear(t.retrying)
		return
	}
	delete(t.retrying, v.row.Sum)
	if v.miss == nil {
		return
	}
	t.misses, t.since = t.misses+1, time.Now()
	if v.goesAgain {
		t.retrying[v.row.Sum] = v
	} else {
		t.failed++
	}
	// Where many rows are out, their retries wait behind other rows' first calls.
	if t.failed >= trialRows || t.misses >= trialRows*(1+r.MaxRetry) {
		r.stop(allMiss(v.miss))
	}
}

func allMiss(last *answer.Miss) error {
	return fmt.Errorf("%w, since the first %d rows all have invalid answers; mend the prompt or the checks. The last: %s", errAllMiss, trialRows, last.Reason)
}
