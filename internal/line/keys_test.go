package line_test

import (
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/throttle"
)

func keyed(tenant string, pairs ...string) limit.Request {
	r := limit.Request{Tenant: tenant, Keys: map[string]string{}}
	for ; len(pairs) > 0; pairs = pairs[2:] {
		r.Keys[pairs[0]] = pairs[1]
	}
	return r
}

// joinMany puts n tasks in line, named as in "name.1".
func (f *fleet) joinMany(name string, n int, r limit.Request) {
	for i := range n {
		f.joins(name+"."+strings.Repeat("1", i+1), r)
	}
}

// expectRan checks how many of joinMany's tasks have been admitted, by their names.
func (f *fleet) expectRan(want map[string]int) {
	f.Helper()
	got := map[string]int{}
	for _, a := range f.ran {
		name, _, _ := strings.Cut(a.id, ".")
		got[name]++
	}
	for name, n := range want {
		if got[name] != n {
			f.Errorf("%d of %s were admitted, want %d", got[name], name, n)
		}
	}
}

func TestLimitOnARouteHoldsUpNoOtherRoute(t *testing.T) {
	slow := throttle.Limit{Name: "slow", Route: "search,export", Rate: throttle.Rate{N: 2, Period: time.Hour}, Burst: 2}
	slots := throttle.Limit{Name: "slow", Route: "search,export", Concurrency: 2}
	for _, p := range []throttle.Policy{
		{Limits: []throttle.Limit{slow}},
		{Limits: []throttle.Limit{slots}},
		{Limits: []throttle.Limit{slots}, Pool: []throttle.Member{{Name: "one"}, {Name: "two"}}},
		{Pool: []throttle.Member{{Name: "one", Limits: []throttle.Limit{slow}}}},
	} {
		withPolicy(t, p, func(f *fleet) {
			f.joinMany("slow", 3, keyed("a", "route", "search"))
			f.joinMany("slow.b", 3, keyed("b", "route", "export"))
			f.joinMany("other", 5, keyed("a", "route", "records"))
			f.joinMany("none", 5, keyed("a"))
			f.serves(2 * time.Second)
			f.expectRan(map[string]int{"slow": 2, "other": 5, "none": 5})
		})
	}
}

func TestEachCombinationOfKeysHasItsOwnAllowance(t *testing.T) {
	hourly := func(n int64) throttle.Quota {
		return throttle.Quota{Rate: throttle.Rate{N: n, Period: time.Hour}, Burst: n}
	}
	bases := throttle.Limit{
		Name: "bases", Per: "tenant,base", Rate: throttle.Rate{N: 1, Period: time.Hour},
		Values: map[string]throttle.Quota{"acme, big": hourly(4), "globex": hourly(2), `"a,b",c`: hourly(3)},
	}
	withLimits(t, []throttle.Limit{bases}, func(f *fleet) {
		limiter := line.Into(new(throttle.Limiter), f.Line)
		f.ok(limiter.Override(f.Context(), "bases", "globex,set", hourly(5)))
		f.ok(limiter.Reset(f.Context(), "bases", "globex,set"))
		for name, r := range map[string]limit.Request{
			"usual": keyed("acme", "base", "small"), "listed": keyed("acme", "base", "big"), "another's": keyed("initech", "base", "big"),
			"plan 1": keyed("globex", "base", "1"), "plan 2": keyed("globex", "base", "2"), "set": keyed("globex", "base", "set"),
			"comma": keyed("a,b", "base", "c"), "other comma": keyed("a", "base", "b,c"),
		} {
			f.joinMany(name, 6, r)
		}
		f.serves(2 * time.Second)
		f.expectRan(map[string]int{"usual": 1, "listed": 4, "another's": 1, "plan 1": 2, "plan 2": 2, "set": 5, "comma": 3, "other comma": 1})
		if level, err := limiter.Level(f.Context(), "bases", "acme,big"); err != nil || level.Capacity != 4 || level.Remaining != 0 {
			f.Errorf("the level is %+v, %v", level, err)
		}
		if err := limiter.Override(f.Context(), "bases", "a,b,c", hourly(1)); err == nil || !strings.Contains(err.Error(), "TENANT,BASE") {
			f.Errorf("a value of three parts: %v", err)
		}
	})
}
