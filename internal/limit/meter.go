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

// A pulse's Use may be of more than one value of a limit.
const (
	// OfAllValues ends the name of a limit that has a key, for the use of all its values together.
	OfAllValues = "*"
	// OfScopes stands for a limit whose values are those that have cooldowns of their own, such as models.
	OfScopes = "@scope"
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
	// InPeriod is the units in the last whole period, for a limit that has a long one.
	InPeriod float64 `json:"in_period,omitempty"`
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
	periods        map[usedOf]*periodUse
}

func (m *meter) add(spec *Spec, member string, r Request, used Cost, took time.Duration) {
	if !m.on.Load() {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	now, w := time.Now(), &m.recent
	if w.start.IsZero() {
		w.start, w = now, &window{} // the first call only starts the clock
	}
	w.calls, w.busy = w.calls+1, w.busy+took.Seconds()
	w.count(usedOf{OfScopes, spec.scopeOf(r)}, 1)
	for i := range spec.Limits {
		l := &spec.Limits[i]
		if l.Member != "" && l.Member != member || !l.Applies(r) {
			continue
		}
		n, settled := used[l.Unit]
		if !settled {
			n = CostOf(r.Cost, l.Unit)
		}
		units := float64(n)
		if l.Kind == KindSlots {
			units *= took.Seconds()
		}
		keys := []usedOf{{l.Name, DecodeValue(l.Per, encodeValue(l.Per, r.Value(l.Per)))}}
		if l.Per != "" {
			keys = append(keys, usedOf{l.Name + OfAllValues, ""})
		}
		for _, key := range keys {
			w.count(key, units)
			if l.HasLongPeriod() {
				m.countInPeriod(key, l.Period, now, units)
			}
		}
	}
}

// scopeOf returns the value for which a request would be put in cooldown, if the request alone shows that.
func (s *Spec) scopeOf(r Request) string { return r.Value(cmp.Or(s.Scope, KeyQuota)) }

func (w *window) count(key usedOf, units float64) {
	if w.use == nil {
		w.use = map[usedOf]Use{}
	}
	if u, known := w.use[key]; known || key.value == "" || len(w.use) < meteredValues {
		w.use[key] = Use{Limit: key.limit, Value: key.value, Calls: u.Calls + 1, Units: u.Units + units}
	}
}

func (m *meter) countInPeriod(key usedOf, period time.Duration, now time.Time, units float64) {
	if m.periods == nil {
		m.periods = map[usedOf]*periodUse{}
	}
	if m.periods[key] == nil && (key.value == "" || len(m.periods) < meteredValues) {
		m.periods[key] = &periodUse{slice: period / periodSlices}
	}
	if use := m.periods[key]; use != nil {
		use.add(now, units)
	}
}

// Pulse reads the meter, which it should do every few seconds. It has no calls while
// this process is idle, and no use once its last call has left every limit's period.
func (l *Limiter) Pulse() Pulse {
	m := &l.meter
	m.on.Store(true)
	m.mu.Lock()
	defer m.mu.Unlock()
	return SumPulses(append(m.rates(), m.inPeriods()))
}

func (m *meter) inPeriods() (p Pulse) {
	now := time.Now()
	for key, use := range m.periods {
		if units := use.sum(now); units > 0 {
			p.Use = append(p.Use, Use{Limit: key.limit, Value: key.value, InPeriod: units})
		} else {
			delete(m.periods, key)
		}
	}
	return p
}

// rates returns a pulse for each of the meter's windows.
func (m *meter) rates() (parts []Pulse) {
	if m.recent.start.IsZero() {
		return nil
	}
	if time.Since(m.recent.start) > meterWindow {
		m.before, m.recent = m.recent, (window{start: time.Now()})
		if m.before.calls == 0 {
			m.before, m.recent = window{}, window{}
			return nil
		}
	}
	span := max(time.Since(cmp.Or(m.before.start, m.recent.start)).Seconds(), 1)
	for _, w := range []window{m.before, m.recent} {
		part := Pulse{Calls: w.calls / span, Busy: w.busy / span}
		for _, u := range w.use {
			part.Use = append(part.Use, Use{Limit: u.Limit, Value: u.Value, Calls: u.Calls / span, Units: u.Units / span})
		}
		parts = append(parts, part)
	}
	return parts
}

// SumPulses adds pulses up, and keeps each limit's busiest values.
func SumPulses(pulses []Pulse) (sum Pulse) {
	use := map[usedOf]Use{}
	for _, p := range pulses {
		sum.Calls, sum.Busy = sum.Calls+p.Calls, sum.Busy+p.Busy
		for _, u := range p.Use {
			key := usedOf{u.Limit, u.Value}
			use[key] = Use{u.Limit, u.Value, use[key].Calls + u.Calls, use[key].Units + u.Units, use[key].InPeriod + u.InPeriod}
		}
	}
	for _, u := range use {
		sum.Use = append(sum.Use, u)
	}
	slices.SortFunc(sum.Use, func(a, b Use) int {
		return cmp.Or(cmp.Compare(b.InPeriod, a.InPeriod), cmp.Compare(b.Units, a.Units), cmp.Compare(a.Value, b.Value))
	})
	named := map[string]int{}
	sum.Use = slices.DeleteFunc(sum.Use, func(u Use) bool {
		named[u.Limit]++
		return named[u.Limit] > pulseValues
	})
	return sum
}
