package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/batch/results"
	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/throttle"
)

// keptFor is how long a fleet keeps a result for a run that is not there to collect it.
const keptFor = 30 * 24 * time.Hour

var errFinished = errors.New("every row has its line")

// feeder enqueues a run's rows, from one goroutine.
type feeder struct {
	*run
	calls    runner
	producer *dispatch.Producer
	ceiling  spendCap
}

// feed enqueues rows as the window has room, and returns errFinished when all are answered.
func (r *run) feed(ctx context.Context, calls runner) error {
	f := &feeder{run: r, calls: calls, producer: r.producer()}
	r.window.beforeWait = f.resend
	err := r.inTurns(ctx, func(next *row) error { return f.admit(ctx, next) })
	if err == nil || errors.Is(err, ErrMaxSpend) {
		err = r.window.drain(ctx)
	}
	if err == nil && f.ceiling.next > 0 && r.counts().done() < r.Input.Rows() {
		return r.atMaxSpend(f.ceiling.next)
	}
	if err == nil && len(r.atProvider) > 0 {
		return ErrAtProvider
	}
	return cmp.Or(err, errFinished)
}

// admit sends a row for the first time in this run, once it may go.
func (f *feeder) admit(ctx context.Context, next *row) error {
	switch {
	case next.Fault != nil && f.ceiling.reached:
		return nil
	case next.Fault != nil:
		return f.record(&next.Row, httptask.Failed(results.InvalidRow, next.Fault.Error()), "")
	}
	next.asked, next.isChecked = f.request(&next.Row), f.mayMiss(&next.Row)
	if next.isChecked {
		if err := f.awaitTrial(ctx, next.rows()); err != nil {
			return err
		}
	}
	if f.MaxSpend > 0 {
		if send, err := f.ceiling.allows(ctx, f.run, f.calls, next); !send {
			return err
		}
	}
	id := f.taskID(next.Sum)
	if err := f.window.add(ctx, id, next); err != nil {
		return err
	}
	return f.send(ctx, id, next)
}

// resend sends the rows whose answers have missed. Under a MaxSpend they go first, and one that can never fit is left for another run.
func (f *feeder) resend(ctx context.Context) error {
	for id, next := f.window.nextAgain(); next != nil; id, next = f.window.nextAgain() {
		fits, mayFit := true, true
		if f.MaxSpend > 0 {
			fits, mayFit = f.reserveAgain(next)
		}
		if !fits && mayFit {
			return nil
		}
		f.window.popAgain()
		if !fits {
			f.ceiling.next = cmp.Or(f.ceiling.next, next.reserved)
			f.window.replace(id, nil)
		} else if err := f.send(ctx, id, next); err != nil {
			return err
		}
	}
	return nil
}

func (f *feeder) send(ctx context.Context, id string, next *row) error {
	if f.isCancelled(next) {
		f.finishRow(ending{id: id, result: cancelledRow})
		return context.Cause(ctx)
	}
	if err := f.notePack(next); err != nil {
		return err
	}
	headers := map[string]string{httptask.BatchHeader: f.state.Batch}
	if f.Input.Index[next.Key].FailedBefore {
		headers[broker.FailedBeforeHeader] = "1"
	}
	if note := f.notes.of(next.Sum); note != nil {
		headers[broker.NoteHeader] = string(note)
	}
	retention := keptFor
	if f.Local != nil {
		retention = 0
	}
	retries := asynq.MaxRetry(max(f.MaxRetry-f.notes.triesOf(next.Sum).Used, 0))
	// A full queue and an outage both pass. The ID makes another try harmless.
	for failingSince := time.Now(); ; {
		err := f.enqueue(ctx, f.producer, next, headers, asynq.Queue(f.queue), asynq.TaskID(id), asynq.Retention(retention), retries)
		switch {
		case err == nil:
			f.window.sent(id)
			return nil
		case errors.Is(err, throttle.ErrQueueFull):
			failingSince = time.Now()
		case time.Since(failingSince) > outageEndured:
			return fmt.Errorf("cannot enqueue: %w", err)
		}
		if sched.Sleep(ctx, 50*time.Millisecond) != nil {
			return context.Cause(ctx)
		}
	}
}
