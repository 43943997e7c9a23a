// Package price works out what a call may cost, and what it did. It keeps no state.
package price

import (
	"maps"
	"math"
	"math/big"
	"slices"
)

const (
	// million is the tokens that a price is for, the parts of one in a Quantity, and a tier's factor of 1.
	million = 1_000_000
	// DefaultMaxOutput is the output that is reserved for a call which names no cap.
	DefaultMaxOutput = 16_384
)

// The units in which calls give their tokens. Those that were cached or written
// to a cache are among the input, and those of UnitCacheRead are beside it.
const (
	UnitTokens     = "tokens"
	UnitInput      = "input_tokens"
	UnitOutput     = "output_tokens"
	UnitCached     = "cached_tokens"
	UnitCacheWrite = "cache_write_tokens"
	UnitCacheRead  = "cache_read_tokens"
)

// unitRequests is the unit of which every call is one, unless it says otherwise.
const unitRequests = "requests"

// IsTokens reports whether a unit is one of those in which calls give their tokens.
func IsTokens(unit string) bool {
	return slices.Contains([]string{UnitTokens, UnitInput, UnitOutput, UnitCached, UnitCacheWrite, UnitCacheRead}, unit)
}

// Price is what a model charges, in billionths of the currency. The prices of tokens are for a million.
type Price struct {
	Input      int64 `json:"input"`
	Cached     int64 `json:"cached_input"`
	CacheWrite int64 `json:"cache_write"`
	Output     int64 `json:"output"`
	MaxOutput  int64 `json:"max_output"`
	// Each has the price of one of each further unit, such as an image.
	Each map[string]int64 `json:"each,omitempty"`
	// Tiers has the factor on the whole price for each service tier.
	Tiers map[string]Quantity `json:"tiers,omitempty"`
}

// ByTokens reports whether any token costs anything.
func (p Price) ByTokens() bool { return p.dearestToken() > 0 }

// IsFree reports whether nothing costs anything.
func (p Price) IsFree() bool {
	return !p.ByTokens() && !slices.ContainsFunc(slices.Collect(maps.Values(p.Each)), func(each int64) bool { return each > 0 })
}

func (p Price) dearestInput() int64 { return max(p.Input, p.Cached, p.CacheWrite) }

func (p Price) dearestToken() int64 { return max(p.dearestInput(), p.Output) }

// LacksTier reports whether a tier has no factor, although it is not the provider's ordinary one.
func (p Price) LacksTier(tier string) bool {
	_, known := p.Tiers[tier]
	return !known && !slices.Contains([]string{"", "auto", "default", "standard", "standard_only", "on_demand"}, tier)
}

// tokens is what a call is billed for. Each token is in one count. anyInput ones may be of any kind of input, and unknown ones of any kind.
type tokens struct{ input, cached, cacheWrite, output, anyInput, unknown int64 }

// of is what some tokens and some further units cost in a tier, rounded up.
func (p Price) of(t tokens, units Amounts, tier string) int64 {
	// The sum is in millionths of a billionth.
	sum := new(big.Int)
	add := func(count, price int64) { sum.Add(sum, new(big.Int).Mul(big.NewInt(count), big.NewInt(price))) }
	add(t.input, p.Input)
	add(t.cached, p.Cached)
	add(t.cacheWrite, p.CacheWrite)
	add(t.output, p.Output)
	add(t.anyInput, p.dearestInput())
	add(t.unknown, p.dearestToken())
	for unit, each := range p.Each {
		amount, given := units[unit]
		if !given && unit == unitRequests {
			amount = Whole(1)
		}
		add(int64(amount), each)
	}
	factor, known := p.Tiers[tier]
	if !known {
		factor = Whole(1)
	}
	sum.Mul(sum, big.NewInt(int64(factor)))
	sum.Add(sum, big.NewInt(million*million-1))
	sum.Div(sum, big.NewInt(million*million))
	if !sum.IsInt64() {
		return math.MaxInt64
	}
	return sum.Int64()
}
