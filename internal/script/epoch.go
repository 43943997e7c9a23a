package script

import (
	"context"
	"time"
)

// epochLasts is how long one reading of the epoch serves the sleepers that wake
// with it. It bounds how late they learn of another worker's pause or cooldown.
const epochLasts = 12 * time.Millisecond

// Epochs change when reservations are voided: all of them, or those of one value of a key.
type Epochs struct{ Epoch, KeyedEpoch int64 }

// epochReading is one read of the epochs, which several sleepers share.
type epochReading struct {
	began time.Time
	// done is closed once the fields below are set.
	done   chan struct{}
	epochs Epochs
	err    error
}

// Epochs returns the epochs as of a moment ago, and no earlier than since.
func (r *Runner) Epochs(ctx context.Context, since time.Time) (Epochs, error) {
	r.mu.Lock()
	reading := r.epoch
	stale := reading == nil || reading.began.Before(since) || time.Since(reading.began) >= epochLasts
	if stale {
		reading = &epochReading{began: time.Now(), done: make(chan struct{})}
		r.epoch = reading
	}
	r.mu.Unlock()
	if stale {
		reading.epochs, reading.err = r.store.epoch(context.WithoutCancel(ctx), r.keys[0])
		close(reading.done)
	} else {
		r.sched.Await(context.Background(), reading.done)
	}
	return reading.epochs, reading.err
}

// forgetEpoch follows an operation of this runner that may have changed the epochs.
func (r *Runner) forgetEpoch() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.epoch = nil
}
