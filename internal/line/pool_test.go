package line_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/throttle"
)

func member(name string, perSec int64) throttle.Member {
	return throttle.Member{Name: name, Limits: perSecond(perSec, 1)}
}

func sized(name string, n int64) throttle.Member {
	return throttle.Member{Name: name, Limits: []throttle.Limit{{Name: "tokens", Unit: "tokens", Rate: throttle.PerSecond(n)}}}
}

func withPool(t *testing.T, members []throttle.Member, test func(*fleet)) {
	withPolicy(t, throttle.Policy{Pool: members, NoLearning: true}, test)
}

// byMember counts the admissions from an index on, of the tasks whose IDs have a prefix.
func (f *fleet) byMember(from int, prefix string) map[string]int {
	counts := map[string]int{}
	for _, a := range f.ran[from:] {
		if strings.HasPrefix(a.id, prefix) {
			counts[a.Permit.Grant().Member]++
		}
	}
	return counts
}

func (f *fleet) about(what string, got, want, within int) {
	f.Helper()
	if got < want-within || got > want+within {
		f.Errorf("%s: got %d, want %d ± %d", what, got, want, within)
	}
}

// answers serves for a time, and has the API answer each call as its member does: with a refusal, or with "" well.
func (f *fleet) answers(d time.Duration, reply func(member string) feedback.Kind) {
	for end := f.Now().Add(d); f.Now().Before(end); {
		seen := len(f.ran)
		pulled := f.pulls()
		if slices.ContainsFunc(pulled.Turns, func(turn line.PulledTurn) bool { return turn.Permit == nil }) {
			f.Fatal("a task has failed")
		}
		f.Advance(max(pulled.Next, 10*ms))
		for _, a := range f.ran[seen:] {
			if kind := reply(a.Permit.Grant().Member); kind != "" {
				f.ok(f.refuses(a.id, a.Turn, feedback.Refusal{Kind: kind, Reason: string(kind)}))
			} else {
				f.SetReportSuccess(true)
				a.Permit.Accept()
			}
		}
	}
}

func only(member string, kind feedback.Kind) func(string) feedback.Kind {
	return func(name string) feedback.Kind { return map[string]feedback.Kind{member: kind}[name] }
}

func TestPoolUsesEachMembersWholeQuotaAndNoMore(t *testing.T) {
	withPool(t, []throttle.Member{member("a", 10), member("b", 20), member("c", 30)}, func(f *fleet) {
		f.flood(200, of("x"))
		f.flood(200, of("y"))
		f.serves(4 * time.Second)
		last := map[string]time.Time{}
		for name, rate := range map[string]int{"a": 10, "b": 20, "c": 30} {
			f.about(name, f.byMember(0, "")[name], 4*rate+rate/10, 3)
			for _, a := range f.ran {
				if a.Permit.Grant().Member != name {
					continue
				} else if a.at.Sub(last[name]) < time.Second/time.Duration(rate)-ms {
					f.Errorf("%s had two calls within %v", name, a.at.Sub(last[name]))
				}
				last[name] = a.at
			}
		}
	})
}

func TestPolicysOwnLimitSpansThePool(t *testing.T) {
	withPolicy(t, throttle.Policy{Limits: perSecond(10, 1), Pool: []throttle.Member{member("a", 50), member("b", 50)}}, func(f *fleet) {
		f.flood(100, plain)
		f.serves(3 * time.Second)
		f.about("calls", len(f.ran), 31, 1)
	})
}

func TestRevokedMemberCostsOnlyItsOwnQuota(t *testing.T) {
	for _, kind := range []feedback.Kind{feedback.Blocked, feedback.Down} {
		withPool(t, []throttle.Member{member("a", 10), member("b", 20), member("c", 30)}, func(f *fleet) {
			f.flood(600, of("x"))
			f.answers(2*time.Second, only("b", kind))
			from := len(f.ran)
			f.answers(4*time.Second, only("b", kind))
			counts := f.byMember(from, "")
			f.about("the others' calls", counts["a"]+counts["c"], 160, 6)
			f.about("calls on the dead member", f.byMember(0, "")["b"], 10, 5)
			status, err := f.Status(f.Context(), plain)
			f.ok(err)
			if status.StopOf("b") == nil || status.StopOf("a") != nil || status.Stopped() != nil {
				f.Errorf("the stops are %+v, want only b's", status.Stops)
			}
			f.answers(4*time.Second, only("", ""))
			from = len(f.ran)
			f.answers(time.Second, only("", ""))
			f.about("calls on the member that is back", f.byMember(from, "")["b"], 20, 3)
		})
	}
}

