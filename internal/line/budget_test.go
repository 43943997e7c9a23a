package line_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/throttle"
)

const cent = limit.Currency / 100

// Each call reserves 10 cents.
func budgetOf(cents int64, fail bool) throttle.Policy {
	return throttle.Policy{
		Prices: map[string]throttle.Price{"m": {Input: 100 * cent, CachedInput: new(throttle.Money(10 * cent)), Output: 1000 * cent}},
		Limits: []throttle.Limit{{Name: "budget", Spend: throttle.Budget{Amount: throttle.Money(cents * cent), Period: throttle.Month}, Per: "tenant", FailWhenSpent: fail}},
	}
}

func (f *fleet) priced(tenant string) limit.Request {
	r, err := f.Spec().Prepare(limit.Request{Tenant: tenant, Keys: map[string]string{"model": "m"}, Cost: limit.Cost{"input_tokens": 50_000, "output_tokens": 5000}})
	f.ok(err)
	return r
}

// settles ends every call that has not ended, at so much usage.
func (f *fleet) settles(used limit.Cost) {
	for _, a := range f.ran {
		if !a.Permit.Ended() {
			_, err := a.Permit.Exchange(f.Context(), f.tasks[a.id].Request)
			a.Permit.Settle(used)
			f.ok(errors.Join(err, a.Permit.Done(f.Context())))
		}
	}
}

func TestCallsInFlightCannotPassABudgetAndRefundsAreUsed(t *testing.T) {
	for _, fail := range []bool{false, true} {
		withPolicy(t, budgetOf(100, fail), func(f *fleet) {
			f.flood(60, f.priced("a"))
			f.serves(time.Second)
			f.about("calls in flight", len(f.ran), 10, 0)
			failed := 0
			for range 30 {
				// 10,000 fresh tokens, 40,000 cached and 600 out make 2 cents.
				f.settles(limit.Cost{"input_tokens": 50_000, "cached_tokens": 40_000, "output_tokens": 600})
				f.Advance(50 * ms)
				for _, turn := range f.pulls().Turns {
					if turn.Probe.Verdict == script.Spent {
						failed++
					}
				}
			}
			f.about("calls", len(f.ran), 46, 0)
			f.about("failed tasks", failed, map[bool]int{true: 14}[fail], 0)
			status, err := f.Status(f.Context(), of("a"))
			f.ok(err)
			if status.Levels[0].Used != 92*cent || status.Levels[0].Reserved != 0 {
				f.Errorf("got %+v, want 92 cents used", status.Levels[0])
			}
			if f.arrives("other", f.priced("b")).Permit == nil {
				f.Error("another tenant waits")
			}
		})
	}
}

func TestAnyLimitCanFailATask(t *testing.T) {
	daily := []throttle.Limit{{Name: "daily", Rate: throttle.Rate{N: 2, Period: throttle.Day}, Algorithm: throttle.SlidingWindow, FailWhenSpent: true}}
	withPool(t, []throttle.Member{{Name: "a", Limits: daily}, {Name: "b", Limits: daily}}, func(f *fleet) {
		f.flood(4, plain)
		f.about("calls", len(f.ran), 4, 0)
		if probe := f.arrives("fifth", plain).Probe; probe.Verdict != script.Spent || probe.Wait != throttle.Day {
			f.Fatalf("got %+v, want it spent for a day", probe)
		}
	})
}

func TestTurnsByTokens(t *testing.T) {
	costing := func(tenant string, n int64) limit.Request {
		return limit.Request{Tenant: tenant, Cost: limit.Cost{"tokens": n}}
	}
	for name, c := range map[string]struct{ estimate, uses int64 }{"true estimates": {1000, 1000}, "estimates that are twice too high": {1000, 500}} {
		t.Run(name, func(t *testing.T) {
			withPolicy(t, throttle.Policy{Limits: perSecond(200, 1), Turns: "tokens", NoLearning: true}, func(f *fleet) {
				for i := range 1200 {
					f.joins(fmt.Sprint("small", i), costing("small", 10))
					if i < 200 {
						f.joins(fmt.Sprint("large", i), costing("large", c.estimate))
					}
				}
				used := map[string]int{}
				for seen := 0; len(f.ran) < 1000; f.serves(100 * ms) {
					for ; seen < len(f.ran); seen++ {
						a := f.ran[seen]
						r := f.tasks[a.id].Request
						n := min(r.Cost["tokens"], c.uses)
						_, err := a.Permit.Exchange(f.Context(), r)
						a.Permit.Settle(limit.Cost{"tokens": n})
						f.ok(errors.Join(err, a.Permit.Done(f.Context())))
						used[r.Tenant] += int(n)
					}
				}
				f.about("the large tenant's tokens", used["large"], used["small"], 2*int(c.estimate))
			})
		})
	}
}

func TestPausedTenantKeepsItsPlacesAndHoldsUpNobody(t *testing.T) {
	withLimits(t, perSecond(10, 1), func(f *fleet) {
		f.ok(f.PauseTenant(f.Context(), "a", true, "unpaid"))
		f.flood(2, of("a"))
		f.flood(2, of("b"))
		f.ok(f.Resume(f.Context()))
		f.serves(10 * time.Second)
		f.about("calls", len(f.ran), 2, 0)
		f.ok(f.PauseTenant(f.Context(), "a", false, ""))
		f.servesInOrder(200*ms, "a1 a2")
	})
}

var oneADay = throttle.Limit{Name: "budget", Spend: throttle.Budget{Amount: 100 * cent, Period: throttle.Day}}

