package status

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/script"
)

// Limit is the state of one limit.
type Limit struct {
	Name   string `json:"name"`
	Unit   string `json:"unit"`
	Per    string `json:"per,omitempty"`
	Member string `json:"member,omitempty"`
	// Routes names the routes whose calls it counts, if it does not count all.
	Routes     []string `json:"routes,omitempty"`
	Configured string   `json:"configured"`
	// InForce differs from Configured after worker limit set.
	InForce   string  `json:"in_force"`
	PerSecond float64 `json:"per_second"`
	Capacity  int64   `json:"capacity"`
	// Remaining is null for a limit with a key, of which each value has its own.
	Remaining *int64 `json:"remaining"`
	// Used is the units a second that workers' calls have lately used, or the slots in flight.
	Used float64 `json:"used"`
	PeriodUse
	// Values has, for a limit with a key, those that bind and then the busiest.
	Values []Value `json:"values"`
	// Overrides has the values whose numbers an operator has set.
	Overrides []Value `json:"overrides"`
	Use
}

// Value is a limit's state for one tenant, model or other value of its key.
type Value struct {
	Value     string  `json:"value"`
	InForce   string  `json:"in_force"`
	PerSecond float64 `json:"per_second"`
	Capacity  int64   `json:"capacity"`
	Remaining int64   `json:"remaining"`
	Used      float64 `json:"used"`
	PeriodUse
	Use
}

// PeriodUse is a limit's use in its own period. Both are left out where the use a second says as much.
type PeriodUse struct {
	Period   float64  `json:"period_seconds,omitempty"`
	InPeriod *float64 `json:"used_in_period,omitempty"`
}

// slowRate is the calls a second under which too few end in some seconds to show a rate.
const slowRate = 0.5

func isWindow(rule limit.Limit) bool {
	return rule.Kind == limit.KindSliding || rule.Kind == limit.KindFixed
}

// useAt returns a limit's use a second and in its period, by what workers have metered. With isOwn, the level is that of the
// same calls, and has those of other processes too. It is exact for a window, and else leaves out what has been refilled.
func useAt(rule limit.Limit, level script.Level, metered limit.Use, isOwn bool) (float64, PeriodUse) {
	isLong := rule.HasLongPeriod() && level.Period == rule.Period
	isCounted := isOwn && isWindow(rule) && level.Period > time.Second && rule.Unit != limit.UnitSpend
	var units float64
	switch {
	case rule.Kind == limit.KindSlots && isOwn:
		// A call is metered only when it ends, which for a job may be long after it took its slot.
		return float64(level.Used), PeriodUse{}
	case isCounted:
		units = float64(level.Used)
	case isLong && isOwn:
		units = max(metered.InPeriod, float64(level.Used))
	case isLong:
		units = metered.InPeriod
	default:
		return metered.Units, PeriodUse{}
	}
	period := level.Period.Seconds()
	if level.Period <= time.Hour && (metered.Calls < slowRate || isWindow(rule)) {
		metered.Units = units / period
	}
	return metered.Units, PeriodUse{period, &units}
}

// The most values and overrides that are listed for a limit.
const listedValues, listedOverrides = 5, 20

func useOf(pulse limit.Pulse, name, value string) limit.Use {
	if i := slices.IndexFunc(pulse.Use, func(u limit.Use) bool { return u.Limit == name && u.Value == value }); i >= 0 {
		return pulse.Use[i]
	}
	return limit.Use{}
}

// PausedTenant is a tenant that an operator has paused.
type PausedTenant struct {
	Tenant string `json:"tenant"`
	Reason string `json:"reason,omitempty"`
}

