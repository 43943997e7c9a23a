package engine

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

// readEpoch returns the epoch as of a moment ago, and no earlier than since.
func (l *Limiter) readEpoch(ctx context.Context, since time.Time) (string, error) {
	l.mu.Lock()
	if l.epoch.at.Before(since) || time.Since(l.epoch.at) >= epochLasts {
		l.epoch = epochReading{time.Now(), sync.OnceValues(func() (string, error) {
			return l.store.epoch(context.WithoutCancel(ctx), l.stateKey)
		})}
	}
	read := l.epoch.read
	l.mu.Unlock()
	return read()
}

// forgetEpoch follows an operation of this limiter that may have changed it.
func (l *Limiter) forgetEpoch() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.epoch = epochReading{}
}
