package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/throttle"
)

// This file knows what each kind of limit promises, and nothing of how the script keeps it.

func valueOf(l throttle.Limit, w *waiter) string {
	if l.Per == throttle.PerTenant {
		return w.request.Tenant
	}
	return w.request.Keys[l.Per]
}

func costOf(l throttle.Limit, w *waiter) float64 {
	if l.Unit == "" {
		return 1
	}
	return float64(w.request.Cost[l.Unit])
}

func shares(l throttle.Limit, a, b *waiter) bool { return valueOf(l, a) == valueOf(l, b) }

// history is the waiters that have started, in order.
type history []*waiter

func historyOf(waiters []*waiter) (h history) {
	for _, w := range waiters {
		if w.starts > 0 {
			h = append(h, w)
		}
	}
	slices.SortStableFunc(h, func(a, b *waiter) int {
		return cmp.Or(cmp.Compare(a.started, b.started), cmp.Compare(a.ended, b.ended))
	})
	return h
}

// fits reports whether a limit has room for a waiter at a time, after these calls.
// For the two kinds whose level depends on more than the calls, `surely` chooses
// between the least and the most that they may admit.
func (h history) fits(l throttle.Limit, w *waiter, t time.Duration, surely bool) bool {
	const rounding = 1e-3
	rate, period := float64(l.Rate.N)/l.Rate.Period.Seconds(), l.Rate.Period
	leaky := l.Algorithm == throttle.LeakyBucket
	if l.WarmUp > 0 && surely {
		rate, leaky = rate/3, true
	}
	used, last := 0.0, time.Duration(0)
	for _, c := range h {
		if c.started > t {
			break
		} else if !shares(l, c, w) {
			continue
		}
		var counts bool
		switch {
		case l.Concurrency > 0:
			counts = c.ended > t
		case l.Algorithm == throttle.FixedWindow:
			counts = c.started/period == t/period
		case l.Algorithm == throttle.SlidingWindow || l.Stepped:
			counts = t-c.started < period
		default:
			used, last, counts = max(used-(c.started-last).Seconds()*rate, 0), c.started, true
		}
		if counts {
			used += costOf(l, c)
		}
	}
	switch {
	case l.Concurrency > 0:
		return used < float64(l.Concurrency)
	case l.Stepped && !surely:
		return used+costOf(l, w) <= 2*float64(l.Rate.N)
	case l.Algorithm == throttle.FixedWindow || l.Algorithm == throttle.SlidingWindow || l.Stepped:
		return used+costOf(l, w) <= float64(l.Rate.N)
	}
	used = max(used-(t-last).Seconds()*rate, 0)
	if leaky {
		return used <= rounding
	}
	return used+costOf(l, w) <= float64(cmp.Or(l.Burst, l.Rate.N))+rounding
}

// lacking lists the limits that do not surely have room for a waiter.
func (h history) lacking(limits []throttle.Limit, w *waiter, t time.Duration) (lacks []throttle.Limit) {
	for _, l := range limits {
		if !h.fits(l, w, t, true) {
			lacks = append(lacks, l)
		}
	}
	return lacks
}

// freeWorker returns a worker that has a handler for a waiter at a time, or -1. A caller is its own, and has 0.
func (h history) freeWorker(workers []workerSpec, w *waiter, t time.Duration) int {
	if w.queue == "" {
		return 0
	}
	for i, k := range workers {
		busy := 0
		for _, c := range h {
			if c.queue != "" && c.worker == i && c.pulled <= t && t < c.ended {
				busy++
			}
		}
		if k.serves(w) && busy < k.handlers {
			return i
		}
	}
	return -1
}

// ideal returns when the last of the waiters that did start would have, under a
// scheduler that sees everything and takes no time.
func ideal(s *scenario, ran history) time.Duration {
	var waiting []*waiter
	for _, w := range ran {
		waiting = append(waiting, new(*w))
	}
	var h history
	turns := map[string]int{}
	for t := time.Duration(0); ; t += 5 * ms {
		slices.SortFunc(waiting, func(a, b *waiter) int {
			return cmp.Or(b.request.Priority-a.request.Priority, turns[a.request.Tenant]-turns[b.request.Tenant], cmp.Compare(a.arrives, b.arrives))
		})
		saved := map[string]bool{}
		bucket := func(l throttle.Limit, w *waiter) string { return fmt.Sprint(l.Name, " ", valueOf(l, w)) }
		waiting = slices.DeleteFunc(waiting, func(w *waiter) bool {
			if w.arrives > t || slices.ContainsFunc(s.policy.Limits, func(l throttle.Limit) bool { return saved[bucket(l, w)] }) {
				return false
			}
			w.worker = h.freeWorker(s.workers, w, t)
			if w.worker < 0 {
				return false
			}
			lacks := h.lacking(s.policy.Limits, w, t)
			if own := slices.IndexFunc(lacks, func(l throttle.Limit) bool { return l.Per != "" }); len(lacks) > 0 {
				saved[bucket(lacks[max(own, 0)], w)] = true
				return false
			}
			w.pulled, w.started, w.ended, h = t, t, t+w.takes, append(h, w)
			turns[w.request.Tenant]++
			return true
		})
		if len(waiting) == 0 {
			return t
		}
	}
}
