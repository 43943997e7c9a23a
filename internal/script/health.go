package script

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// ErrUnavailable wraps every failure to run the script in Redis.
var ErrUnavailable = errors.New("sluice: Redis is unavailable")

// IsPermanent reports whether an error of Redis's is one that no waiting mends.
func IsPermanent(err error) bool {
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted || errors.Is(err, redis.ErrClosed) {
		return true
	}
	reply, ok := errors.AsType[redis.Error](err)
	return ok && slices.ContainsFunc(permanent, func(words string) bool { return strings.Contains(reply.Error(), words) })
}

// permanent has what Redis says of a wrong password, a missing permission, a disabled command or a wrong database.
var permanent = []string{
	"WRONGPASS", "NOAUTH", "NOPERM", "DENIED", "ERR AUTH", "invalid password", "ACL failure", "can't run this command",
	"can't access at least one of the keys", "unknown command", "DB index is out of range",
}

const (
	firstRetry = 50 * time.Millisecond
	lastRetry  = time.Second
)

// health is what a runner knows while Redis fails. Runner.mu guards it.
type health struct {
	err     error // nil while Redis answers
	retryAt time.Time
	delay   time.Duration
	outages int
}

// Outages counts the times that Redis has begun to fail.
func (r *Runner) Outages() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.health.outages
}

// Failure returns why Redis is taken to be down, or nil.
func (r *Runner) Failure() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.health.err
}

// refuseIfDown fails an operation at once while Redis is down, except for an
// operation now and then that finds out whether Redis is back.
func (r *Runner) refuseIfDown(c *Call) error {
	h := &r.health
	switch {
	case h.err == nil || c.traits&tryWhileDown != 0:
		return nil
	case r.busy || time.Now().Before(h.retryAt):
		return notSent{h.err}
	case !r.options.HasStandIn:
		return nil
	}
	r.busy = true
	r.sched.Go(func() {
		r.send(context.Background(), nil)
		r.sendQueued()
	})
	return notSent{h.err}
}

// notSent is the error of an operation that was not even tried.
type notSent struct{ error }

func (n notSent) Unwrap() error { return n.error }

// MayHaveRun reports whether Redis may have run an operation that ended in an error.
func MayHaveRun(err error) bool { return err != nil && !errors.As(err, new(notSent)) }

func (r *Runner) noteHealth(err error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	h := &r.health
	if err == nil {
		h.err, h.delay = nil, 0
		return nil
	}
	if h.err == nil {
		h.outages++
	}
	h.err = fmt.Errorf("%w: %w", ErrUnavailable, err)
	h.delay = min(max(2*h.delay, firstRetry), lastRetry)
	h.retryAt = time.Now().Add(h.delay)
	return h.err
}
