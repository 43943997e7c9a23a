package monitor

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/status"
	"github.com/sluice/sluice/throttle"
)

const (
	// freshFor bounds what any number of readers can cost Redis.
	freshFor     = 900 * time.Millisecond
	pointsKept   = 300
	answerWithin = 2 * time.Second
)

// view is what the page draws.
type view struct {
	status.Report
	History map[string][]point `json:"history"`
	// Stale is set while Redis does not answer.
	Stale    bool `json:"stale"`
	Embedded bool `json:"embedded"`
}

type point struct {
	At       int64 `json:"at"` // Unix milliseconds
	Admitted int64 `json:"admitted"`
	Waiting  int64 `json:"waiting"`
	// Limit is the calls a second that were allowed then, or 0.
	Limit float64 `json:"limit"`
	// Uses has the use and the allowance of each limit, and of its listed values, by "LIMIT" or "LIMIT VALUE".
	Uses map[string][2]float64 `json:"uses"`
}

// sampler reads the fleet's state: when asked, and slowly in between so that
// the page opens with a history.
type sampler struct {
	rdb redis.UniversalClient
	// asks takes a channel, which is closed once the view is fresh.
	asks chan chan struct{}

	reader *status.Reader

	mu   sync.Mutex
	view view
}

// run samples this worker's own policies, and any other that is published.
func (s *sampler) run(ctx context.Context, own func() []*throttle.Limiter) {
	var last time.Time
	for done := make(chan struct{}); ; {
		if time.Since(last) >= freshFor {
			last = time.Now()
			s.sample(ctx, own())
		}
		close(done)
		select {
		case done = <-s.asks:
		case <-time.After(max(2*time.Second, time.Duration(len(s.latest().Policies))*500*time.Millisecond)):
			done = make(chan struct{})
		case <-ctx.Done():
			return
		}
	}
}

func (s *sampler) sample(ctx context.Context, own []*throttle.Limiter) {
	next := s.latest()
	var limiters []*line.Line
	for _, limiter := range own {
		limiters = append(limiters, line.Of(limiter))
	}
	limiters, err := status.WithPublished(ctx, s.rdb, limiters)
	var report status.Report
	if err == nil {
		report, err = s.reader.Read(ctx, limiters)
	}
	next.Stale = err != nil
	if !next.Stale {
		next.Report, next.History = report, maps.Clone(next.History)
		for _, p := range report.Policies {
			points := append(next.History[p.Name], point{report.At.UnixMilli(), p.Admitted, p.Waiting, allowed(p), uses(p)})
			next.History[p.Name] = points[max(len(points)-pointsKept, 0):]
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.view = next
}

func uses(p status.Policy) map[string][2]float64 {
	all := map[string][2]float64{}
	for _, l := range p.Limits {
		all[l.Name] = [2]float64{l.Used, cmp.Or(l.PerSecond, float64(l.Capacity))}
		for _, v := range l.Values {
			if l.Name == p.Binding {
				all[l.Name+" "+v.Value] = [2]float64{v.Used, cmp.Or(v.PerSecond, float64(v.Capacity))}
			}
		}
	}
	return all
}

// allowed is the lowest of the learned rate and the shared limits on requests, and of the pool's sum of them.
// One of over an hour says little about any second, and counts only while it binds.
func allowed(p status.Policy) float64 {
	least := map[string]float64{"": p.Learned}
	for _, l := range p.Limits {
		pace := l.Name == p.Binding || float64(l.Capacity) < 3600*l.PerSecond
		if pace && l.Per == "" && len(l.Routes) == 0 && l.Unit == limit.UnitRequests {
			least[l.Member] = min(cmp.Or(least[l.Member], l.PerSecond), l.PerSecond)
		}
	}
	var pool float64
	for _, m := range p.Members {
		if m.State != status.Open && m.State != status.Cooling {
			continue
		} else if least[m.Name] == 0 {
			return least[""]
		}
		pool += least[m.Name]
	}
	return min(cmp.Or(least[""], pool), cmp.Or(pool, least[""]))
}

func (s *sampler) latest() view {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.view
}

// current returns a fresh view, or soon the last one marked as stale.
func (s *sampler) current() view {
	done, late := make(chan struct{}), time.After(answerWithin)
	select {
	case s.asks <- done:
		select {
		case <-done:
			return s.latest()
		case <-late:
		}
	case <-late:
	}
	old := s.latest()
	old.Stale = true
	return old
}
