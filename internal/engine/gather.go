package engine

import "time"

// Most of what a script costs Redis is the same for one operation as for ten. So
// an ask waits a moment for others, but only when they are known to be coming.
const (
	// busyGap is the time between asks below which a worker counts as busy.
	busyGap  = 400 * time.Microsecond
	busyWait = time.Millisecond
	// Called tasks have time to spare, and are dequeued one by one.
	calledWait, longestCalledWait = 500 * time.Microsecond, 10 * time.Millisecond
)

// gathering is what a limiter knows of the asks to come. Limiter.mu guards it.
type gathering struct {
	crowd   int
	lastAsk time.Time
	gap     time.Duration // smoothed

	// The next run waits until wanted more asks are queued, or until a time.
	wanted int
	until  time.Time
	enough chan struct{}
}

// Gather lets up to n asks of a busy worker wait for one another.
func (l *Limiter) Gather(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.gathering.crowd, l.gathering.gap = n, 4*busyGap
}

// Expect says that n tasks have been woken, and will soon ask.
func (l *Limiter) Expect(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.gathering.wanted, l.gathering.until = n, time.Now().Add(min(time.Duration(n)*calledWait, longestCalledWait))
}

// join notes an operation, and reports whether it should wait for more.
func (g *gathering) join(o *op, queued int) bool {
	if o.asks() {
		now := time.Now()
		g.gap, g.lastAsk = g.gap+(min(now.Sub(g.lastAsk), 4*busyGap)-g.gap)/8, now
		if !g.waits() && queued == 0 && g.gap < busyGap {
			g.wanted, g.until = g.crowd, now.Add(busyWait)
		}
		if g.wanted--; g.waits() {
			return true
		}
	} else if queued == 0 {
		return false
	}
	g.wanted = 0
	select {
	case g.enough <- struct{}{}:
	default:
	}
	return false
}

func (g *gathering) waits() bool { return g.wanted > 0 && time.Now().Before(g.until) }

// linger returns when the queued asks have waited enough.
func (l *Limiter) linger() {
	for {
		l.mu.Lock()
		g := &l.gathering
		waits, left := len(l.queue) > 0 && l.queue[0].asks() && g.waits(), time.Until(g.until)
		l.mu.Unlock()
		if !waits {
			return
		}
		timer := time.NewTimer(left)
		select {
		case <-g.enough:
		case <-timer.C:
		}
		timer.Stop()
	}
}
