//go:build unix

package integration

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

// batchOf returns a batch of rows that are all alike.
func batchOf(t *testing.T, rows int, row string) job {
	in := rig.WriteFile(t, "in.jsonl", strings.Repeat(row+"\n", rows))
	return job{t, in + ".out", []string{in, "--api", "api", "--out", in + ".out"}}
}

func TestRowsOwnCostIsPricedByDryRunAndMaxSpend(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t, "", mockapi.Quota{}, "prices: {film: {each: {seconds: 0.10}, tiers: {flex: 0.5}}}")
	j := batchOf(t, 10, `{"url":"/videos","body":{"model":"film","service_tier":"flex"},"cost":{"seconds":"8.5"}}`)
	contains(t, f.Run("worker", append(j.local(), "--dry-run")...), "estimated cost: up to 4.25")
	exits(t, f.Start("worker", append(j.local(), "--max-spend", "1")...), 1, "0.85 is spent, and the next row may cost 0.425")
	contains(t, j.has(2), `"spend":0.425`)
}

func TestMaxSpendCountsEveryAttemptThatWasBilledAndNoOther(t *testing.T) {
	t.Parallel()
	const settings = "max_down: 0, prices: {none: {each: {requests: 1}}}"
	timesOut := rig.NewFleet(t, "", mockapi.Quota{}, settings)
	j := batchOf(t, 1, `{"url":"/x","body":{"status":504}}`)
	exits(t, timesOut.Start("worker", append(j.local(), "--max-spend", "9", "--max-retry", "1")...), 1, "2.00 spent by all runs")

	refuses := rig.NewFleet(t, "", mockapi.Quota{}, settings)
	refuses.API.Close()
	j = batchOf(t, 3, `{"url":"/x","body":{}}`)
	exits(t, refuses.Start("worker", append(j.local(), "--max-spend", "1", "--max-retry", "0")...), 1, "3 rows failed")
}

func TestMaxSpendCountsLinesThatHaveNoSpend(t *testing.T) {
	t.Parallel()
	f, chat := rig.NewChatFleet(t, "", "dialect: openai")
	body := mockapi.NewChatBody("a", 90)
	body.Options = &mockapi.StreamOptions{IncludeUsage: true}
	j := batchOf(t, 2, string(rig.ChatPayload(body)))
	f.Run("worker", append(j.local(), "--first", "1")...)
	// This is the line as format version 2 has it.
	rig.Must(t, os.WriteFile(j.out, []byte(regexp.MustCompile(`,"spend":[0-9.]+`).ReplaceAllString(j.has(1), "")), 0o600))
	said := f.Run("worker", append(j.local(), "--max-spend", "1")...)
	contains(t, said, fmt.Sprintf("%.3f spent by all runs", float64(chat.Total())/1e9))
}

func TestKilledBatchWithNoRedisDoesNotSpendItsReservations(t *testing.T) {
	t.Parallel()
	// A call reserves 0.16, so that four fill the budget.
	f, chat := rig.NewChatFleet(t, "", "dialect: openai, limits: [{name: budget, spend: 0.70/month, when_spent: fail}]")
	body := mockapi.NewChatBody("a", 90)
	body.Millis = 6000
	j := batchOf(t, 4, string(rig.ChatPayload(body)))
	first := f.Start("worker", j.local()...)
	testredis.Eventually(t, patience, "the reservations are saved", func() bool {
		saved, _ := os.ReadFile(j.out + ".state")
		return chat.Total() == 4*1_000_000 && strings.Count(string(saved), "$base=") == 4
	})
	first.Kill()
	contains(t, f.Run("worker", j.local()...), "4 of 4 rows succeeded")
}

func TestRunWarnsOfALimitThatItsRowsDoNotSupply(t *testing.T) {
	t.Parallel()
	const limits = "limits: [{name: cap, rate: 10/day, unit: characters, algorithm: fixed-window, when_spent: fail}]"
	const row = `{"url":"/speech","body":{"input":"tide"}}`
	said := rig.NewFleet(t, "", mockapi.Quota{}, limits).Run("worker", batchOf(t, 3, row).local()...)
	if strings.Count(said, "limit=cap unit=characters") != 1 {
		t.Errorf("want one warning in:\n%s", said)
	}
	supplied := rig.NewFleet(t, "", mockapi.Quota{}, "units: {characters: {length_of: input}}, "+limits)
	exits(t, supplied.Start("worker", batchOf(t, 3, row).local()...), 1, "2 of 3 rows succeeded")
}

func TestMaxSpendHoldsWhereOnlyRepliesShowTheCost(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t, "", mockapi.Quota{}, "units: {words: {reply: usage.total_tokens}}, prices: {none: {each: {words: 0.10}}}")
	j := batchOf(t, 40, `{"url":"/x","body":{"uses":3,"millis":50}}`)
	contains(t, f.Run("worker", append(j.local(), "--dry-run")...), "40 rows give no amount of a unit")
	exits(t, f.Start("worker", append(j.local(), "--max-spend", "1")...), 1, "0.90 is spent")
}