func costingCents(tenant string, cents int64) limit.Request {
	return limit.Request{Tenant: tenant, Cost: limit.Cost{limit.UnitSpend: cents * cent}}
}

// spends makes a call that reserves an amount, and is charged another.
func (f *fleet) spends(r limit.Request, cents int64) {
	f.Helper()
	permit, probe, err := f.Reserve(f.Context(), r, 0, false)
	f.ok(err)
	if permit == nil {
		f.Fatalf("got %+v", probe)
	}
	permit.Settle(limit.Cost{limit.UnitSpend: cents * cent})
	f.ok(permit.Done(f.Context()))
}

func TestCallThatIsTooDearForWhatIsLeftWaitsAlone(t *testing.T) {
	perTenant := oneADay
	perTenant.Per = "tenant"
	for name, policy := range map[string]throttle.Policy{
		"a shared budget":   {Limits: []throttle.Limit{oneADay}},
		"a tenant's budget": {Limits: []throttle.Limit{perTenant}},
		"a member's budget": {Pool: []throttle.Member{{Name: "east", Limits: []throttle.Limit{oneADay}}}},
	} {
		t.Run(name, func(t *testing.T) {
			withPolicy(t, policy, func(f *fleet) {
				f.spends(costingCents("a", 10), 10)
				f.joins("dear", costingCents("a", 95))
				f.joins("nearly", costingCents("a", 80))
				f.joins("cheap", costingCents("a", 1))
				f.servesInOrder(time.Second, "nearly cheap")
				f.settles(limit.Cost{limit.UnitSpend: cent})
				if f.arrives("newcomer", costingCents("b", 1)).Permit == nil {
					f.Error("a newcomer waits behind the dear call")
				}
				f.asks("dear") // as when its delay brings it back
				f.servesInOrder(time.Second, "")
				f.Advance(throttle.Day)
				f.servesInOrder(time.Second, "dear")
				f.settles(nil)
				f.serves(time.Second)
				f.leavesNothing()
			})
		})
	}
}

func TestRaisingABudgetLetsADearCallGoAtOnce(t *testing.T) {
	withLimits(t, []throttle.Limit{oneADay}, func(f *fleet) {
		f.spends(costingCents("a", 10), 10)
		f.joins("dear", costingCents("a", 95))
		f.servesInOrder(time.Second, "")
		_, err := f.Change(f.Context(), 0, "", limit.Add, limit.Quota{Amount: 10 * cent})
		f.ok(err)
		f.servesInOrder(100*ms, "dear")
	})
}

func TestOnlyCallsThatCannotDelayItPassOneThatAwaitsRefunds(t *testing.T) {
	withLimits(t, []throttle.Limit{oneADay}, func(f *fleet) {
		f.arrives("in flight", costingCents("a", 60))
		f.flood(12, costingCents("a", 60))
		f.joins("cheap", costingCents("a", 1))
		f.servesInOrder(1200*ms, "cheap")
		f.joins("middling", costingCents("b", 30))
		f.servesInOrder(300*ms, "")
		f.settles(limit.Cost{limit.UnitSpend: cent})
		f.servesInOrder(100*ms, "a1 middling")
	})
}

func TestSteadyCheapCallsDoNotStarveADearOne(t *testing.T) {
	withLimits(t, []throttle.Limit{oneADay}, func(f *fleet) {
		f.flood(10, costingCents("a", 4))
		f.joins("dear", costingCents("b", 80))
		for i := range 10 {
			f.ran[i].Permit.Settle(limit.Cost{limit.UnitSpend: 0})
			f.ok(f.ran[i].Permit.Done(f.Context()))
			f.joins(fmt.Sprint("next", i), costingCents("a", 4))
			f.serves(100 * ms)
		}
		f.admissionOf("dear")
	})
}

func TestCallThatAwaitsRefundsIsNotKeptBehindOneThatIsOverBudget(t *testing.T) {
	withLimits(t, []throttle.Limit{oneADay}, func(f *fleet) {
		f.spends(costingCents("a", 20), 20)
		f.arrives("in flight", costingCents("a", 30))
		f.joins("over", costingCents("a", 90))
		f.joins("fits", costingCents("a", 60))
		f.joins("cheap", costingCents("a", 1))
		f.servesInOrder(300*ms, "cheap")
		f.settles(limit.Cost{limit.UnitSpend: 0})
		f.servesInOrder(300*ms, "fits")
	})
}

func TestFreeCallPassesAnOverdrawnBudget(t *testing.T) {
	withLimits(t, []throttle.Limit{oneADay}, func(f *fleet) {
		f.spends(costingCents("a", 10), 150)
		f.joins("paid", costingCents("a", 1))
		f.joins("of unknown cost", of("a"))
		f.joins("free", costingCents("a", 0))
		f.servesInOrder(time.Second, "free")
	})
}

func TestLedgerFilesACallUnderTheCalendarsMonth(t *testing.T) {
	withPolicy(t, throttle.Policy{Prices: map[string]throttle.Price{"m": {}}}, func(f *fleet) {
		// Four years of months have a leap day among them.
		for range 48 {
			year, month, _ := f.Now().UTC().Date()
			f.Advance(time.Date(year, month+1, 1, 0, 0, 0, 0, time.UTC).Sub(f.Now()) - time.Second)
			for range 2 {
				sum := func() string {
					return f.Client.HGet(f.Context(), script.LinePrefix("api")+"spend", limit.MonthOf(f.Now())).Val()
				}
				before := sum()
				f.spends(costingCents("a", 1), 1)
				if sum() == before {
					f.Fatalf("a call at %v is not in its month", f.Now().UTC())
				}
				f.Advance(time.Second)
			}
		}
	})
}
