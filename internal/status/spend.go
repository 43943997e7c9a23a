package status

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/script"
)

// Money is written as an exact decimal number.
type Money int64

func (m Money) String() string { return limit.FormatMoney(int64(m)) }

// Float is the amount in the currency.
func (m Money) Float() float64 { return float64(m) / limit.Currency }

// MarshalJSON implements json.Marshaler.
func (m Money) MarshalJSON() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalJSON implements json.Unmarshaler.
func (m *Money) UnmarshalJSON(data []byte) error {
	amount, err := strconv.ParseFloat(string(data), 64)
	*m = Money(math.Round(amount * limit.Currency))
	return err
}

// Spend is what the calls that have ended cost; see lua/parts/ledger.lua.
type Spend struct {
	// Amount and Tenants are for this Month, in UTC. Estimated is the part of Amount for calls whose usage is not known.
	Month     string        `json:"month"`
	Amount    Money         `json:"amount"`
	Estimated Money         `json:"estimated"`
	Tenants   []TenantSpend `json:"tenants"`
	// Total is for all time. Peak is the most that it has been, and so does not fall when a bill replaces an estimate.
	Total Money `json:"total"`
	Peak  Money `json:"-"`
}

// TenantSpend is one of the tenants that have spent the most.
type TenantSpend struct {
	Tenant string `json:"tenant"`
	Amount Money  `json:"amount"`
}

const listedSpenders = 10

// readSpend returns nil for a policy that does not count money.
func readSpend(ctx context.Context, rdb redis.UniversalClient, spec *limit.Spec) (*Spend, error) {
	if !spec.CountsMoney() {
		return nil, nil
	}
	s, prefix := &Spend{Month: limit.MonthOf(time.Now()), Tenants: []TenantSpend{}}, script.LinePrefix(spec.Name)
	trip := rdb.Pipeline()
	sums, top := trip.HGetAll(ctx, prefix+"spend"), trip.ZRevRangeWithScores(ctx, prefix+"spenders:"+s.Month, 0, listedSpenders-1)
	estimated := trip.HMGet(ctx, script.RecordsPrefix(spec.Name)+"ledger:"+s.Month, "estimated")
	_, err := trip.Exec(ctx)
	if err != nil {
		return s, err
	}
	s.Amount, s.Total, s.Estimated = moneyOf(sums.Val()[s.Month]), moneyOf(sums.Val()["total"]), moneyOf(fmt.Sprint(estimated.Val()[0]))
	s.Peak = max(s.Total, moneyOf(sums.Val()["peak"]))
	for _, tenant := range top.Val() {
		s.Tenants = append(s.Tenants, TenantSpend{limit.Unescape(fmt.Sprint(tenant.Member)), Money(tenant.Score)})
	}
	return s, nil
}

// moneyOf reads an amount as the script stores it. A missing one is 0.
func moneyOf(stored string) Money {
	amount, _ := strconv.ParseInt(stored, 10, 64)
	return Money(amount)
}

// Use is how much of a budget's window is gone. Both are nil for any other limit.
type Use struct {
	Spent *Money `json:"spent,omitempty"`
	// Reserved is what calls in flight may yet cost.
	Reserved *Money `json:"reserved,omitempty"`
}

func budgetUse(rule limit.Limit, level script.Level) Use {
	if rule.Unit != limit.UnitSpend {
		return Use{}
	}
	return Use{new(Money(max(level.Used-level.Reserved, 0))), new(Money(level.Reserved))}
}
