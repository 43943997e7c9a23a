package line_test

import (
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/throttle"
)

func tooFast(wait time.Duration) feedback.Refusal {
	return feedback.Refusal{Kind: feedback.RateLimited, Wait: wait, Reason: "HTTP 429"}
}

func (f *fleet) refuses(id string, turn line.Turn, r feedback.Refusal) error {
	f.Helper()
	f.ok(turn.Permit.Refuse(f.Context(), r))
	_, err := f.PutBack(f.Context(), f.tasks[id], turn, errors.New(r.Reason))
	return err
}

func (f *fleet) reserves(r limit.Request) *feedback.Call {
	f.Helper()
	permit, probe, err := f.Reserve(f.Context(), r, time.Hour, true)
	f.ok(err)
	if permit == nil {
		f.Fatalf("denied: %+v", probe)
	}
	return feedback.NewCall(permit)
}

func (f *fleet) waitOf(r limit.Request) time.Duration {
	f.Helper()
	probe, err := f.Allow(f.Context(), r, false)
	f.ok(err)
	return probe.Wait
}

func TestRefusalPausesAllAndTheTaskKeepsItsPlace(t *testing.T) {
	withLimits(t, perSecond(10, 10), func(f *fleet) {
		f.ok(f.refuses("refused", f.arrives("refused", of("a")), tooFast(5*time.Second)))
		start := f.Now()
		f.flood(3, of("a"))
		f.servesInOrder(time.Minute, "refused a1 a2 a3")
		for i, a := range f.ran[1:] {
			if earliest := 5*time.Second + time.Duration(i)*100*ms; a.at.Sub(start) < earliest {
				f.Errorf("%s went after %v, want %v or more: no stampede", a.id, a.at.Sub(start), earliest)
			}
		}
	})
}

func TestCooldownVoidsReservationsThatAreSleptOn(t *testing.T) {
	withLimits(t, perSecond(100, 1), func(f *fleet) {
		first, sleeper := f.reserves(plain), f.reserves(plain)
		f.ok(first.Refuse(f.Context(), tooFast(time.Second)))
		if err := sleeper.Await(f.Context()); !errors.Is(err, limit.ErrLapsed) {
			f.Fatalf("got %v, want a lapse", err)
		}
	})
}

func TestCooldownOfOneModelAndItsCeiling(t *testing.T) {
	model := func(name string) limit.Request { return limit.Request{Keys: map[string]string{"model": name}} }
	withPolicy(t, throttle.Policy{CooldownPer: "model", MaxCooldown: time.Minute}, func(f *fleet) {
		// One overlong wait may be about its request alone, and a second is not.
		first, second := f.reserves(model("a")), f.reserves(model("a"))
		f.Advance(10 * ms)
		f.ok(first.Refuse(f.Context(), tooFast(40*time.Hour)))
		if f.waitOf(model("a")) != 5*time.Second {
			f.Errorf("the next call waits %v, want 5s", f.waitOf(model("a")))
		}
		f.ok(second.Refuse(f.Context(), tooFast(40*time.Hour)))
		f.ok(f.reserves(model("daily")).Refuse(f.Context(), feedback.Refusal{Kind: feedback.QuotaSpent, Wait: 7 * time.Hour}))
		for name, want := range map[string]time.Duration{"a": time.Minute, "b": 0, "daily": 7 * time.Hour} {
			if got := f.waitOf(model(name)); got != want {
				f.Errorf("%s waits %v, want %v", name, got, want)
			}
		}
	})
}

func TestLearnsTheRateFromOneSignalAndCreepsBack(t *testing.T) {
	withPolicy(t, throttle.Policy{Limits: perSecond(200, 200)}, func(f *fleet) {
		var out []*feedback.Call
		for range 60 {
			out = append(out, f.reserves(plain))
		}
		f.Advance(200 * ms)
		f.ok(out[59].Refuse(f.Context(), tooFast(time.Second)))
		learned := f.gate().Learned
		if learned < 40 || learned > 55 {
			f.Fatalf("learned %.1f/s from 59 calls in 1.2s", learned)
		}
		for _, permit := range out[50:59] {
			f.ok(permit.Refuse(f.Context(), tooFast(time.Second)))
		}
		if got := f.gate().Learned; got != learned {
			f.Fatalf("refusals of the same moment took the rate from %.1f to %.1f", learned, got)
		}
		for last := learned; last != 0; {
			f.Advance(5 * time.Second)
			now := f.gate().Learned
			if now != 0 && (now <= last || now > 200) {
				f.Fatalf("the rate went from %.1f to %.1f", last, now)
			}
			last = now
		}
	})
}

