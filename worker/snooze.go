package worker

import (
	"errors"
	"time"

	"github.com/sluice/sluice/internal/attempt"
)

// Snooze returns the error with which a handler has its task run again after a time. That spends no retry,
// shows as no failure, and holds no handler meanwhile. A throttled task's call counts as made and accepted,
// and the task stands in line again afterwards. It may come back up to two seconds late.
func Snooze(after time.Duration) error { return &attempt.Snooze{After: after} }

// deferralOf returns the wait that an error asks for, if it asks for one.
func deferralOf(err error) (*deferral, bool) {
	if snooze, ok := errors.AsType[*attempt.Snooze](err); ok {
		// asynq cuts the time down to a whole second.
		return &deferral{delay: max(snooze.After, 0) + time.Second}, true
	}
	return errors.AsType[*deferral](err)
}

func isDeferral(err error) bool {
	_, waits := deferralOf(err)
	return waits
}
