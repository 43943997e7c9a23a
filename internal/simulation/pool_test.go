package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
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
	requests [poolRows]limit.Request
	uses     [poolRows]int64
	start    time.Time

	mu           sync.Mutex
	calls        map[string][]time.Duration
	spent        map[string]int64
	by           [poolRows]string
	done, failed [poolRows]int
	lastDone     time.Duration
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
	if a.deadKind = pick(random, "", feedback.Down, feedback.Blocked); a.deadKind != "" {
		a.dead = "m1"
	}
	if a.budget > 0 {
		spend := throttle.Budget{Amount: throttle.Money(a.budget), Period: throttle.Month}
		a.policy.Limits = []throttle.Limit{{Name: "budget", Spend: spend, Per: "tenant", FailWhenSpent: true}}
	}
	pins, affinities := pick(random, 0, 0, 10), pick(random, 0, 0, 3)
	for row := range poolRows {
		r := limit.Request{Tenant: fmt.Sprint("t", row%3), Keys: map[string]string{"model": "m"}, Cost: limit.Cost{throttle.Spend: reserved}}
		if pins > 0 && row%pins == 0 {
			r.Member = "m0"
		} else if affinities > 0 && row%affinities == 1 {
			r.Affinity = fmt.Sprint("chat-", row%7)
		}
		a.requests[row], a.uses[row] = r, 1+random.Int64N(reserved)
	}
	return a
}

func (a *pooledAPI) task(row int) line.Task {
	return line.Task{Ref: line.TaskRef{Queue: "a", ID: strconv.Itoa(row)}, Type: "call", Request: a.requests[row]}
}

func (a *pooledAPI) answer(row int, member string) feedback.Kind {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Since(a.start)
	if a.calls[member] = append(a.calls[member], now); member == a.dead && now > time.Second {
		return a.deadKind
	}
	a.by[row], a.done[row], a.lastDone = member, a.done[row]+1, now
	a.spent[a.requests[row].Tenant] += a.uses[row]
	return ""
}

func (a *pooledAPI) attempt(ctx context.Context, puller *line.Puller, row int, turn line.Turn) bool {
	if call := turn.Permit; call != nil {
		var cause error
		if fits, _ := call.Exchange(ctx, a.requests[row]); fits && call.Await(ctx) == nil {
			kind := a.answer(row, call.Grant().Member)
			if time.Sleep(a.takes); kind == "" {
				call.Accept()
				call.Settle(limit.Cost{throttle.Spend: a.uses[row]})
				return call.Done(ctx) == nil
			}
			call.Settle(limit.Cost{throttle.Spend: 0})
			cause = errors.Join(errors.New(string(kind)), call.Refuse(ctx, feedback.Refusal{Kind: kind, Reason: string(kind)}), call.Done(ctx))
		}
		if turn, _ = puller.PutBack(ctx, a.task(row), turn, cause); turn.Placed {
			return false
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.failed[row]++
	return true
}

func (a *pooledAPI) checkRows() error {
	members := map[string]string{}
	for row, r := range a.requests {
		switch short := a.budget > 0 && a.spent[r.Tenant] > a.budget-reserved; {
		case a.done[row]+a.failed[row] != 1 || a.failed[row] == 1 && !short:
			return fmt.Errorf("row %d was done %d times and failed %d times, with %d spent", row, a.done[row], a.failed[row], a.spent[r.Tenant])
		case a.budget > 0 && a.spent[r.Tenant] > a.budget:
			return fmt.Errorf("%s spent %d", r.Tenant, a.spent[r.Tenant])
		case a.done[row] == 0:
		case r.Member != "" && a.by[row] != r.Member, a.by[row] == "m3":
			return fmt.Errorf("row %d went to %s", row, a.by[row])
		case r.Affinity != "" && a.dead == "":
			if members[r.Affinity] = cmp.Or(members[r.Affinity], a.by[row]); members[r.Affinity] != a.by[row] {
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
		if done += int64(a.done[row]); r.Member+r.Affinity != "" && a.by[row] != "" {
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

func TestPoolsAndBudgets(t *testing.T) {
	for seed := range *seeds / 10 {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				a := newPooledAPI(seed)
				runRows(t, a.policy, poolRows, a.task, a.attempt)
				if err := errors.Join(a.checkRows(), a.checkPace()); err != nil {
					t.Errorf("%v, %q fails with %q, budget %d: %v", a.rates, a.dead, a.deadKind, a.budget, err)
				}
			})
		})
	}
}
