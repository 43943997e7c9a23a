package limit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/big"
	"slices"
	"strings"
	"time"
)

// Money is counted in billionths of the currency, so that one token's price is a whole number of them.
const (
	Currency = 1_000_000_000
	// MaxMoney keeps a budget exact in the script's arithmetic.
	MaxMoney = 4_000_000 * Currency
	// PricedPer is the number of tokens that a price is for.
	PricedPer = 1_000_000
	// DefaultMaxOutput is the output that is reserved for a call which names no cap.
	DefaultMaxOutput = 16_384
	// NoModel is the name under which a call with a body and no model is priced.
	NoModel = "none"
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

// ErrNoPrice is for a call under a budget whose cost cannot be known.
var ErrNoPrice = errors.New("sluice: no price")

// FormatMoney writes an amount with two decimals, or as many as it needs.
func FormatMoney(amount int64) string {
	whole, fraction, _ := strings.Cut(big.NewRat(amount, Currency).FloatString(9), ".")
	return whole + "." + fraction[:2] + strings.TrimRight(fraction[2:], "0")
}

// Price is what a model charges for a million tokens.
type Price struct {
	Input      int64 `json:"input"`
	Cached     int64 `json:"cached_input"`
	CacheWrite int64 `json:"cache_write"`
	Output     int64 `json:"output"`
	MaxOutput  int64 `json:"max_output"`
}

// Tokens is what a call is billed for. Each token is in one count; Unknown ones may be of any kind.
type Tokens struct{ Input, Cached, CacheWrite, Output, Unknown int64 }

// Of is what tokens cost, rounded up.
func (p Price) Of(t Tokens) int64 {
	sum := big.NewInt(PricedPer - 1)
	for _, part := range [][2]int64{
		{t.Input, p.Input}, {t.Cached, p.Cached}, {t.CacheWrite, p.CacheWrite}, {t.Output, p.Output},
		{t.Unknown, max(p.Input, p.Cached, p.CacheWrite, p.Output)},
	} {
		sum.Add(sum, new(big.Int).Mul(big.NewInt(max(part[0], 0)), big.NewInt(part[1])))
	}
	sum.Div(sum, big.NewInt(PricedPer))
	if !sum.IsInt64() {
		return math.MaxInt64
	}
	return sum.Int64()
}

// Most is the most that a call can cost with so much input and output.
func (p Price) Most(input, output int64) int64 {
	p.Input = max(p.Input, p.Cached, p.CacheWrite)
	return p.Of(Tokens{Input: input, Output: output})
}

// Model returns the model that a request names, under whichever key.
func (r Request) Model() string { return cmp.Or(r.Keys["model"], r.Keys[KeyQuota], r.Keys[KeyModel]) }

// PriceOf returns the price of a request's model, if it has one.
func (s *Spec) PriceOf(r Request) (Price, bool) {
	price, known := s.Prices[cmp.Or(r.Model(), NoModel)]
	return price, known
}

// HasBudget reports whether any limit is on money.
func (s *Spec) HasBudget() bool {
	return slices.ContainsFunc(s.Limits, func(l Limit) bool { return l.Unit == UnitSpend })
}

// CountsMoney reports whether the policy has prices or a budget.
func (s *Spec) CountsMoney() bool { return len(s.Prices) > 0 || s.HasBudget() }

// priced adds to a request the most that it may cost, unless the request names its own spend.
// A request with neither a model nor tokens is left alone: its HTTP call will show them.
func (s *Spec) priced(r Request) (Request, error) {
	input, hasInput := r.Cost[UnitInput]
	output, capped := r.Cost[UnitOutput]
	total, hasTotal := r.Cost[UnitTokens]
	if _, given := r.Cost[UnitSpend]; given || r.Model() == "" && !hasInput && !capped && !hasTotal {
		return r, nil
	}
	price, known := s.PriceOf(r)
	switch {
	case !known && !s.HasBudget():
		return r, nil
	case !known && r.Model() == "":
		return r, fmt.Errorf("%w for a call that names no model, and %s has a budget: price such calls as the model %q", ErrNoPrice, s.Name, NoModel)
	case !known:
		return r, fmt.Errorf("%w for the model %.100q, and %s has a budget: add it to the prices", ErrNoPrice, r.Model(), s.Name)
	case !capped:
		output = price.MaxOutput
	}
	most := price.Most(input, output)
	if hasTotal && !hasInput {
		most = price.Of(Tokens{Unknown: total})
	}
	cost := Cost{UnitSpend: most}
	maps.Copy(cost, r.Cost)
	r.Cost = cost
	return r, nil
}

// Spent is what a call cost: as it was settled, in money or in tokens, or else its estimate.
func (s *Spec) Spent(r Request, used Cost) int64 {
	if amount, given := used[UnitSpend]; given {
		return amount
	}
	price, known := s.PriceOf(r)
	input, hasInput := used[UnitInput]
	total, hasTotal := used[UnitTokens]
	output, hasOutput := used[UnitOutput]
	switch {
	case known && hasInput && (hasOutput || hasTotal || price.Output == 0):
		cached := min(used[UnitCached], input)
		written := min(used[UnitCacheWrite], input-cached)
		// Some providers count reasoning in the total alone.
		output = max(output, total-input)
		return min(price.Of(Tokens{Input: input - cached - written, Cached: cached + used[UnitCacheRead], CacheWrite: written, Output: output}), MaxUnits)
	case known && hasTotal:
		return min(price.Of(Tokens{Unknown: total}), MaxUnits)
	}
	return r.Cost[UnitSpend]
}

// MonthOf names the month under which spend is recorded.
func MonthOf(t time.Time) string { return t.UTC().Format("2006-01") }
