package script

import (
	"context"
	"sync"
	"time"
)

// epochLasts is how long one reading of the epoch serves the sleepers that wake
// with it. It bounds how late they learn of another worker's pause or cooldown.
const epochLasts = 12 * time.Millisecond

// epochReading is the policy's epoch, which changes when reservations are voided.
type epochReading struct {
	at   time.Time
	read func() (string, error)
}

// Epoch returns the epoch as of a moment ago, and no earlier than since.
func (r *Runner) Epoch(ctx context.Context, since time.Time) (string, error) {
	r.mu.Lock()
	if r.epoch.at.Before(since) || time.Since(r.epoch.at) >= epochLasts {
		r.epoch = epochReading{time.Now(), sync.OnceValues(func() (string, error) {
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
