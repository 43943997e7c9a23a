package limit

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// meterWindow is half of the span that a pulse is taken over.
	meterWindow = 10 * time.Second
	// A window counts at most meteredValues, and a pulse names the pulseValues busiest of each limit.
	meteredValues = 1024
	pulseValues   = 10
)

// Pulse is what one process's calls under a policy have lately used.
type Pulse struct {
	// Calls is how many end a second, and Busy how many handlers they keep busy.
	Calls float64 `json:"calls"`
	Busy  float64 `json:"busy"`
	Use   []Use   `json:"use"`
}

// Use is the calls and units a second of a limit, or of one value of its key. A slot's unit is a second in flight.
type Use struct {
	Limit string  `json:"limit"`
	Value string  `json:"value,omitempty"`
	Calls float64 `json:"calls"`
	Units float64 `json:"units"`
}

type usedOf struct{ limit, value string }

type window struct {
	start       time.Time
	calls, busy float64
	use         map[usedOf]Use
}

// meter sums up the calls that end, from the first time that it is read.
type meter struct {
	on             atomic.Bool
	mu             sync.Mutex
	before, recent window
}

func (m *meter) add(limits []Limit, member string, r Request, used Cost, took time.Duration) {
	if !m.on.Load() {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	w := &m.recent
	if w.use == nil {
		w.use = map[usedOf]Use{}
	}
	// The first call only starts the clock.
	if w.start.IsZero() {
		w.start = time.Now()
		return
	}
	w.calls, w.busy = w.calls+1, w.busy+took.Seconds()
	for _, l := range limits {
		if l.Member != "" && l.Member != member || !l.Applies(r) {
			continue
		}
		n, settled := used[l.Unit]
		if !settled {
			n = CostOf(r.Cost, l.Unit)
		}
		key, units := usedOf{l.Name, DecodeValue(l.Per, encodeValue(l.Per, r.Value(l.Per)))}, float64(n)
		if l.Kind == KindSlots {
			units *= took.Seconds()
		}
		if u, known := w.use[key]; known || key.value == "" || len(w.use) < meteredValues {
			w.use[key] = Use{key.limit, key.value, u.Calls + 1, u.Units + units}
		}
	}
}

// Pulse reads the meter, which it should do every few seconds. It has no calls while this process is idle.
func (l *Limiter) Pulse() Pulse {
	m := &l.meter
	m.on.Store(true)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.recent.start.IsZero() {
		return Pulse{}
	}
	if time.Since(m.recent.start) > meterWindow {
		m.before, m.recent = m.recent, (window{start: time.Now()})
		if m.before.calls == 0 {
			m.before, m.recent = window{}, window{}
			return Pulse{}
		}
	}
	span := max(time.Since(cmp.Or(m.before.start, m.recent.start)).Seconds(), 1)
	var parts []Pulse
	for _, w := range []window{m.before, m.recent} {
		part := Pulse{Calls: w.calls / span, Busy: w.busy / span}
		for _, u := range w.use {
			part.Use = append(part.Use, Use{u.Limit, u.Value, u.Calls / span, u.Units / span})
		}
		parts = append(parts, part)
	}
	return SumPulses(parts)
}

// SumPulses adds pulses up, and keeps each limit's busiest values.
func SumPulses(pulses []Pulse) (sum Pulse) {
	use := map[usedOf]Use{}
	for _, p := range pulses {
		sum.Calls, sum.Busy = sum.Calls+p.Calls, sum.Busy+p.Busy
		for _, u := range p.Use {
			key := usedOf{u.Limit, u.Value}
			use[key] = Use{u.Limit, u.Value, use[key].Calls + u.Calls, use[key].Units + u.Units}
		}
	}
	for _, u := range use {
		sum.Use = append(sum.Use, u)
	}
	slices.SortFunc(sum.Use, func(a, b Use) int { return cmp.Or(cmp.Compare(b.Units, a.Units), cmp.Compare(a.Value, b.Value)) })
	named := map[string]int{}
	sum.Use = slices.DeleteFunc(sum.Use, func(u Use) bool {
		named[u.Limit]++
		return named[u.Limit] > pulseValues
	})
	return sum
}
