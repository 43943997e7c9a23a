package price

import (
	"encoding/json"
	"math"
	"reflect"
	"strconv"
	"strings"
)

// MaxWhole is the largest quantity.
const MaxWhole = 1_000_000_000_000

// Quantity is an amount of a unit, in millionths.
type Quantity int64

// Amounts has a quantity for each of some units.
type Amounts map[string]Quantity

// Whole returns a whole number as a quantity. One that is out of range stays so.
func Whole(n int64) Quantity { return Quantity(min(max(n, -2*MaxWhole), 2*MaxWhole) * million) }

// FromFloat returns the nearest quantity to a number. One that is out of range stays so.
func FromFloat(n float64) Quantity {
	whole, fraction := math.Modf(min(max(n, -2*MaxWhole), 2*MaxWhole))
	return Whole(int64(whole)) + Quantity(math.Round(fraction*million))
}

// RoundedUp is the quantity as a limit counts it.
func (q Quantity) RoundedUp() int64 {
	if q < 0 {
		return min(int64(q)/million, -1)
	}
	return (int64(q) + million - 1) / million
}

// ParseQuantity reads a number, and reports whether the text is one.
func ParseQuantity(text string) (Quantity, bool) {
	n, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	return FromFloat(n), err == nil && !math.IsNaN(n)
}

// MarshalJSON implements json.Marshaler.
func (q Quantity) MarshalJSON() ([]byte, error) {
	return strconv.AppendFloat(nil, float64(q/million)+float64(q%million)/million, 'f', -1, 64), nil
}

// UnmarshalJSON implements json.Unmarshaler. It also takes a number in quotes.
func (q *Quantity) UnmarshalJSON(data []byte) error {
	n, ok := ParseQuantity(strings.Trim(string(data), `"`))
	if !ok && string(data) != "null" {
		return &json.UnmarshalTypeError{Value: "value", Type: reflect.TypeFor[float64]()}
	}
	*q = n
	return nil
}

// AmountsOf returns whole numbers as amounts.
func AmountsOf(counts map[string]int64) Amounts {
	amounts := make(Amounts, len(counts))
	for unit, n := range counts {
		amounts[unit] = Whole(n)
	}
	return amounts
}

// RoundedUp returns the amounts as limits count them.
func (a Amounts) RoundedUp() map[string]int64 {
	counts := make(map[string]int64, len(a))
	for unit, amount := range a {
		counts[unit] = amount.RoundedUp()
	}
	return counts
}

func (a Amounts) count(unit string) (n int64, given bool) {
	amount, given := a[unit]
	return amount.RoundedUp(), given
}
