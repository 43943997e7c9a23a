package engine

import (
	"fmt"
	"strings"
	"time"
)

// Bounds on a request.
const (
	MostUnits    = 1_000_000_000_000
	MostPriority = 1_000_000
	mostCosts    = 16
	longestName  = 64
)

// What can bind other than a limit.
const (
	Paused   = "@paused"
	Cooldown = "@cooldown"
)

// Cost maps a unit to an amount.
type Cost = map[string]int64

// Request has the fields of throttle.Request, which converts to it.
type Request struct {
	Tenant   string
	Keys     map[string]string
	Cost     Cost
	Priority int
}

// ValidName reports whether s can name a policy, a limit, a unit or a key.
func ValidName(s string) bool {
	for i, c := range []byte(s) {
		plain := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
		if !plain && (i == 0 || c != '-' && c != '_' && c != '.') {
			return false
		}
	}
	return s != "" && len(s) <= longestName
}

// NameRule says what ValidName accepts.
const NameRule = "must be 1 to 64 letters, digits, '-', '_' or '.', and begin with a letter or digit"

// Validate checks what the script relies on.
func (r Request) Validate() error {
	if r.Priority < -MostPriority || r.Priority > MostPriority {
		return fmt.Errorf("priority %d is not between %d and %d", r.Priority, -MostPriority, MostPriority)
	}
	if len(r.Cost) > mostCosts {
		return fmt.Errorf("cost has %d units; the most is %d", len(r.Cost), mostCosts)
	}
	for unit, n := range r.Cost {
		if !ValidName(unit) {
			return fmt.Errorf("cost: the unit %.70q %s", unit, NameRule)
		}
		if n < 0 || n > MostUnits {
			return fmt.Errorf("cost: %d %s is not between 0 and %d", n, unit, int64(MostUnits))
		}
	}
	return nil
}

// Value returns the request's value for a limit's key.
func (r Request) Value(key string) string {
	if key == PerTenant && r.Tenant != "" {
		return r.Tenant
	}
	return r.Keys[key]
}

// encodeKeys writes "&model=m&tenant=t", with only the keys that the policy uses.
func (l *Limiter) encodeKeys(r Request) string {
	var keys strings.Builder
	for _, name := range l.keyNames {
		if value := r.Value(name); value != "" {
			keys.WriteString("&" + name + "=" + escapeValue(value))
		}
	}
	return keys.String()
}

// Verdict is the script's decision on a request.
type Verdict int64

// The verdicts, as limits.lua numbers them.
const (
	Admitted Verdict = iota + 1
	Denied
	TooLarge
	Overflow
)

// Probe is the script's answer to a request.
type Probe struct {
	Verdict    Verdict
	Wait       time.Duration
	Remaining  int64
	ResetAfter time.Duration
	Capacity   int64
	Limit      string
}

func (r reply) probe() Probe {
	return Probe{Verdict(r.int(0)), r.duration(1), r.int(2), r.duration(3), r.int(4), r.text(5)}
}

// CostOf is what a cost takes of a unit: a call is one request unless it says otherwise.
func CostOf(cost Cost, unit string) int64 {
	if n, ok := cost[unit]; ok || unit != UnitRequests && unit != UnitSlots {
		return n
	}
	return 1
}

// Find returns a limit and its position, or nil.
func (s *Spec) Find(name string) (*Limit, int) {
	for i := range s.Limits {
		if s.Limits[i].Name == name {
			return &s.Limits[i], i
		}
	}
	return nil, 0
}

// Excess has the fields of throttle.CostError, which it converts to.
type Excess struct {
	Limit          string
	Unit           string
	Cost, Capacity int64
}

// Excess explains a verdict of TooLarge.
func (s *Spec) Excess(cost Cost, p Probe) Excess {
	limit, _ := s.Find(p.Limit)
	return Excess{limit.Name, limit.Unit, CostOf(cost, limit.Unit), p.Capacity}
}
