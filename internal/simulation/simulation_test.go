//go:debug randseednop=0

package simulation

import (
	"errors"
	"flag"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/virtual"
)

var (
	seeds     = flag.Uint64("seeds", 10, "how many seeds to play")
	firstSeed = flag.Uint64("first", 0, "the first of those seeds")
	onlySeed  = flag.Int64("seed", -1, "play only this seed, and with -v print its history")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(800) // the Lua machine makes much garbage, and keeps little
	m.Run()
}

// game is one kind of play. It returns the first promise that was broken.
type game func(t *testing.T, world *virtual.World, seed uint64) error

func healthyFleet(t *testing.T, world *virtual.World, seed uint64) error {
	s := newScenario(seed)
	world.Note("%+v %+v", s.policy.Limits, s.workers)
	p := startPlay(t, world, s)
	left := p.finish()
	for _, w := range historyOf(s.waiters) {
		world.Note("%v took %v", w, w.takes)
	}
	return errors.Join(append(p.errs, check(s, left))...)
}

func fleetWithFaults(t *testing.T, world *virtual.World, seed uint64) error {
	s := newScenario(seed)
	s.lengthenSomeCalls(world)
	world.Note("%+v %+v", s.policy.Limits, s.workers)
	c := startChaos(startPlay(t, world, s))
	return c.check(c.finish())
}

func (g game) play(t *testing.T, seed uint64) (history []string, err error) {
	virtual.Play(t, seed, func(t *testing.T, world *virtual.World) {
		err = g(t, world, seed)
		history = world.History()
	})
	return history, err
}

// seedsToPlay is the flags' seeds, or a share of them for a game that takes longer.
func seedsToPlay(oneIn uint64) (chosen []uint64) {
	if *onlySeed >= 0 {
		return []uint64{uint64(*onlySeed)}
	}
	for i := range max(*seeds/oneIn, 1) {
		chosen = append(chosen, *firstSeed+i)
	}
	return chosen
}

func (g game) playSeeds(t *testing.T, oneIn uint64) {
	for _, seed := range seedsToPlay(oneIn) {
		history, err := g.play(t, seed)
		if *onlySeed >= 0 {
			t.Log(strings.Join(history, "\n"))
		}
		if err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
}

func TestHealthyFleet(t *testing.T) { game(healthyFleet).playSeeds(t, 1) }

func TestFleetWithFaults(t *testing.T) { game(fleetWithFaults).playSeeds(t, 1) }

func TestAPIThatMisbehaves(t *testing.T) { game(apiThatMisbehaves).playSeeds(t, 10) }

func TestPoolsAndBudgets(t *testing.T) { game(poolsAndBudgets).playSeeds(t, 10) }

// These scenarios are rare, and each has shown a fault of its own.
func TestRareScenarios(t *testing.T) {
	for name, c := range map[string]struct {
		game
		seed uint64
	}{
		"two queues share a tenant's slots before any call has ended": {healthyFleet, 387},
		"a tenant's tasks and callers wait behind one model's limit":  {healthyFleet, 972},
		"a call is cancelled before one that another limit delayed":   {healthyFleet, 4448},
		"two pullers have room for the higher tasks of one queue":     {healthyFleet, 4840},
		"the last waiter is admitted while it has a claim":            {fleetWithFaults, 141},
		"a pull fails after some of its tasks have started":           {fleetWithFaults, 560},
		"a pull's reply is lost just before an outage":                {moneyUnderFaults, 732},
	} {
		if _, err := c.play(t, c.seed); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestOneSeedGivesOneHistory(t *testing.T) {
	game(healthyFleet).playSeedsTwice(t, 10)
	game(fleetWithFaults).playSeedsTwice(t, 5)
	game(jobsUnderFaults).playSeedsTwice(t, 10)
}

func (g game) playSeedsTwice(t *testing.T, oneIn uint64) {
	for _, seed := range seedsToPlay(oneIn) {
		first, _ := g.play(t, seed)
		second, _ := g.play(t, seed)
		if !slices.Equal(first, second) {
			t.Errorf("seed %d has two histories:\n%s", seed, firstDifference(first, second))
		}
	}
}

func firstDifference(first, second []string) string {
	i := 0
	for i < min(len(first), len(second))-1 && first[i] == second[i] {
		i++
	}
	return "after " + strings.Join(first[max(i-3, 0):i], "\n") + "\neither " + first[i] + "\nor     " + second[i]
}

// The order of steps, and not only the work, must differ from seed to seed.
func TestTheSeedPicksTheOrderOfSteps(t *testing.T) {
	orders := map[string]bool{}
	for seed := range uint64(50) {
		virtual.Play(t, seed, func(_ *testing.T, world *virtual.World) {
			order := ""
			for _, name := range []string{"a", "b", "c"} {
				world.NewProcess(name).Go(func() { order += name })
			}
			world.RunFor(0)
			orders[order] = true
		})
	}
	if len(orders) != 6 {
		t.Errorf("three goroutines ran in these orders only: %v", orders)
	}
}