func TestLoneTaskLeavesTheMemberThatRefusedItsKey(t *testing.T) {
	spare := member("spare", 10)
	spare.Standby = true
	for _, other := range []throttle.Member{member("b", 10), spare} {
		for _, request := range []limit.Request{plain, {Affinity: "one prompt"}} {
			withPool(t, []throttle.Member{member("a", 10), other}, func(f *fleet) {
				f.flood(1, request)
				first := f.ran[0]
				revoked := first.Permit.Grant().Member
				f.ok(f.refuses(first.id, first.Turn, feedback.Refusal{Kind: feedback.Blocked, Reason: "revoked"}))
				f.answers(5*time.Second, only(revoked, feedback.Blocked))
				if counts := f.byMember(0, ""); len(f.ran) != 2 || counts[revoked] != 1 {
					f.Errorf("%+v: the calls went to %v, want one to %s and then one to the other", request, counts, revoked)
				}
			})
		}
	}
}

func TestNewKeyEndsAMembersHoldAtOnce(t *testing.T) {
	withPool(t, []throttle.Member{member("a", 10), member("b", 10)}, func(f *fleet) {
		f.Rotate("b", "old")
		f.flood(400, plain)
		f.answers(9*time.Second, only("b", feedback.Blocked))
		f.Rotate("b", "new")
		from := len(f.ran)
		f.answers(2*time.Second, only("", ""))
		f.about("calls with the new key", f.byMember(from, "")["b"], 18, 4)
		if status, _ := f.Status(f.Context(), plain); len(status.Stops) > 0 {
			f.Errorf("the status still has %+v", status.Stops)
		}
	})
}

func TestCooldownIsOneMembers(t *testing.T) {
	withPool(t, []throttle.Member{member("a", 10), member("b", 10)}, func(f *fleet) {
		f.ok(f.reserves(limit.Request{Member: "a"}).Refuse(f.Context(), tooFast(time.Minute)))
		f.flood(50, plain)
		f.serves(2 * time.Second)
		if counts := f.byMember(0, ""); counts["a"] > 0 || counts["b"] < 20 {
			f.Errorf("got %v, want b's whole quota and none of a's", counts)
		}
	})
}

func TestStandbyServesOnlyWhileAllOthersAreOut(t *testing.T) {
	spare := member("spare", 10)
	spare.Standby = true
	withPool(t, []throttle.Member{member("a", 10), member("b", 10), spare}, func(f *fleet) {
		f.flood(400, plain)
		f.answers(3*time.Second, only("a", feedback.Down))
		f.about("the standby's calls while b serves", f.byMember(0, "")["spare"], 0, 0)
		bothDown := func(name string) feedback.Kind {
			return cmp.Or(only("a", feedback.Down)(name), only("b", feedback.Down)(name))
		}
		f.answers(2*time.Second, bothDown)
		from := len(f.ran)
		f.answers(2*time.Second, bothDown)
		f.about("its calls while both are down", f.byMember(from, "")["spare"], 20, 3)
		f.answers(11*time.Second, only("", ""))
		from = len(f.ran)
		f.answers(time.Second, only("", ""))
		f.about("its calls when they are back", f.byMember(from, "")["spare"], 0, 0)
	})
}

func TestAffinityKeepsItsMemberWhileThatIsInService(t *testing.T) {
	withPool(t, []throttle.Member{member("a", 20), member("b", 20), member("c", 20)}, func(f *fleet) {
		f.flood(200, limit.Request{Tenant: "x", Affinity: "one prompt"})
		f.answers(2*time.Second, only("", ""))
		first := f.ran[0].Permit.Grant().Member
		f.about("calls at its member", f.byMember(0, "")[first], 42, 3)
		f.about("calls anywhere", len(f.ran), f.byMember(0, "")[first], 0)
		f.answers(time.Second, only(first, feedback.Blocked))
		from := len(f.ran)
		f.answers(2*time.Second, only(first, feedback.Blocked))
		counts := f.byMember(from, "")
		delete(counts, first)
		if len(counts) != 1 || slices.Collect(maps.Values(counts))[0] < 35 {
			f.Errorf("with its member held, the calls went to %v", counts)
		}
	})
}

func TestAffinitiesSpreadByTheMembersQuotas(t *testing.T) {
	withPool(t, []throttle.Member{member("a", 10), member("b", 30)}, func(f *fleet) {
		for i := range 300 {
			f.joins(fmt.Sprint(i), limit.Request{Affinity: fmt.Sprint("chat-", i)})
		}
		f.serves(4 * time.Second)
		f.about("calls while both have work", len(f.ran), 165, 6)
		f.serves(time.Minute)
		f.about("a's share", f.byMember(0, "")["a"], 75, 20)
		f.leavesNothing()
	})
}

