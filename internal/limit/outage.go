package limit

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/script"
)

// outage is what a limiter keeps for the times when Redis fails. Limiter.mu guards it.
type outage struct {
	paused  bool // as Redis last said; an outage does not end a pause
	standIn *Limiter
	emptied int  // the outage for which the stand-in was last emptied
	unseen  Cost // what was admitted without Redis, which is charged first so that no burst follows
}

// standInFor returns the limiter that answers after err, or nil if none does.
func (l *Limiter) standInFor(err error) *Limiter {
	if l.spec.Outage == OutageHold || !errors.Is(err, script.ErrUnavailable) || script.IsPermanent(err) {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	down := &l.outage
	if down.paused {
		return nil
	}
	if down.standIn == nil {
		down.standIn = New(nil, l.spec.share())
		down.standIn.standsInFor = l
	}
	if current := l.runner.Outages(); down.emptied != current {
		slog.Warn("sluice: Redis does not answer, so this process admits calls by itself", "policy", l.spec.Name, "error", err)
		// The fleet may just have spent the burst. Long windows keep their
		// share, or a daily cap would stop the calls for the whole outage.
		all := Cost{}
		for _, limit := range l.spec.Limits {
			all[limit.Unit] = MaxUnits
		}
		// An in-process store does not fail.
		_, _ = script.Drain.Run(context.Background(), down.standIn.runner, script.DrainRequest{Cost: EncodeCost(all), MaxWindow: time.Minute})
		down.emptied = current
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
		if unit != UnitSpend { // money is charged call by call, once it is known
			unseen[unit] = min(unseen[unit]+n, MaxUnits)
		}
	}
}

func (l *Limiter) takeUnseen() (unseen Cost) {
	if l.spec.Outage != OutageHold {
		l.mu.Lock()
		unseen, l.outage.unseen = l.outage.unseen, nil
		l.mu.Unlock()
	}
	return unseen
}

// NotePause remembers whether the policy is paused, in case Redis goes away.
func (l *Limiter) NotePause(paused bool) {
	if l.spec.Outage != OutageHold {
		l.mu.Lock()
		l.outage.paused = paused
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
