package limit

import "time"

const periodSlices = 60

// periodUse sums the units of one period that ends now, in slices of that period.
type periodUse struct {
	slice time.Duration
	units [periodSlices]float64
	// newest numbers the slice that was last written.
	newest int64
}

// HasLongPeriod reports whether a limit's period is too long for the rate of the last seconds to show its use.
func (l *Limit) HasLongPeriod() bool {
	return l.Period > meterWindow && l.Kind != KindSlots && l.Unit != UnitSpend
}

// advance empties the slices that have left the period.
func (p *periodUse) advance(now time.Time) {
	current := now.UnixNano() / int64(p.slice)
	for n := max(p.newest, current-periodSlices) + 1; n <= current; n++ {
		p.units[n%periodSlices] = 0
	}
	p.newest = max(p.newest, current)
}

func (p *periodUse) add(now time.Time, units float64) {
	p.advance(now)
	p.units[p.newest%periodSlices] += units
}

func (p *periodUse) sum(now time.Time) (total float64) {
	p.advance(now)
	for _, units := range p.units {
		total += units
	}
	return total
}