func TestPinnedTasksNeitherStarveNorHoldUpOthers(t *testing.T) {
	withPool(t, []throttle.Member{member("a", 5), member("b", 20)}, func(f *fleet) {
		f.flood(200, of("free"))
		f.flood(100, limit.Request{Tenant: "pinned", Member: "a"})
		f.serves(4 * time.Second)
		if pinned := f.byMember(0, "pinned"); pinned["a"] < 15 || pinned["b"] > 0 {
			f.Errorf("the pinned tasks went to %v", pinned)
		}
		f.about("all calls", len(f.ran), 103, 5)
	})
}

func TestLargeTaskGoesToAMemberThatCanHoldIt(t *testing.T) {
	withPool(t, []throttle.Member{sized("small", 100), sized("big", 1000)}, func(f *fleet) {
		f.flood(150, limit.Request{Tenant: "x", Cost: limit.Cost{"tokens": 50}})
		f.arrives("large", limit.Request{Tenant: "y", Cost: limit.Cost{"tokens": 900}})
		f.serves(1500 * ms)
		if f.admissionOf("large").Permit.Grant().Member != "big" {
			f.Error("it went to the small member")
		}
		if probe := f.arrives("huge", tokens(1001)).Probe; probe.Verdict != script.TooLarge || probe.Limit != "big/tokens" {
			f.Errorf("got %+v, want too large for the larger member", probe)
		}
	})
}

func TestOneModelAtItsMembersLimitsHoldsUpNoOther(t *testing.T) {
	perModel := []throttle.Limit{{Name: "requests", Rate: throttle.PerSecond(5), Burst: 1, Per: "model"}}
	withPool(t, []throttle.Member{{Name: "a", Limits: perModel}, {Name: "b", Limits: perModel}}, func(f *fleet) {
		for _, model := range []string{"m", "n"} {
			for i := range 60 {
				f.joins(fmt.Sprint(model, i), limit.Request{Keys: map[string]string{"model": model}})
			}
		}
		f.serves(3 * time.Second)
		for _, model := range []string{"m", "n"} {
			f.about(model, f.byMember(0, model)["a"]+f.byMember(0, model)["b"], 32, 2)
		}
	})
}

func TestOlderPinnedTasksKeepTheirMemberFromTheirOwnTenantsLaterOnes(t *testing.T) {
	for _, per := range []string{"", "model"} {
		x, y := member("x", 2), member("y", 20)
		x.Limits = append(x.Limits, throttle.Limit{Name: "loose", Rate: throttle.PerSecond(1000), Per: per})
		withPool(t, []throttle.Member{x, y}, func(f *fleet) {
			for i := range 230 {
				if i < 30 {
					f.joins(fmt.Sprint("pinned", i), limit.Request{Member: "x"})
				} else {
					f.joins(fmt.Sprint("free", i), plain)
				}
			}
			f.serves(5 * time.Second)
			f.about("pinned calls", f.byMember(0, "pinned")["x"], 11, 1)
			f.about("free calls", f.byMember(0, "free")["y"], 102, 3)
		})
	}
}

func TestSmallTasksPassLargeOnesThatWaitForAnotherMember(t *testing.T) {
	withPool(t, []throttle.Member{sized("small", 100), sized("big", 1000)}, func(f *fleet) {
		for i := range 10 {
			f.joins(fmt.Sprint("large", i), tokens(900))
		}
		for i := range 100 {
			f.joins(fmt.Sprint("little", i), tokens(10))
		}
		f.serves(3 * time.Second)
		f.about("large calls", f.byMember(0, "large")["big"], 4, 1)
		f.about("little calls at the small member", f.byMember(0, "little")["small"], 40, 3)
	})
}

func TestLateRefusalOfAReplacedKeyHoldsNothing(t *testing.T) {
	withLimits(t, perSecond(10, 10), func(f *fleet) {
		f.Rotate("", "old")
		call := f.reserves(plain)
		call.Credential = f.Credential("")
		f.Rotate("", "new")
		f.ok(call.Refuse(f.Context(), feedback.Refusal{Kind: feedback.Blocked}))
		if status, _ := f.Status(f.Context(), plain); len(status.Stops) > 0 || !call.Waits() {
			f.Errorf("the status has %+v", status.Stops)
		}
	})
}
