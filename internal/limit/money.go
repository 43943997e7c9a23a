package limit

import (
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
)

// FormatMoney writes an amount with two decimals, or as many as it needs.
func FormatMoney(amount int64) string {
	whole, fraction, _ := strings.Cut(big.NewRat(amount, Currency).FloatString(9), ".")
	return whole + "." + fraction[:2] + strings.TrimRight(fraction[2:], "0")
}

// HasBudget reports whether any limit is on money.
func (s *Spec) HasBudget() bool {
	return slices.ContainsFunc(s.Limits, func(l Limit) bool { return l.Unit == UnitSpend })
}

// CountsMoney reports whether the policy has prices or a budget.
func (s *Spec) CountsMoney() bool { return len(s.Prices) > 0 || s.HasBudget() }

// MonthOf names the month under which spend is recorded.
func MonthOf(t time.Time) string { return t.UTC().Format("2006-01") }
