package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/virtual"
	"github.com/sluice/sluice/throttle"
)

const (
	poolRows = 150
	// A call reserves 10 of a budget, and uses from 1 to 10.
	reserved = 10
)

// pooledAPI is members with quotas of their own, of which one may fail for good, and tenants with budgets.
type pooledAPI struct {
	policy throttle.Policy
	rates  map[string]int64
	// dead gets deadKind from a second in. budget is each tenant's, or 0.
	dead     string
	deadKind feedback.Kind
	budget   int64
	takes    time.Duration
	requests [poolRows]throttle.Request
	uses     [poolRows]int64
	start    time.Time

	calls    map[string][]time.Duration
	spent    map[string]int64
	by       [poolRows]string
	done     [poolRows]int
	lastDone time.Duration
}

func newPooledAPI(seed uint64) *pooledAPI {
	random := rand.New(rand.NewPCG(seed, 14))
	a := &pooledAPI{
		policy: throttle.Policy{Name: "api", NoLearning: true}, rates: map[string]int64{}, takes: pick(random, 5*ms, 300*ms), start: time.Now(),
		budget: pick[int64](random, 0, 0, 200), calls: map[string][]time.Duration{}, spent: map[string]int64{},
	}
	for i := range 2 + random.IntN(3) {
		name := fmt.Sprint("m", i)
		a.rates[name] = pick[int64](random, 4, 10, 20)
		own := throttle.Limit{Name: "requests", Rate: throttle.PerSecond(a.rates[name]), Burst: 1, Per: pick(random, "", "", "model")}
		a.policy.Pool = append(a.policy.Pool, throttle.Member{Name: name, Limits: []throttle.Limit{own}, Standby: i == 3})
	}
	a.deadKind = pick(random, "", feedback.Down, feedback.Blocked)
	if a.deadKind != "" {
		a.dead = "m1"
	}
	if a.budget > 0 {
		spend := throttle.Budget{Amount: throttle.Money(a.budget), Period: throttle.Month}
		a.policy.Limits = []throttle.Limit{{Name: "budget", Spend: spend, Per: "tenant", FailWhenSpent: true}}
	}
	pins, affinities := pick(random, 0, 0, 10), pick(random, 0, 0, 3)
	for row := range poolRows {
		r := throttle.Request{Tenant: fmt.Sprint("t", row%3), Keys: map[string]string{"model": "m"}, Cost: throttle.Cost{throttle.Spend: reserved}}
		if pins > 0 && row%pins == 0 {
			r.Member = "m0"
		} else if affinities > 0 && row%affinities == 1 {
			r.Affinity = fmt.Sprint("chat-", row%7)
		}
		a.requests[row], a.uses[row] = r, 1+random.Int64N(reserved)
	}
	return a
}

func (a *pooledAPI) answer(row int, member string) feedback.Kind {
	now := time.Since(a.start)
	a.calls[member] = append(a.calls[member], now)
	if member == a.dead && now > time.Second {
		return a.deadKind
	}
	a.by[row], a.done[row], a.lastDone = member, a.done[row]+1, now
	a.spent[a.requests[row].Tenant] += a.uses[row]
	return ""
}

func (a *pooledAPI) handle(ctx context.Context, run attempt) error {
	kind := a.answer(run.task, throttle.MemberOf(ctx))
	if err := run.sleep(ctx, a.takes); err != nil {
		return err
	}
	var spent int64
	if kind == "" {
		spent = a.uses[run.task]
	}
	throttle.Settle(ctx, throttle.Cost{throttle.Spend: spent})
	return report(ctx, kind)
}

func (a *pooledAPI) checkRows(failed []bool) error {
	members := map[string]string{}
	for row, r := range a.requests {
		budgetSpent := a.budget > 0 && a.spent[r.Tenant] > a.budget-reserved
		switch {
		case failed[row] && (a.done[row] > 0 || !budgetSpent), !failed[row] && a.done[row] != 1:
			return fmt.Errorf("row %d was done %d times, with %d spent; failed: %t", row, a.done[row], a.spent[r.Tenant], failed[row])
		case a.budget > 0 && a.spent[r.Tenant] > a.budget:
			return fmt.Errorf("%s spent %d", r.Tenant, a.spent[r.Tenant])
		case a.done[row] == 0:
		case r.Member != "" && a.by[row] != r.Member, a.by[row] == "m3":
			return fmt.Errorf("row %d went to %s", row, a.by[row])
		case r.Affinity != "" && a.dead == "":
			members[r.Affinity] = cmp.Or(members[r.Affinity], a.by[row])
			if members[r.Affinity] != a.by[row] {
				return fmt.Errorf("%s went to two members", r.Affinity)
			}
		}
	}
	return nil
}

func (a *pooledAPI) checkPace() error {
	var rate, done int64
	bound := map[string]int64{}
	for name, calls := range a.calls {
		for i := 1; i < len(calls); i++ {
			if calls[i]-calls[i-1] < time.Second/time.Duration(a.rates[name])-ms {
				return fmt.Errorf("%s had calls at %v and %v", name, calls[i-1], calls[i])
			}
		}
		if name != a.dead {
			rate += a.rates[name]
		}
	}
	for row, r := range a.requests {
		done += int64(a.done[row])
		if r.Member+r.Affinity != "" && a.by[row] != "" {
			bound[a.by[row]]++
		}
	}
	ideal := time.Duration(done) * time.Second / time.Duration(rate)
	// The calls that need one member may all come after those that it has taken of the rest.
	for name, n := range bound {
		ideal = max(ideal, time.Duration(done)*time.Second/time.Duration(rate)+time.Duration(n)*time.Second/time.Duration(a.rates[name])*3/4)
	}
	if a.budget == 0 && a.lastDone > ideal*110/100+time.Second {
		return fmt.Errorf("the last row was done after %v, and ideally after %v", a.lastDone, ideal)
	}
	return nil
}

func poolsAndBudgets(t *testing.T, world *virtual.World, seed uint64) error {
	a := newPooledAPI(seed)
	f := &fleet{World: world, t: t, policy: a.policy, handle: a.handle}
	failed := f.runRows(a.requests[:])
	if err := errors.Join(a.checkRows(failed), a.checkPace()); err != nil {
		return fmt.Errorf("%v, %q fails with %q, budget %d: %w", a.rates, a.dead, a.deadKind, a.budget, err)
	}
	return nil
}
