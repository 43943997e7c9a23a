package throttle

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/price"
)

// Price is what a million tokens of one model cost.
//
// A call reserves the most that it may cost, and is settled from its usage. Package
// upstream sees to both. Without it, name the model in [Request.Keys], and any tier under "service_tier".
// Give "input_tokens" and the cap on "output_tokens" in the cost, and settle those and
// any "cached_tokens" among the input. A call that is not settled is charged for its cost as given.
type Price struct {
	Input, Output Money
	// CachedInput and CacheWrite are for input that is read from the provider's cache, and written to it. They default to Input.
	CachedInput, CacheWrite *Money
	// MaxOutput is the output that is reserved for a call which names no cap. The default is 16,384 tokens.
	MaxOutput int64
	// Extras is nil for a model that charges for tokens alone, and in one tier.
	Extras *PriceExtras
}

// PriceExtras is what a model charges besides its tokens.
type PriceExtras struct {
	// Each has the price of one of each unit, such as "images" or "requests".
	Each map[string]Money
	// Tiers has a factor on the whole price for each service tier, such as 0.5 for "flex". Any other tier is charged at 1.
	Tiers map[string]float64
}

// Unit says how package upstream reads a call's amount of one unit, for limits and prices alike. The paths
// are GJSON's. An amount may be a fraction, which a limit rounds up, or a number in quotes. A negative one is ignored.
type Unit struct {
	// Request is the path of a number in the request's body. LengthOf is that of a text
	// or a list of texts, whose Unicode code points are counted. At most one of them is set.
	Request, LengthOf string
	// Default is the amount of a call whose request gives none.
	Default float64
	// Reply is the path of the amount that the call really used, in its reply or in an event of its stream.
	Reply string
}

const (
	maxPrices = 10_000
	// maxUnits leaves room in a request's cost for its tokens and its money.
	maxUnits  = 10
	maxFactor = 1000
)

func (p Policy) compilePrices() (map[string]price.Price, *PolicyError) {
	if len(p.Prices) > maxPrices {
		return nil, invalid("prices", fmt.Sprintf("there are %d; the most is %d", len(p.Prices), maxPrices))
	}
	prices := map[string]price.Price{}
	for _, model := range slices.Sorted(maps.Keys(p.Prices)) {
		compiled, problem := p.Prices[model].compile()
		if problem != "" {
			return nil, invalid("prices", fmt.Sprintf("%.60q: %s", model, problem))
		}
		prices[model] = compiled
	}
	return prices, nil
}

func (p Price) compile() (compiled price.Price, problem string) {
	compiled = price.Price{
		Input: int64(p.Input), Cached: int64(*cmp.Or(p.CachedInput, &p.Input)), CacheWrite: int64(*cmp.Or(p.CacheWrite, &p.Input)),
		Output: int64(p.Output), MaxOutput: cmp.Or(p.MaxOutput, price.DefaultMaxOutput),
	}
	if min(compiled.Input, compiled.Cached, compiled.CacheWrite, compiled.Output, compiled.MaxOutput) < 0 {
		return compiled, "must not be negative"
	}
	if p.Extras == nil {
		return compiled, ""
	}
	compiled.Each, compiled.Tiers = map[string]int64{}, map[string]price.Quantity{}
	for unit, each := range p.Extras.Each {
		if !limit.ValidName(unit) {
			return compiled, fmt.Sprintf("each: the unit %.70q %s", unit, limit.NameRule)
		}
		if each < 0 {
			return compiled, fmt.Sprintf("each: %s must not be negative", unit)
		}
		if price.IsTokens(unit) {
			return compiled, fmt.Sprintf("each: %s are priced by the million, as input and output", unit)
		}
		compiled.Each[unit] = int64(each)
	}
	for tier, factor := range p.Extras.Tiers {
		if !isWithin(factor, maxFactor) {
			return compiled, fmt.Sprintf("tiers: the factor of %.60q must be from 0 to %d", tier, maxFactor)
		}
		compiled.Tiers[tier] = price.FromFloat(factor)
	}
	return compiled, ""
}

// isWithin reports whether n is a number from 0 to most.
func isWithin(n, most float64) bool { return n >= 0 && n <= most }

func (p Policy) compileUnits() (price.Units, *PolicyError) {
	if len(p.Units) > maxUnits {
		return nil, invalid("units", fmt.Sprintf("there are %d; the most is %d", len(p.Units), maxUnits))
	}
	units := price.Units{}
	for _, name := range slices.Sorted(maps.Keys(p.Units)) {
		unit, field := p.Units[name], "units."+name
		switch {
		case !limit.ValidName(name):
			return nil, invalid(field, "its name "+limit.NameRule)
		case unit.Request != "" && unit.LengthOf != "":
			return nil, invalid(field, "has both request and length_of; give one of them")
		case !isWithin(unit.Default, limit.MaxUnits):
			return nil, invalid(field+".default", fmt.Sprintf("must be from 0 to %d", int64(limit.MaxUnits)))
		case unit == Unit{}:
			return nil, invalid(field, "needs a request, a length_of, a reply or a default above zero")
		}
		units[name] = price.Unit{Request: unit.Request, LengthOf: unit.LengthOf, Reply: unit.Reply, Default: price.FromFloat(unit.Default)}
	}
	return units, nil
}

// lowestLikely is a price under any that providers ask for a million tokens.
const lowestLikely = limit.Currency / 1000

func (p Policy) warnOfPrices() {
	for model, given := range p.Prices {
		if given.Input > 0 && given.Input < lowestLikely || given.Output > 0 && given.Output < lowestLikely {
			slog.Warn("sluice: a price looks like that of one token, but prices are for a million tokens", "policy", p.Name, "model", model)
		}
	}
}
