package mockapi

import "time"

// Call is a call that was within the quota.
type Call struct {
	At time.Time
	Body
}

// Record is what an API has seen.
type Record struct {
	// Faults counts the calls that it failed on purpose. They are not among Calls.
	Faults       int
	Calls        []Call
	Refused      int
	MostInFlight int
}

// Distinct counts the different IDs among the calls.
func (r Record) Distinct() int {
	ids := make(map[string]bool, len(r.Calls))
	for _, call := range r.Calls {
		ids[call.ID] = true
	}
	return len(ids)
}

// Repeats counts the calls whose ID had come before.
func (r Record) Repeats() int { return len(r.Calls) - r.Distinct() }

// Span is the time from the first call to the last.
func (r Record) Span() time.Duration {
	if len(r.Calls) == 0 {
		return 0
	}
	return r.Calls[len(r.Calls)-1].At.Sub(r.Calls[0].At)
}

// Use is the share of a quota that the calls took: calls ÷ (burst + rate × span).
func (r Record) Use(rate, burst float64) float64 {
	return float64(len(r.Calls)) / (burst + rate*r.Span().Seconds())
}

// Where keeps some of the calls.
func (r Record) Where(keep func(Call) bool) Record {
	all := r.Calls
	r.Calls = nil
	for _, call := range all {
		if keep(call) {
			r.Calls = append(r.Calls, call)
		}
	}
	return r
}

// Between keeps the calls in a span of time.
func (r Record) Between(from time.Time, length time.Duration) Record {
	return r.Where(func(c Call) bool { return !c.At.Before(from) && c.At.Sub(from) < length })
}
