package throttle

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/limit"
)

// Money is an amount in billionths of whatever currency the prices are in.
type Money int64

// Spend is the unit of a [Cost] that is Money. A policy with prices works it out
// from a request's "model" key and its tokens, so most callers never name it.
const Spend = "$"

var moneySyntax = regexp.MustCompile(`^(\d{1,20}(\.\d{0,20})?|\.\d{1,20})([eE][-+]?\d{1,2})?$`)

// ParseMoney reads an amount such as "50" or "0.075", of up to 4,000,000.
func ParseMoney(text string) (Money, error) {
	text = strings.TrimSpace(text)
	if !moneySyntax.MatchString(text) {
		return 0, fmt.Errorf("%.40q is not an amount: write it like 1250.50, with no currency sign and no comma", text)
	}
	amount, _ := new(big.Rat).SetString(text) // the syntax is a number's
	amount.Mul(amount, big.NewRat(limit.Currency, 1))
	switch {
	case !amount.IsInt():
		return 0, fmt.Errorf("%s has more than 9 decimals", text)
	case amount.Cmp(big.NewRat(limit.MaxMoney, 1)) > 0:
		return 0, fmt.Errorf("%s is over the most, %d; count in thousands instead", text, limit.MaxMoney/limit.Currency)
	}
	return Money(amount.Num().Int64()), nil
}

// String writes the amount with two decimals, or as many as it needs.
func (m Money) String() string { return limit.FormatMoney(int64(m)) }

// Budget is an amount for each window of the calendar, such as a [Day] or a [Month].
type Budget struct {
	Amount Money
	Period time.Duration
}

// ParseBudget reads AMOUNT/PERIOD, with a period as in [ParseRate]: "50.00/month".
func ParseBudget(text string) (Budget, error) {
	amount, period, _ := strings.Cut(text, "/")
	once, err := ParseRate("1/" + period)
	if err != nil {
		return Budget{}, fmt.Errorf("%.60q is not a budget: write an amount and a period, such as 50.00/month or 2/day", text)
	}
	money, err := ParseMoney(amount)
	if err == nil && money == 0 {
		err = errors.New("a budget must be above zero")
	}
	return Budget{money, once.Period}, err
}

// String writes the budget as [ParseBudget] reads it.
func (b Budget) String() string {
	return b.Amount.String() + strings.TrimPrefix(Rate{1, b.Period}.String(), "1")
}

var budget = algorithm{
	options: []string{"timezone"},
	compile: func(l Limit, out *limit.Limit) *PolicyError {
		out.Unit, l.Rate.Period = limit.UnitSpend, l.Spend.Period
		return fixedWindow.compile(l, out)
	},
}

func resolveBudget(l *limit.Limit, q Quota) (limit.Quota, *PolicyError) {
	switch amount, period := q.Spend.Amount, q.Spend.Period; {
	case q != Quota{Spend: q.Spend}:
		return limit.Quota{}, invalid("rate", "does not apply to a budget, which has a spend such as 50.00/month")
	case amount < 1 || amount > limit.MaxMoney:
		return limit.Quota{}, invalid("spend", fmt.Sprintf("must be above zero, and at most %d", limit.MaxMoney/limit.Currency))
	case Rate{1, period}.problem() != "":
		return limit.Quota{}, invalid("spend", Rate{1, period}.problem())
	case l.Period != 0 && period != l.Period:
		return limit.Quota{}, invalid("spend", "a budget keeps its period: write it like "+Budget{amount, l.Period}.String())
	default:
		return limit.Quota{Amount: int64(amount), Period: period, Burst: int64(amount)}, nil
	}
}