// readRules lists by limit the values that have overrides, and the paused tenants, from one page of them.
func readRules(ctx context.Context, rdb redis.UniversalClient, spec *limit.Spec) (map[string][]string, []PausedTenant, error) {
	fields, _, err := rdb.HScan(ctx, script.LimitsPrefix(spec.Name)+"rules", 0, "*=*", 200).Result()
	values, paused := map[string][]string{}, []PausedTenant{}
	for ; len(fields) > 0; fields = fields[2:] {
		name, value, _ := strings.Cut(fields[0], "=")
		if rule, _ := spec.Find(name); rule != nil {
			values[name] = append(values[name], limit.DecodeValue(rule.Per, value))
		}
		if name == limit.Paused {
			paused = append(paused, PausedTenant{limit.Unescape(value), limit.UnescapeReason(fields[1])})
		}
	}
	for list := range maps.Values(values) {
		slices.Sort(list)
	}
	slices.SortFunc(paused, func(a, b PausedTenant) int { return cmp.Compare(a.Tenant, b.Tenant) })
	return values, paused, err
}

func (f facts) limits(ctx context.Context, limiter *line.Line) ([]Limit, error) {
	var err error
	all := []Limit{}
	for i, rule := range limiter.Spec().Limits {
		read := func(values []string, most int) []Value {
			list := []Value{}
			for _, value := range values {
				if err != nil || len(list) == most || slices.ContainsFunc(list, func(v Value) bool { return v.Value == value }) {
					continue
				}
				var state limit.Status
				state, err = limiter.Status(ctx, limit.RequestFor(rule.Per, value))
				if err == nil {
					level := state.Levels[i]
					v := Value{
						Value: value, InForce: Quota(rule, level.Quota), PerSecond: limit.PerSecond(level.Quota),
						Capacity: level.Burst, Remaining: level.Remaining, Use: budgetUse(rule, level),
					}
					v.Used, v.PeriodUse = useAt(rule, level, useOf(f.pulse, rule.Name, value), true)
					list = append(list, v)
				}
			}
			return list
		}
		l := limitOf(rule, f.state.Levels[i])
		l.Used, l.PeriodUse = useAt(rule, f.state.Levels[i], f.wholeUse(rule), rule.Per == "")
		l.Values, l.Overrides = read(f.busyValues(rule), listedValues), read(f.overrides[rule.Name], listedOverrides)
		all = append(all, l)
	}
	return all, err
}

// wholeUse is that of all a limit's values. An older worker tells only of its busiest values.
func (f facts) wholeUse(rule limit.Limit) limit.Use {
	all, units := useOf(f.pulse, rule.Name+limit.OfAllValues, ""), 0.0
	if rule.Per == "" {
		return useOf(f.pulse, rule.Name, "")
	}
	for _, use := range f.pulse.Use {
		if use.Limit == rule.Name {
			units += use.Units
		}
	}
	all.Units = max(all.Units, units)
	return all
}

// busyValues lists the values of a limit's key that bind, then those that it holds up, and then the busiest.
func (f facts) busyValues(rule limit.Limit) (values []string) {
	if rule.Per == "" || rule.Per == limit.PerWorker {
		return nil
	}
	for _, bind := range f.line.Binds {
		if bind.Limit == rule.Name {
			values = append(values, bind.Value)
		}
	}
	for _, cause := range slices.Concat(f.heldUp, f.spent) {
		if cause.Limit == rule.Name {
			values = append(values, cause.Value)
		}
	}
	if rule.Unit == limit.UnitSpend && rule.Per == limit.PerTenant {
		for _, spender := range f.spend.Tenants {
			values = append(values, spender.Tenant)
		}
	}
	for _, use := range f.pulse.Use {
		if use.Limit == rule.Name {
			values = append(values, use.Value)
		}
	}
	return values
}

func limitOf(rule limit.Limit, level script.Level) Limit {
	l := Limit{
		Name: rule.Name, Unit: rule.Unit, Per: rule.Per, Member: rule.Member, Routes: rule.Routes,
		PerSecond: limit.PerSecond(level.Quota), Capacity: level.Burst,
		Configured: Quota(rule, rule.Quota), InForce: Quota(rule, level.Quota),
	}
	if rule.Kind == limit.KindSlots {
		l.Unit = "slots"
	} else if rule.Unit == limit.UnitSpend {
		l.Unit = "spend"
	}
	if rule.Per == "" {
		l.Remaining, l.Use = &level.Remaining, budgetUse(rule, level)
	}
	return l
}
