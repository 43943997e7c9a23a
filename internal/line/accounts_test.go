package line_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/throttle"
)

var ownAccounts = throttle.Policy{OwnAccounts: true, NoLearning: true}

// ownCall admits a tenant's call with its own credential.
func (f *fleet) ownCall(tenant string, hasOwnHost bool) *feedback.Call {
	call := f.reserves(of(tenant))
	call.Credential = limit.OwnCredential(hasOwnHost)
	return call
}

func TestTenantsWithTheirOwnHostsAreDownAlone(t *testing.T) {
	for hasOwnHost, wantsWait := range map[bool]bool{true: false, false: true} {
		withPolicy(t, ownAccounts, func(f *fleet) {
			var calls []*feedback.Call
			for i := range 10 {
				calls = append(calls, f.ownCall(strconv.Itoa(i), hasOwnHost))
			}
			for _, call := range calls {
				f.ok(call.Refuse(f.Context(), feedback.Refusal{Kind: feedback.Down, Wait: time.Second, Reason: "HTTP 503"}))
			}
			if wait := f.waitOf(of("healthy")); wait > 0 != wantsWait {
				f.Errorf("with own hosts %v, another tenant waits %v", hasOwnHost, wait)
			}
		})
	}
}

func TestLongWaitIsBelievedTheSecondTimeThoughOtherCallsAreBooked(t *testing.T) {
	withPolicy(t, ownAccounts, func(f *fleet) {
		f.ok(f.ownCall("a", false).Refuse(f.Context(), tooFast(29*time.Minute)))
		f.Advance(5 * time.Second)
		second := f.ownCall("a", false)
		f.ownCall("a", false)
		f.ok(second.Refuse(f.Context(), tooFast(29*time.Minute)))
		if wait := f.waitOf(of("a")); wait != limit.DefaultCeiling {
			f.Errorf("the tenant waits %v", wait)
		}
	})
}

func TestHoldForACredentialLastsOnlyWhileNobodyHasOne(t *testing.T) {
	withPolicy(t, ownAccounts, func(f *fleet) {
		lacks := func(since time.Duration) time.Duration {
			lack := feedback.Refusal{Kind: feedback.NoCredential, Certain: true, Wait: time.Second, LackedFor: since, Reason: "no token"}
			f.ok(f.ownCall("a", false).Refuse(f.Context(), lack))
			return f.waitOf(of("a"))
		}
		if lacks(0) == 0 || f.waitOf(of("b")) > 0 {
			f.Fatal("the hold is not the tenant's alone")
		}
		f.Advance(time.Second)
		trial := f.ownCall("a", false)
		trial.NoteCredited(f.Context())
		if f.waitOf(of("a")) > 0 {
			f.Error("the tenant waits for the reply to its trial")
		}
		trial.Accept()
		if f.Advance(time.Second); lacks(2*time.Second) > 0 {
			f.Error("one process's lack holds a tenant whose calls pass at another")
		}
		if f.Advance(time.Minute); lacks(time.Minute) == 0 {
			f.Error("the tenant is not held once its calls have stopped passing")
		}
	})
}

func TestProcessWithNoCredentialsLeavesTheLineToOneThatHasThem(t *testing.T) {
	withPolicy(t, ownAccounts, func(f *fleet) {
		f.ok(f.ownCall("other", false).Refuse(f.Context(), tooFast(time.Second)))
		f.ownCall("a", false).Accept()
		newcomer := *f
		newcomer.Line = line.New(f.Client, *f.Spec())
		lack := feedback.Refusal{Kind: feedback.NoCredential, Certain: true, LacksAll: true, Wait: time.Second, Reason: "no token"}
		f.waitOf(plain) // the success goes with this
		f.ok(newcomer.ownCall("a", false).Refuse(f.Context(), lack))
		if newcomer.waitOf(of("b")) == 0 || f.waitOf(of("a")) > 0 {
			f.Error("the hold is not the new process's alone")
		}
	})
}

func TestTaskRefusedForATokenThatChangesIsBlamedOnlyTheThirdTime(t *testing.T) {
	withPolicy(t, ownAccounts, func(f *fleet) {
		turn := f.arrives("task", of("a"))
		for round := 1; round <= 3; round++ {
			if turn.Permit == nil {
				f.Fatalf("round %d: %+v", round, turn.Probe)
			}
			turn.Permit.Credential, turn.Permit.TokenChanges = limit.OwnCredential(false), true
			f.ok(f.refuses("task", turn, feedback.Refusal{Kind: feedback.Blocked, Reason: "HTTP 401"}))
			f.Advance(200 * ms)
			f.ownCall("a", false).Accept()
			f.Advance(time.Second)
			turn = f.pulls().Turns[0].Turn
		}
		if turn.Probe.Verdict != script.TaskFault {
			f.Errorf("the third time: %+v", turn.Probe)
		}
	})
}

func TestARefusedTenantIsHeldUpBeforeItsLaneIsParked(t *testing.T) {
	withPolicy(t, ownAccounts, func(f *fleet) {
		f.ok(f.ownCall("bad", false).Refuse(f.Context(), feedback.Refusal{Kind: feedback.Blocked, Wait: time.Second, Reason: "HTTP 401"}))
		for _, id := range []string{"bad1", "bad2", "good"} {
			f.joins(id, of(strings.TrimRight(id, "12")))
		}
		causes, _, err := f.HeldUp(f.Context(), 1)
		if err != nil || len(causes) != 1 || causes[0].Value != "bad" || causes[0].Waiting != 2 {
			f.Errorf("got %+v, %v", causes, err)
		}
	})
}

func TestATenantsOwnRefusalDoesNotProlongAnOutage(t *testing.T) {
	for _, kind := range []feedback.Kind{feedback.Blocked, feedback.QuotaSpent, feedback.RateLimited} {
		withPolicy(t, ownAccounts, func(f *fleet) {
			down := feedback.Refusal{Kind: feedback.Down, Reason: "HTTP 503"}
			for i := range 12 {
				f.Advance(10 * time.Second)
				f.ok(f.ownCall(strconv.Itoa(i), false).Refuse(f.Context(), down))
			}
			if wait := f.waitOf(of("good")); wait < 9*time.Second {
				f.Fatalf("in the outage, the next trial is in %v", wait)
			}
			f.Advance(10 * time.Second)
			for i := range 10 {
				own := feedback.Refusal{Kind: kind, Wait: time.Minute, Reason: "the tenant's own"}
				f.ok(f.ownCall("bad"+strconv.Itoa(i), false).Refuse(f.Context(), own))
				f.Advance(100 * time.Millisecond)
			}
			status, err := f.Status(f.Context(), plain)
			f.ok(err)
			if stop := status.Stopped(); stop == nil || stop.Reason != down.Reason {
				f.Errorf("after %s, the API is stopped by %+v", kind, stop)
			}
			if good, bad := f.waitOf(of("good")), f.waitOf(of("bad0")); good > 0 || bad == 0 {
				f.Errorf("after %s, a good tenant waits %v, and a refused one %v", kind, good, bad)
			}
		})
	}
}
