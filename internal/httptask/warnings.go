package httptask

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/throttle"
)

// settles reports whether replies give a unit.
func (a *API) settles(spec *limit.Spec, unit string) bool {
	return spec.Units[unit].Reply != "" || price.IsTokens(unit) && a.Dialect.Usage.Object != ""
}

// supplies reports whether anything but a task's own cost gives a unit.
func (a *API) supplies(spec *limit.Spec, unit string) bool {
	_, configured := spec.Units[unit]
	return configured || limit.IsBuiltIn(unit) || a.settles(spec, unit)
}

// WarnOfUncounted logs, once for each limit, that a call gives nothing of the limit's unit, and so passes it freely.
func (a *API) WarnOfUncounted(limiter *throttle.Limiter, cost limit.Cost) {
	core := line.Of(limiter)
	for _, l := range core.Spec().Limits {
		if _, given := cost[l.Unit]; !given && !limit.IsBuiltIn(l.Unit) && !a.settles(core.Spec(), l.Unit) && core.FirstTime("limit "+l.Name) {
			slog.Warn("sluice: a call gives no amount of a limit's unit, so the limit does not count it; say under units where to read it",
				"policy", a.Policy.Name, "limit", l.Name, "unit", l.Unit)
		}
	}
}

// Warnings lists the prices that no usage can settle, and the limits that nothing supplies.
func (a *API) Warnings(spec *limit.Spec) (warnings []string) {
	const onlyByCost = "only a task's own cost can give %s; say under units where to read it"
	for _, l := range spec.Limits {
		if !a.supplies(spec, l.Unit) {
			warnings = append(warnings, fmt.Sprintf("the limit %s: "+onlyByCost, l.Name, l.Unit))
		}
	}
	if spec.HasBudget() && len(spec.Prices) == 0 {
		warnings = append(warnings, "there is a budget and no prices, so every call with a body fails")
	}
	var unsettled []string
	for _, model := range slices.Sorted(maps.Keys(spec.Prices)) {
		p := spec.Prices[model]
		if p.ByTokens() && !a.settles(spec, price.UnitInput) && !a.settles(spec, price.UnitTokens) {
			unsettled = append(unsettled, model)
		}
		for _, unit := range slices.Sorted(maps.Keys(p.Each)) {
			if !a.supplies(spec, unit) {
				warnings = append(warnings, fmt.Sprintf("the price of %q: "+onlyByCost, model, unit))
			} else if read := spec.Units[unit]; read.Reply != "" && read == (price.Unit{Reply: read.Reply}) {
				warnings = append(warnings, fmt.Sprintf("the price of %q: a call reserves nothing for %s, and so can pass a budget; give the unit a default", model, unit))
			}
		}
		if p.CacheWrite != p.Input && len(a.Dialect.Usage.CacheWrite) == 0 && spec.Units[price.UnitCacheWrite].Reply == "" {
			warnings = append(warnings, fmt.Sprintf("the price of %q: the dialect reads no cache writes, so cache_write is never charged", model))
		}
	}
	if len(unsettled) > 0 {
		warnings = append(warnings, fmt.Sprintf(
			"the token prices of %.200s: no usage can be read without a dialect such as openai, so every call is charged an estimate", fmt.Sprintf("%q", unsettled)))
	}
	return warnings
}
