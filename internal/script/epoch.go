package script

import (
	"context"
	"sync"
	"time"
)

// epochLasts is how long one reading of the epoch serves the sleepers that wake
// with it. It bounds how late they learn of another worker's pause or cooldown.
const epochLasts = 12 * time.Millisecond

// Epochs change when reservations are voided: all of them, or those of one value of a key.
type Epochs struct{ Epoch, KeyedEpoch int64 }

type epochReading struct {
	at   time.Time
	read func() (Epochs, error)
}

// Epochs returns them as of a moment ago, and no earlier than since.
func (r *Runner) Epochs(ctx context.Context, since time.Time) (Epochs, error) {
	r.mu.Lock()
	if r.epoch.at.Before(since) || time.Since(r.epoch.at) >= epochLasts {
		r.epoch = epochReading{time.Now(), sync.OnceValues(func() (Epochs, error) {
			return r.store.epoch(context.WithoutCancel(ctx), r.stateKey)
		})}
	}
	read := r.epoch.read
	r.mu.Unlock()
	return read()
}

// forgetEpoch follows an operation of this runner that may have changed it.
func (r *Runner) forgetEpoch() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.epoch = epochReading{}
}
