// Package ledger reads what a policy's calls have cost; see lua/parts/ledger.lua.
package ledger

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/script"
)

// Account is whose calls some spend is for. A field is empty for calls that had none, or where that was not recorded.
type Account struct{ Tenant, Model, Member string }

// Sum is in billionths. Estimated is the part of Amount for calls whose usage is not known.
type Sum struct{ Amount, Estimated int64 }

// Plus adds two sums.
func (s Sum) Plus(other Sum) Sum { return Sum{s.Amount + other.Amount, s.Estimated + other.Estimated} }

const page = 1000

// Read returns a month's spend by account. Format version 2 has recorded no
// model or member, and forgets its tenants sooner than its sums.
func Read(ctx context.Context, rdb redis.UniversalClient, policy, month string) (map[Account]Sum, error) {
	// Format version 2 is read first, so that a call which ends meanwhile is not taken for one of that version.
	rest, err := readTotal(ctx, rdb, policy, month)
	if err != nil {
		return nil, err
	}
	spenders, err := readAll(func(cursor uint64) *redis.ScanCmd {
		return rdb.ZScan(ctx, script.LinePrefix(policy)+"spenders:"+month, cursor, "", page)
	})
	if err != nil {
		return nil, err
	}
	details, err := readAll(func(cursor uint64) *redis.ScanCmd {
		return rdb.HScan(ctx, script.RecordsPrefix(policy)+"ledger:"+month, cursor, "", page)
	})
	if err != nil {
		return nil, err
	}

	sums := map[Account]Sum{}
	for field, amount := range details {
		words := strings.Split(field, " ")
		if len(words) < 3 {
			continue // the sum of all estimates
		}
		account := Account{limit.Unescape(words[0]), limit.Unescape(words[1]), words[2]}
		if len(words) > 3 {
			sums[account] = sums[account].Plus(Sum{Estimated: amount})
			continue
		}
		sums[account] = sums[account].Plus(Sum{Amount: amount})
		spenders[words[0]] -= amount
		rest -= amount
	}
	addRest := func(account Account, amount int64) {
		if amount > 0 {
			sums[account], rest = sums[account].Plus(Sum{Amount: amount}), rest-amount
		}
	}
	for _, tenant := range slices.Sorted(maps.Keys(spenders)) {
		addRest(Account{Tenant: limit.Unescape(tenant)}, min(spenders[tenant], rest))
	}
	addRest(Account{}, rest)
	return sums, nil
}

func readTotal(ctx context.Context, rdb redis.UniversalClient, policy, month string) (int64, error) {
	months, err := rdb.HGetAll(ctx, script.LinePrefix(policy)+"spend").Result()
	return amountOf(months[month]), err
}

// readAll reads every name and amount of a hash or a sorted set.
func readAll(scan func(cursor uint64) *redis.ScanCmd) (map[string]int64, error) {
	amounts := map[string]int64{}
	for cursor := uint64(0); ; {
		pairs, next, err := scan(cursor).Result()
		for pair := range slices.Chunk(pairs, 2) {
			amounts[pair[0]] = amountOf(pair[1])
		}
		cursor = next
		if err != nil || cursor == 0 {
			return amounts, err
		}
	}
}

// amountOf reads a count or a score. A missing one is 0.
func amountOf(stored string) int64 {
	if amount, err := strconv.ParseInt(stored, 10, 64); err == nil {
		return amount
	}
	score, _ := strconv.ParseFloat(stored, 64) // Redis writes a large score with an exponent
	return int64(score)
}
