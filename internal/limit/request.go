package limit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/internal/script"
)

// Bounds on a request.
const (
	MaxUnits    = price.MaxWhole
	MaxPriority = 1_000_000
	maxCosts    = 16
	maxName     = 64
)

// What can bind other than a limit.
const (
	Paused       = script.BindsPause
	Cooldown     = script.BindsCooldown
	Down         = script.BindsDown
	Outage       = "@outage"
	Handlers     = "@handlers"
	Pool         = "@pool"
	TenantPaused = script.BindsTenantPause
)

// Cost maps a unit to an amount.
type Cost = map[string]int64

// Request has the fields of throttle.Request, which converts to it.
type Request struct {
	Tenant   string
	Keys     map[string]string
	Cost     Cost
	Priority int
	Affinity string
	Member   string
}

// ValidName reports whether s can name a policy, a limit, a unit or a key.
func ValidName(s string) bool {
	for i, c := range []byte(s) {
		plain := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
		if !plain && (i == 0 || c != '-' && c != '_' && c != '.') {
			return false
		}
	}
	return s != "" && len(s) <= maxName
}

// NameRule says what ValidName accepts.
const NameRule = "must be 1 to 64 letters, digits, '-', '_' or '.', and begin with a letter or digit"

// Validate checks what the script relies on.
func (r Request) Validate() error {
	if err := r.fault(); err != nil {
		return invalid{err}
	}
	return nil
}

func (r Request) fault() error {
	if r.Priority < -MaxPriority || r.Priority > MaxPriority {
		return fmt.Errorf("priority %d is not between %d and %d", r.Priority, -MaxPriority, MaxPriority)
	}
	if len(r.Cost) > maxCosts {
		return fmt.Errorf("cost has %d units; the most is %d", len(r.Cost), maxCosts)
	}
	for unit, n := range r.Cost {
		if unit == UnitSpend && (n < 0 || n > MaxUnits) {
			return fmt.Errorf("the call may cost %s, which is not between 0 and %s", FormatMoney(n), FormatMoney(MaxUnits))
		}
		if !validUnit(unit) {
			return fmt.Errorf("cost: the unit %.70q %s", unit, NameRule)
		}
		if n < 0 || n > MaxUnits {
			return fmt.Errorf("cost: %d %s is not between 0 and %d", n, unit, int64(MaxUnits))
		}
	}
	return nil
}

func validUnit(unit string) bool { return unit == UnitSpend || ValidName(unit) }

// Prepare checks a request against the policy, and adds the most that it may cost.
func (s *Spec) Prepare(r Request) (Request, error) {
	if r.Member == "" && !s.CountsMoney() {
		return r, r.Validate()
	}
	r, err := s.priced(r)
	return r, cmp.Or(err, s.CheckMember(r.Member), r.Validate())
}

// Demand encodes a request, with only the keys and units that the policy uses.
func (l *Limiter) Demand(r Request) script.Demand {
	var keys strings.Builder
	keys.WriteString(l.memberKey(r) + l.spec.sizeKey(r) + l.freeKey(r))
	for _, name := range l.keyNames {
		value := r.Value(name)
		// A model is a scope that can be down, whether or not a limit is kept for each.
		if name == KeyModel && value == "" && r.Keys[KeyQuota] == "" && !slices.Contains(l.keyNames, "model") {
			value = r.Keys["model"]
		}
		if value != "" {
			keys.WriteString("&" + name + "=" + EscapeValue(value))
		}
	}
	cost := r.Cost
	for unit := range cost {
		if !l.counts(unit) {
			cost = maps.Clone(cost)
			maps.DeleteFunc(cost, func(unit string, _ int64) bool { return !l.counts(unit) })
			break
		}
	}
	if parts := l.spec.estimateParts(r); parts != nil {
		cost = merged(cost, parts)
	}
	return script.Demand{Keys: keys.String(), Cost: EncodeCost(cost)}
}

// freeKey gives the calls that cost no money lanes of their own, in which they never wait behind a call that a budget holds up.
func (l *Limiter) freeKey(r Request) string {
	if most, known := r.Cost[UnitSpend]; known && most == 0 && l.spec.HasBudget() {
		return "&@free=1"
	}
	return ""
}

// counts reports whether a limit or the API's replies keep track of a unit. Any other
// unit stays out of Redis, where it would cost every script a little for long.
func (l *Limiter) counts(unit string) bool {
	switch unit {
	case UnitRequests, UnitSlots, price.UnitTokens, price.UnitInput, price.UnitOutput:
		return true
	case UnitSpend:
		return l.keepsRecords
	}
	_, reported := l.reported.Load(unit)
	return reported || l.spec.Counts(unit)
}

// Counts reports whether a limit, or the tenants' turns, keep track of a unit.
func (s *Spec) Counts(unit string) bool {
	return unit == s.Turns || slices.ContainsFunc(s.Limits, func(l Limit) bool { return l.Unit == unit })
}

// IsBuiltIn reports whether a unit is one that Sluice gives every call itself, whatever its API.
func IsBuiltIn(unit string) bool {
	return unit == UnitRequests || unit == UnitSlots || unit == UnitSpend
}

// Count has a unit counted from now on, since the API reports on it.
func (l *Limiter) Count(unit string) { l.reported.Store(unit, true) }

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
func (s *Spec) Excess(cost Cost, p script.Probe) Excess {
	limit, _ := s.Find(p.Limit)
	return Excess{limit.Name, limit.Unit, CostOf(cost, limit.Unit), p.Capacity}
}

// Shortfall has the fields of throttle.SpentError, which it converts to.
type Shortfall struct {
	Limit, Value string
	RetryAfter   time.Duration
}

// Shortfall explains a verdict of Spent.
func (s *Spec) Shortfall(r Request, p script.Probe) Shortfall {
	limit, _ := s.Find(p.Limit)
	return Shortfall{limit.Name, r.Value(limit.Per), p.Wait}
}
