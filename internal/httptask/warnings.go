package httptask

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/internal/route"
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
func (a *API) WarnOfUncounted(limiter *throttle.Limiter, r limit.Request) {
	core := line.Of(limiter)
	for _, l := range core.Spec().Limits {
		if _, given := r.Cost[l.Unit]; !given && l.Applies(r) && !limit.IsBuiltIn(l.Unit) && !a.settles(core.Spec(), l.Unit) && core.FirstTime("limit "+l.Name) {
			slog.Warn("sluice: a call gives no amount of a limit's unit, so the limit does not count it; say under units where to read it",
				"policy", a.Policy.Name, "limit", l.Name, "unit", l.Unit)
		}
	}
}

// keyWarnings lists the keys of a limit or of the cooldowns that no path supplies. routes is empty for all.
func (a *API) keyWarnings(place, per string, routes []string) (warnings []string) {
	for _, key := range limit.KeysOf(per) {
		switch {
		case slices.Contains([]string{limit.PerTenant, limit.PerWorker, limit.PerPolicy, "model"}, key):
		case key == route.Key && a.Routes.IsEmpty():
			warnings = append(warnings, place+": the API has no routes, so a call's route is guessed from the start of its path")
		case key != route.Key && !a.Routes.HasWildcard(key, routes):
			warnings = append(warnings, fmt.Sprintf(
				"%s: no route supplies {%s}, so all calls share one value unless their bodies have a field %[2]s", place, key))
		}
	}
	return warnings
}

// Warnings lists the prices that no usage can settle, and the units and keys that nothing supplies.
func (a *API) Warnings(spec *limit.Spec) []string {
	warnings := a.keyWarnings("cooldown_per", spec.Scope, nil)
	const onlyByCost = "only a task's own cost can give %s; say under units where to read it"
	for _, l := range spec.Limits {
		warnings = append(warnings, a.keyWarnings("the limit "+l.Name+", per "+l.Per, l.Per, l.Routes)...)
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
