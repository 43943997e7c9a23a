package line_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/throttle"
)

var threeMembers = []throttle.Member{{Name: "a"}, {Name: "b"}, {Name: "c"}}

// servesWhileOneHangs pulls some times. In between, every call ends but those to one member. It returns the most calls in flight by member.
func (f *fleet) servesWhileOneHangs(rounds int, hangs string) map[string]int {
	most := map[string]int{}
	for range rounds {
		seen := len(f.ran)
		f.pulls()
		f.Advance(100 * ms)
		for name, n := range f.byMember(seen, "") {
			most[name] = max(most[name], n)
		}
		var releases []func()
		for _, a := range f.ran[seen:] {
			if release := f.Handlers.Hold(a.Permit); a.Permit.Grant().Member != hangs {
				f.ok(a.Permit.Done(f.Context()))
				releases = append(releases, release)
			}
		}
		for _, release := range releases {
			release()
		}
	}
	most[hangs] = f.byMember(0, "")[hangs]
	return most
}

func (f *fleet) backlog(n int, r limit.Request) {
	for i := range n {
		f.joins(r.Tenant+"-"+strconv.Itoa(i), r)
	}
}

func TestMemberThatHangsHoldsOnlyItsShareOfTheSlots(t *testing.T) {
	for _, per := range []string{"", "tenant"} {
		policy := throttle.Policy{Pool: threeMembers, NoLearning: true, Limits: []throttle.Limit{{Name: "slots", Concurrency: 12, Per: per}}}
		withPolicy(t, policy, func(f *fleet) {
			f.backlog(200, of("t"))
			if most := f.servesWhileOneHangs(10, "c"); most["c"] != 4 || len(f.ran) != 4+10*8 {
				f.Errorf("per %q: %d calls went, and at once %v", per, len(f.ran), most)
			}
		})
	}
}

func TestMemberThatAnswersGetsAllTheSlotsThatOthersLeave(t *testing.T) {
	withPolicy(t, throttle.Policy{Pool: threeMembers, NoLearning: true, Limits: []throttle.Limit{{Name: "slots", Concurrency: 12}}}, func(f *fleet) {
		f.backlog(200, limit.Request{Member: "a"})
		if most := f.servesWhileOneHangs(6, "none"); most["a"] != 12 {
			f.Errorf("at once %v", most)
		}
	})
}

func TestMemberThatHangsHoldsOnlyItsShareOfAWorkersHandlers(t *testing.T) {
	withPool(t, threeMembers, func(f *fleet) {
		f.Handlers.SetTotal(12)
		f.backlog(200, plain)
		if most := f.servesWhileOneHangs(6, "c"); most["c"] != 4 || most["a"] <= 4 {
			f.Errorf("at once %v", most)
		}
	})
}

// callersTrials has callers come a time apart while the member c is down, and counts those that are given c.
func (f *fleet) callersTrials(callers int, gap time.Duration, between func()) (trials int) {
	for range callers {
		f.Advance(gap)
		between()
		call, _, err := f.Wait(f.Context(), line.Caller{Reports: true, MaxWait: time.Second})
		f.ok(err)
		if call.Grant().Member == "c" {
			trials++
			f.ok(call.Refuse(f.Context(), feedback.Refusal{Kind: feedback.Down}))
		}
	}
	return trials
}

func TestFewCallersAreSpentAsTrials(t *testing.T) {
	withPool(t, threeMembers, func(f *fleet) {
		nothing := func() {}
		f.callersTrials(30, 10*ms, nothing)
		f.about("of 100 callers 2 s apart", f.callersTrials(100, 2*time.Second, nothing), 10, 1)
		f.about("of 30 callers in 10 minutes", f.callersTrials(30, 20*time.Second, nothing), 10, 1)
		task := func() {
			if turn := f.arrives(strconv.Itoa(len(f.ran)), plain); turn.Permit.Grant().Member == "c" {
				f.ok(turn.Permit.Refuse(f.Context(), feedback.Refusal{Kind: feedback.Down}))
			}
		}
		f.about("of 50 callers among tasks", f.callersTrials(50, 3*time.Second, task), 0, 0)
	})
}
