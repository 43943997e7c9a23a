//go:build slow

package simulation

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/virtual"
)

func TestOneSeedGivesOneHistoryOfTheLongGames(t *testing.T) {
	game(apiThatMisbehaves).playSeedsTwice(t, 100)
	game(poolsAndBudgets).playSeedsTwice(t, 100)
}

// Each case patches a fault into a script, and plays seeds until a check names the promise that the fault breaks.
func TestItCatchesFaultsThatArePutBack(t *testing.T) {
	for name, c := range map[string]struct {
		game
		right, wrong string
		broken       string
	}{
		"quota is kept for a queue that nobody serves": {
			healthyFleet,
			"if class.live_until > now and not is_own[class] then",
			"if not is_own[class] then class.room = 64",
			"idle",
		},
		"each lane has turns of its own": {healthyFleet, "turn = tenant .. '!' .. priority}", "turn = name}", "turns"},
		"a cancelled reservation leaves the limits pushed forward": {
			healthyFleet, "if not (journaling and use('journal').cancel(bucket, request.id)) then", "if request.at <= now then", "idle",
		},
		"a pull that is undone keeps its money": {moneyUnderFaults, "each_given(pull, withdraw_call)", "", "money"},
		"an ending that is sent again is charged again": {
			moneyUnderFaults, "stands_alone and note_arrival(request)", "stands_alone", "money",
		},
		"a record is kept for ten minutes": {
			moneyUnderFaults, "LEASES, format('%d', expires or now", "LEASES, format('%d', expires or 600000000 + now", "money",
		},
		"callers pass the line":             {healthyFleet, "(request.has_turn or not old and", "(request.is_caller or request.has_turn or not old and", "order"},
		"a dead worker's tasks stay active": {fleetWithFaults, "if own or owner and lease <= ARGV[4] + LEASE then", "if own then", "count"},
		"a bucket is not charged":           {fleetWithFaults, "bucket.tokens = bucket.tokens - n\n  end,\n\n  undo", "end,\n\n  undo", "quota"},
	} {
		t.Run(name, func(t *testing.T) {
			patched := game(func(t *testing.T, world *virtual.World, seed uint64) error {
				world.Redis.Patch = strings.NewReplacer(c.right, c.wrong)
				return c.game(t, world, seed)
			})
			for seed := range uint64(300) {
				if _, err := patched.play(t, seed); err != nil && strings.HasPrefix(err.Error(), c.broken) {
					t.Logf("seed %d: %v", seed, err)
					return
				}
			}
			t.Errorf("no seed broke the promise %q", c.broken)
		})
	}
}