func TestLearningCanBeTurnedOff(t *testing.T) {
	withLimits(t, perSecond(200, 200), func(f *fleet) {
		f.ok(f.reserves(plain).Refuse(f.Context(), tooFast(time.Second)))
		if gate := f.gate(); gate.Learned != 0 || gate.Cooldown != time.Second {
			f.Fatalf("got %+v, want only a cooldown", gate)
		}
	})
}

func TestHeadersAllowForCallsInFlightAndStaleReplies(t *testing.T) {
	left := func(n int64) []feedback.Allowance {
		return []feedback.Allowance{{Unit: "requests", Remaining: n, Limit: 100, Reset: 30 * time.Second}}
	}
	withLimits(t, perSecond(1000, 1000), func(f *fleet) {
		var out []*feedback.Call
		for range 5 {
			out = append(out, f.reserves(plain))
			f.Advance(ms)
		}
		f.ok(out[1].Report(f.Context(), "", left(4))) // three more have gone since
		f.ok(out[0].Report(f.Context(), "", left(90)))
		if got := f.gate().Requests; got != 1 {
			f.Fatalf("%d are believed to be left, want 1", got)
		}
		f.reserves(plain)
		if got := f.waitOf(plain); got != 30*time.Second {
			f.Fatalf("the next call waits %v, want the reset", got)
		}
	})
}

func TestTaskThatIsRefusedWhileOthersPassEnds(t *testing.T) {
	withLimits(t, perSecond(10, 1), func(f *fleet) {
		f.arrives("poison", plain)
		f.flood(400, of("a"))
		refusals := 0
		for seen := 0; seen < 400; f.serves(100 * ms) {
			for ; seen < len(f.ran); seen++ {
				a := f.ran[seen]
				if a.id != "poison" {
					a.Permit.Accept()
					continue
				}
				refusals++
				if errors.Is(f.refuses(a.id, a.Turn, tooFast(time.Second)), feedback.ErrRefusedForGood) {
					return
				}
			}
		}
		f.Fatalf("the task still loops after %d refusals", refusals)
	})
}

// A call may reach the API after one that was booked later, and so be the first to meet an outage.
func TestOnlyASuccessThatBeganAfterAFailureConvictsIt(t *testing.T) {
	withLimits(t, perSecond(1000, 1000), func(f *fleet) {
		guilty := func() bool {
			f.Advance(300 * ms)
			return slices.ContainsFunc(f.pulls().Turns, func(turn line.PulledTurn) bool { return turn.Probe.Verdict == script.TaskFault })
		}
		late := f.arrives("late", plain)
		f.Advance(400 * ms)
		overtaker := f.reserves(plain)
		f.Advance(10 * ms)
		f.ok(f.refuses("late", late, feedback.Refusal{Kind: feedback.Down, Reason: "HTTP 500"}))
		overtaker.Accept()
		if guilty() {
			f.Fatal("a call that may have come before the failure has convicted it")
		}
		f.reserves(plain).Accept()
		if !guilty() {
			f.Fatal("a success after the failure has not convicted it")
		}
	})
}

func TestSlowBadTasksThatFailLastAreNoOutage(t *testing.T) {
	for _, tenants := range []int{1, 13} {
		withLimits(t, perSecond(1000, 1000), func(f *fleet) {
			var bad []line.Turn
			for i := range 12 {
				bad = append(bad, f.arrives(strconv.Itoa(i), of(strconv.Itoa(i%tenants))))
			}
			f.Advance(50 * ms)
			f.reserves(of(strconv.Itoa(12 % tenants))).Accept()
			f.Advance(2 * time.Second)
			for i, turn := range bad {
				f.ok(f.refuses(strconv.Itoa(i), turn, feedback.Refusal{Kind: feedback.Down, Reason: "HTTP 500"}))
			}
			blamed := 0
			for range 10 {
				f.Advance(500 * ms)
				for _, turn := range f.pulls().Turns {
					if turn.Probe.Verdict == script.TaskFault {
						blamed++
					}
				}
			}
			if blamed != 12 {
				f.Errorf("with %d tenants, %d of 12 were blamed", tenants, blamed)
			}
		})
	}
}
