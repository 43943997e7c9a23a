package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// ErrUnavailable wraps every failure to run the script in Redis.
var ErrUnavailable = errors.New("sluice: Redis is unavailable")

const (
	firstRetry = 50 * time.Millisecond
	lastRetry  = time.Second
)

// outage is what a limiter knows while Redis fails. Limiter.mu guards it.
type outage struct {
	err     error // nil while Redis answers
	retryAt time.Time
	delay   time.Duration

	paused  bool // the last that Redis said; an outage does not end a pause
	standIn *Limiter
	fresh   bool // the stand-in has not yet been emptied for this outage
	unseen  Cost // what was admitted without Redis
}

// refuseIfDown fails an operation at once while Redis is down, but for one
// now and then that finds out whether it is back.
func (l *Limiter) refuseIfDown(o *op) error {
	down := &l.outage
	if down.err == nil || o.vital {
		return nil
	}
	if l.busy || time.Now().Before(down.retryAt) {
		return down.err
	}
	if l.spec.Outage == OutageHold {
		return nil
	}
	// Callers that have a stand-in do not wait to find out.
	l.busy = true
	go l.recover(maps.Clone(down.unseen))
	return down.err
}

// recover tells Redis of the calls that it missed, so that no burst follows.
func (l *Limiter) recover(unseen Cost) {
	o := &op{name: "drain", cost: encodeCost(unseen), args: micros(Forever)}
	_, err := l.run(context.Background(), [][]*op{{o}})
	if err == nil {
		l.mu.Lock()
		l.outage.unseen = nil
		l.mu.Unlock()
	}
	_ = l.noteHealth(err) // callers get it from the outage
	l.sendQueued()
}

func (l *Limiter) noteHealth(err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	down := &l.outage
	if err == nil {
		if down.unseen == nil {
			down.err, down.delay = nil, 0
		}
		return nil
	}
	down.fresh = down.fresh || down.err == nil
	down.err = fmt.Errorf("%w: %w", ErrUnavailable, err)
	down.delay = min(max(2*down.delay, firstRetry), lastRetry)
	down.retryAt = time.Now().Add(down.delay)
	return down.err
}

// standInFor returns the limiter that answers after err, or nil if none does.
func (l *Limiter) standInFor(err error) *Limiter {
	if l.spec.Outage == OutageHold || !errors.Is(err, ErrUnavailable) {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	down := &l.outage
	if down.paused {
		return nil
	}
	if down.standIn == nil {
		down.standIn = NewLocal(l.spec.share())
	}
	if down.fresh {
		// The fleet may just have spent the burst. Long windows keep their
		// share, or a daily cap would stop the calls for the whole outage.
		all := Cost{}
		for _, limit := range l.spec.Limits {
			all[limit.Unit] = MostUnits
		}
		o := &op{name: "drain", cost: encodeCost(all), args: micros(time.Minute)}
		down.fresh = down.standIn.do(context.Background(), o) != nil
	}
	return down.standIn
}

func (l *Limiter) noteUnseen(cost Cost) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.outage.unseen == nil {
		l.outage.unseen = Cost{}
	}
	unseen := l.outage.unseen
	if _, ok := cost[UnitRequests]; !ok {
		unseen[UnitRequests]++
	}
	for unit, n := range cost {
		unseen[unit] = min(unseen[unit]+n, MostUnits)
	}
}

func (l *Limiter) notePause(p Probe) {
	if l.spec.Outage != OutageHold {
		l.mu.Lock()
		l.outage.paused = p.Limit == Paused
		l.mu.Unlock()
	}
}

// share is the policy that one worker keeps to without Redis.
func (s *Spec) share() Spec {
	part := *s
	part.Outage, part.Limits = OutageHold, nil
	if s.Outage == OutageAllow {
		return part
	}
	part.Limits = slices.Clone(s.Limits)
	for i := range part.Limits {
		l := &part.Limits[i]
		if l.Per == PerWorker {
			continue
		}
		l.Quota, l.Values = l.divide(l.Quota, s.FleetSize), maps.Clone(l.Values)
		for value, q := range l.Values {
			l.Values[value] = l.divide(q, s.FleetSize)
		}
	}
	return part
}

// divide splits a quota. A bucket slows down exactly; a count is rounded down,
// though not to nothing.
func (l *Limit) divide(q Quota, n int64) Quota {
	q.Burst = max(q.Burst/n, 1)
	if l.Kind == KindBucket || l.Kind == KindWarmUp || l.Kind == KindLeaky {
		q.Period = min(q.Period, Forever/time.Duration(n)) * time.Duration(n)
	} else {
		q.Amount = max(q.Amount/n, 1)
	}
	return q
}
