package simulation

import (
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
)

var (
	seeds = flag.Uint64("seeds", 100, "how many scenarios to run")
	plays = flag.Int("plays", 4, "how many plays of a seed must be late or out of order for it to fail")
	only  = flag.Int64("seed", -1, "run only this one, and with -v list its calls")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(800) // the Lua machine makes much garbage, and keeps little
	m.Run()
}

func play(t *testing.T, seed uint64, broken fault) (s *scenario, err error) {
	s = newScenario(seed)
	synctest.Test(t, func(t *testing.T) { err = check(s, run(t, s, broken)) })
	return s, err
}

// judgeSeed plays a seed again if it broke a promise of promptness or order. Who
// goes first at one instant of the virtual clock is up to Go's scheduler, and
// the line keeps those promises only to within a pull or two when several
// processes meet. The quota and the rest must hold in every play.
func judgeSeed(t *testing.T, seed uint64) (err error) {
	for range *plays {
		_, err = play(t, seed, fault{})
		if err == nil || !slices.Contains([]string{"idle", "order", "turns"}, strings.Split(err.Error(), ":")[0]) {
			return err
		}
		t.Logf("seed %d: %v", seed, err)
	}
	return err
}

func TestSeeds(t *testing.T) {
	if *only >= 0 {
		s, err := play(t, uint64(*only), fault{})
		t.Logf("%+v\n%+v", s.policy.Limits, s.workers)
		for _, w := range historyOf(s.waiters) {
			t.Log(w, w.takes)
		}
		if err != nil {
			t.Error(err)
		}
		return
	}
	parts := uint64(runtime.GOMAXPROCS(0))
	for part := range parts {
		t.Run(fmt.Sprint(part), func(t *testing.T) {
			t.Parallel()
			for seed := part; seed < *seeds; seed += parts {
				if err := judgeSeed(t, seed); err != nil {
					t.Errorf("seed %d: %v", seed, err)
				}
			}
		})
	}
}

func TestItCatchesFaultsThatArePutBack(t *testing.T) {
	for name, c := range map[string]struct {
		fault
		broken string
	}{
		"quota is kept for a queue that nobody serves": {fault{
			"if c.live > now and not is_own[c] then pull.sources[#pull.sources + 1] = {class = c, room = c.room} end",
			"if not is_own[c] then pull.sources[#pull.sources + 1] = {class = c, room = 64} end",
		}, "count"},
		"each lane has turns of its own": {fault{"turn = tenant .. '!' .. priority}", "turn = name}"}, "turns"},
		"a cancelled reservation leaves the limits pushed forward": {fault{
			"if not (journaling and use('journal').cancel(b, request.id)) then", "if request.at <= now then",
		}, "idle"},
		"callers pass the line":   {fault{"(request.has_turn or not old and", "(request.caller or request.has_turn or not old and"}, "order"},
		"a bucket is not charged": {fault{"b.tokens = b.tokens - n\n  end,\n\n  undo", "end,\n\n  undo"}, "quota"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(300) {
				if _, err := play(t, seed, c.fault); err != nil && strings.HasPrefix(err.Error(), c.broken) {
					t.Logf("seed %d: %v", seed, err)
					return
				}
			}
			t.Errorf("no seed broke the promise %q", c.broken)
		})
	}
}
