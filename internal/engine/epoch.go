package engine

import (
	"context"
	"time"
)

// epochLasts is how long one reading of the epoch serves the sleepers that wake
// after it. It bounds how late they learn of another worker's pause or cooldown.
const epochLasts = 12 * time.Millisecond

// epochReading is the policy's epoch, which changes when reservations are voided.
type epochReading struct {
	epoch string
	at    time.Time
}

// stillIn reports whether reservations made in an epoch still stand.
func (l *Limiter) stillIn(ctx context.Context, epoch string) (bool, error) {
	last, start := l.epoch.Load(), time.Now()
	if last != nil && last.epoch == epoch && start.Sub(last.at) < epochLasts {
		return true, nil
	}
	now, err := l.store.epoch(ctx, l.stateKey)
	if err == nil {
		l.epoch.CompareAndSwap(last, &epochReading{now, start})
	}
	return now == epoch, err
}

// forgetEpoch follows an operation of this limiter that may have changed it.
func (l *Limiter) forgetEpoch() { l.epoch.Store(&epochReading{}) }
