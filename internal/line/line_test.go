package line_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/throttle"
)

func TestRetryAfterCountsTheWorkAhead(t *testing.T) {
	withLimits(t, perSecond(2, 1), func(f *fleet) {
		for i := range 5 {
			turn := f.arrives(fmt.Sprint(i), plain)
			if want := time.Duration(i) * 500 * ms; turn.Probe.Wait != want || (turn.Permit != nil) != (i == 0) {
				f.Fatalf("task %d got %+v, want a wait of %v", i, turn.Probe, want)
			}
		}
	})
}

func TestOrderIsPriorityThenTenantsThenArrival(t *testing.T) {
	withLimits(t, perSecond(1, 1), func(f *fleet) {
		f.arrives("first", plain)
		f.arrives("low", limit.Request{Tenant: "c", Priority: -1})
		f.flood(4, of("a"))
		f.flood(2, of("b"))
		f.arrives("high", limit.Request{Tenant: "a", Priority: 5})
		f.servesInOrder(time.Minute, "high a1 b1 a2 b2 a3 a4 low")
		f.leavesNothing()
	})
}

func TestTenantsGoRoundInTheOrderThatTheyCameWhateverTheirNames(t *testing.T) {
	for _, per := range []string{"", "model"} {
		t.Run("per "+per, func(t *testing.T) {
			withLimits(t, []throttle.Limit{{Name: "requests", Rate: throttle.PerSecond(1), Burst: 1, Per: per}}, func(f *fleet) {
				keys := map[string]string{"model": "m"}
				f.arrives("first", limit.Request{Keys: keys})
				for _, tenant := range []string{"z", "b", "y", "a"} {
					f.flood(2, limit.Request{Tenant: tenant, Keys: keys})
				}
				f.servesInOrder(time.Minute, "z1 b1 y1 a1 z2 b2 y2 a2")
				f.leavesNothing()
			})
		})
	}
}

func TestTaskThatReturnsByItsDelayIsNotToldTooShortAWait(t *testing.T) {
	withLimits(t, perSecond(1, 1), func(f *fleet) {
		f.arrives("first", plain)
		for i := range 50 {
			f.arrives(fmt.Sprint(i), of(fmt.Sprint(i)))
		}
		if wait := f.asks("49").Probe.Wait; wait != 50*time.Second {
			f.Errorf("the last of 50 tenants is told %v", wait)
		}
	})
}

func TestWeightsGiveMoreTurns(t *testing.T) {
	withPolicy(t, throttle.Policy{Limits: perSecond(1, 1), Weights: map[string]int{"a": 3}}, func(f *fleet) {
		f.arrives("first", plain)
		f.flood(40, of("a"))
		f.flood(40, of("b"))
		if order := f.serves(40 * time.Second); strings.Count(order, "a") != 30 || strings.Count(order, "b") != 10 {
			f.Fatalf("served %s, want 30 of a and 10 of b", order)
		}
	})
}

func TestKeyAtItsOwnLimitHoldsUpNobody(t *testing.T) {
	limits := append(perSecond(10, 1), throttle.Limit{Name: "model", Rate: throttle.PerMinute(1), Per: "model", Values: map[string]throttle.Quota{"fast": {Rate: throttle.PerSecond(100)}}})
	withLimits(t, limits, func(f *fleet) {
		f.flood(3, limit.Request{Tenant: "a", Keys: map[string]string{"model": "slow"}, Priority: 9})
		f.flood(3, limit.Request{Tenant: "b", Keys: map[string]string{"model": "fast"}})
		f.servesInOrder(time.Second, "b1 b2 b3")
		f.servesInOrder(3*time.Minute, "a2 a3")
		f.leavesNothing()
	})
}

func TestCheapTasksCannotStarveACostlyOne(t *testing.T) {
	for _, per := range []string{"", "model"} {
		withLimits(t, []throttle.Limit{{Name: "tokens", Rate: throttle.PerSecond(100), Unit: "tokens", Per: per}}, func(f *fleet) {
			f.arrives("first", tokens(100))
			start := f.Now()
			f.arrives("costly", tokens(100))
			for i := range 40 {
				f.arrives(fmt.Sprint("cheap", i), limit.Request{Tenant: "other", Cost: limit.Cost{"tokens": 5}})
				f.serves(50 * ms)
			}
			if waited := f.admissionOf("costly").at.Sub(start); waited > 1100*ms {
				f.Fatalf("the costly task waited %v, want the second that its tokens take", waited)
			}
		})
	}
}

func TestRefundAndFreedSlotAreUsedAtOnce(t *testing.T) {
	for _, rule := range []throttle.Limit{
		{Name: "tokens", Rate: throttle.Rate{N: 1000, Period: time.Hour}, Unit: "tokens"},
		{Name: "tokens", Rate: throttle.Rate{N: 1000, Period: time.Hour}, Unit: "tokens", Per: "tenant"},
		{Name: "slots", Concurrency: 1},
		{Name: "slots", Concurrency: 1, Per: "tenant"},
	} {
		withLimits(t, []throttle.Limit{rule}, func(f *fleet) {
			first := f.arrives("first", tokens(900))
			f.arrives("next", tokens(900))
			f.servesInOrder(time.Second, "")
			first.Permit.Settle(limit.Cost{"tokens": 10})
			f.ok(first.Permit.Done(f.Context()))
			f.servesInOrder(ms, "next")
		})
	}
}

func TestRaisedLimitAndResumeReachWaitingTasks(t *testing.T) {
	withLimits(t, []throttle.Limit{{Name: "user", Rate: throttle.Rate{N: 1, Period: time.Hour}, Per: "tenant"}}, func(f *fleet) {
		f.flood(3, of("a"))
		f.servesInOrder(time.Second, "")
		f.ok(f.Pause(f.Context(), ""))
		f.ok(line.Into(new(throttle.Limiter), f.Line).Override(f.Context(), "user", "", throttle.Quota{Rate: throttle.PerSecond(10)}))
		f.servesInOrder(time.Second, "")
		f.ok(f.Resume(f.Context()))
		f.servesInOrder(time.Second, "a2 a3")
	})
}

func TestReturningByDelayKeepsThePlaceAndIsNoPermission(t *testing.T) {
	withLimits(t, perSecond(1, 1), func(f *fleet) {
		f.flood(4, of("a"))
		f.Advance(time.Second)
		if turn := f.asks("a3"); turn.Permit != nil || turn.Deferrals != 2 {
			f.Fatalf("got %+v, want a second deferral", turn)
		}
		f.servesInOrder(time.Minute, "a2 a3 a4")
	})
}

func TestTasksOfAPullThatIsNotConfirmedGetTheirPlacesBack(t *testing.T) {
	for _, dies := range []bool{false, true} {
		withLimits(t, append(perSecond(1, 1), throttle.Limit{Name: "slots", Concurrency: 1}), func(f *fleet) {
			f.joins("lost", of("a"))
			f.joins("left", of("a"))
			pulled, err := f.Pull(f.served, 32, 0)
			f.ok(err)
			if len(pulled.Turns) != 1 || pulled.Turns[0].Ref.ID != "lost" {
				f.Fatalf("pulled %+v", pulled)
			}
			f.Cleanup(func() { _ = pulled.Turns[0].Permit.Done(f.Context()) })
			f.ok(f.Leave(f.Context(), f.tasks["left"].Ref))
			if dies {
				f.Puller = f.NewPuller()
				f.Advance(4 * time.Second)
			}
			f.servesInOrder(2*time.Second, "lost")
			f.leavesNothing()
		})
	}
}

func TestKilledWorkersQueueLeavesTheLineWithItsUnconfirmedPull(t *testing.T) {
	withLimits(t, perSecond(1, 1), func(f *fleet) {
		private := make([]line.Task, 450) // more than a page
		for i := range private {
			private[i] = line.Task{Ref: line.TaskRef{Queue: "private", ID: strconv.Itoa(i)}, Type: "call", Request: of("a")}
		}
		_, err := f.Join(private...)
		f.ok(err)
		pulled, err := f.NewPuller().Pull(line.Served{Queues: map[string]int{"private": 0}}, 32, 0)
		f.ok(err)
		if len(pulled.Turns) != 1 {
			f.Fatalf("pulled %+v", pulled)
		}
		f.joins("other", of("a"))

		f.ok(f.LeaveQueue(f.Context(), "private"))
		f.Advance(4 * time.Second)
		f.servesInOrder(2*time.Second, "other")
		survey, err := f.Survey(f.Context())
		f.ok(err)
		if survey.Waiting != 0 {
			f.Errorf("%d tasks of the dropped queue are in line", survey.Waiting)
		}
		f.leavesNothing()
	})
}

func TestDeadProcessesCallersLeaveTheLineThoughTheyAreParked(t *testing.T) {
	withLimits(t, []throttle.Limit{{Name: "daily", Rate: throttle.Rate{N: 1, Period: throttle.Day}, Per: throttle.PerTenant}}, func(f *fleet) {
		f.arrives("first", of("a"))
		caller := script.Position{Waiter: script.Waiter{Name: "@caller"}, Class: "@dead/", Demand: f.Demand(of("a")), Weight: 1, WaitState: script.WaitState{History: "-"}}
		_, err := script.Ask.Run(f.Context(), f.Runner(), script.AskRequest{Position: caller, ID: "id", Puller: "-"})
		f.ok(err)
		pulled, err := script.Pull.Run(f.Context(), f.Runner(), script.PullRequest{Puller: "dead", Room: 1, Queues: []script.Queue{{Name: "@dead"}}})
		f.ok(err)
		if pulled.Waiting != 1 {
			f.Fatalf("%d callers wait", pulled.Waiting)
		}
		f.Advance(4 * time.Second)
		f.pulls()
		f.leavesNothing()
	})
}

func TestDeadlineBringsATaskBackAndThenDropsIt(t *testing.T) {
	withLimits(t, []throttle.Limit{{Name: "slow", Rate: throttle.Rate{N: 1, Period: time.Hour}}}, func(f *fleet) {
		f.arrives("first", plain)
		f.tasks["late"] = line.Task{Ref: line.TaskRef{Queue: "default", ID: "late"}, Deadline: time.Now().Add(time.Minute)}
		f.asks("late")
		f.Advance(time.Minute - 200*ms)
		if pulled, err := f.Pull(f.served, 1, 0); err != nil || len(pulled.Turns) != 1 || pulled.Turns[0].Permit != nil {
			f.Fatalf("got %+v, %v; want the task handed over before its deadline, with no permit", pulled, err)
		}
		f.Advance(time.Second)
		if pulled := f.pulls(); len(pulled.Expired) != 1 {
			f.Fatalf("got %+v, want the task expired", pulled)
		}
	})
}

func TestAnyOneOfTheLinesKeysMayBeLost(t *testing.T) {
	for _, key := range []string{"places", "ready:/call", "flows", "classes", "turns", "lane:/call&tenant=a!0", "tenants", "oldest"} {
		withLimits(t, perSecond(1, 1), func(f *fleet) {
			f.flood(4, of("a"))
			if f.Client.Del(f.Context(), script.LinePrefix("api")+key).Val() != 1 {
				f.Fatalf("there is no key %s", key)
			}
			for _, id := range []string{"a4", "a2", "a3"} {
				f.asks(id) // each comes back by its delay
			}
			f.serves(time.Minute)
			if len(f.ran) != 4 {
				f.Fatalf("without %s, %d of 4 tasks ran", key, len(f.ran))
			}
			f.leavesNothing()
		})
	}
}

func TestSurveyAndLocate(t *testing.T) {
	withLimits(t, perSecond(1, 1), func(f *fleet) {
		f.flood(6, of("<a & b>"))
		f.flood(2, of("c"))
		f.Advance(500 * ms)
		f.pulls()
		survey, err := f.Survey(f.Context())
		f.ok(err)
		if got, want := fmt.Sprint(survey), "{7 500ms 6.5s requests [{<a & b> 5} {c 2}] false false 2 0s [{requests   7 1 500ms 6.5s false 0}] [{default 7}] [] false}"; got != want {
			f.Errorf("got %s, want %s", got, want)
		}
		place, err := f.Locate(f.Context(), f.tasks["c2"].Ref)
		f.ok(err)
		if place.Ahead != 3 || place.Wait != 3500*ms {
			f.Errorf("got %+v, want 3 ahead and 3.5s", place)
		}
	})
}

// Whatever the limits and whatever arrives, the line admits each task once and then is gone.
func TestLineServesEveryKindOfLimit(t *testing.T) {
	rate := throttle.PerSecond(20)
	for i, rule := range []throttle.Limit{
		{Burst: 3}, {Stepped: true}, {WarmUp: time.Second},
		{Algorithm: throttle.SlidingWindow}, {Algorithm: throttle.FixedWindow}, {Algorithm: throttle.LeakyBucket},
	} {
		random := rand.New(rand.NewPCG(7, uint64(i)))
		rule.Name, rule.Rate, rule.Per = "under-test", rate, []string{"", "tenant", "model"}[i%3]
		withLimits(t, []throttle.Limit{rule, {Name: "tokens", Rate: throttle.PerSecond(300), Unit: "tokens"}}, func(f *fleet) {
			const n = 120
			for id := range n {
				f.arrives(fmt.Sprint(id), limit.Request{
					Tenant: fmt.Sprint(random.IntN(3)), Keys: map[string]string{"model": fmt.Sprint(random.IntN(2))},
					Cost: limit.Cost{"tokens": random.Int64N(20)}, Priority: random.IntN(2),
				})
				if random.IntN(10) == 0 {
					f.serves(time.Duration(random.IntN(100)) * ms)
				}
			}
			f.serves(15 * time.Second)
			seen := map[string]bool{}
			for _, a := range f.ran {
				seen[a.id] = true
			}
			if len(seen) != n || len(f.ran) != n {
				f.Fatalf("%+v: %d admissions of %d tasks, want %d", rule, len(f.ran), len(seen), n)
			}
			f.leavesNothing()
		})
	}
}

func TestDrainTimeFollowsHowLongCallsTake(t *testing.T) {
	withLimits(t, []throttle.Limit{{Name: "slots", Concurrency: 1}}, func(f *fleet) {
		first := f.arrives("first", plain)
		f.flood(11, of("a"))
		f.Advance(200 * ms)
		f.ok(first.Permit.Done(f.Context()))
		if survey, err := f.Survey(f.Context()); err != nil || survey.Drain != 2*time.Second {
			f.Errorf("got %+v, %v; want ten calls of 200ms before the last", survey, err)
		}
	})
}

func TestParkedLaneSeesANewConfigAndACancelledHead(t *testing.T) {
	daily := throttle.Limit{Name: "daily", Rate: throttle.Rate{N: 100, Period: throttle.Day}, Unit: "tokens", Per: "tenant", Algorithm: throttle.FixedWindow}
	withLimits(t, []throttle.Limit{daily}, func(f *fleet) {
		f.arrives("first", tokens(90))
		f.arrives("costly", tokens(50))
		f.servesInOrder(time.Second, "")
		f.arrives("cheap", tokens(5))
		f.arrives("next", tokens(50))
		f.ok(f.Leave(f.Context(), f.tasks["costly"].Ref))
		f.servesInOrder(time.Second, "cheap")

		daily.Rate.N = 1000
		redeployed, err := throttle.New(f.Client, throttle.Policy{Name: "api", Limits: []throttle.Limit{daily}})
		f.ok(err)
		f.Puller = line.Of(redeployed).NewPuller()
		f.servesInOrder(6*time.Second, "next")
	})
}

func TestTenantWithManyLanesGetsEvenTurns(t *testing.T) {
	withLimits(t, append(perSecond(1, 1), throttle.Limit{Name: "user", Rate: throttle.PerSecond(100), Per: "user"}), func(f *fleet) {
		for i := range 30 {
			f.joins(fmt.Sprint("a", i), limit.Request{Tenant: "a", Keys: map[string]string{"user": fmt.Sprint(i)}})
		}
		f.flood(30, of("b"))
		f.servesInOrder(7500*ms, "a0 b1 a1 b2 a2 b3 a3 b4")
	})
}

func TestCostlyTaskThatNeedsTwoKeysRunsInItsTurn(t *testing.T) {
	withLimits(t, []throttle.Limit{
		{Name: "tokens", Rate: throttle.PerSecond(200), Burst: 1000, Unit: "tokens", Per: "model"},
		{Name: "user", Rate: throttle.PerSecond(2), Burst: 1, Per: "tenant"},
	}, func(f *fleet) {
		of := func(tenant, model string, tokens int64) limit.Request {
			return limit.Request{Tenant: tenant, Keys: map[string]string{"model": model}, Cost: limit.Cost{"tokens": tokens}}
		}
		for i := range 40 {
			f.joins(fmt.Sprint("own", i), of("acme", "mini", 1))
			f.joins(fmt.Sprint("other", i), of(fmt.Sprint(i%4), "large", 100))
		}
		f.serves(3 * time.Second)
		f.joins("costly", of("acme", "large", 900))
		if order := f.serves(9 * time.Second); !strings.Contains(order, "costly") {
			f.Errorf("served only %s", order)
		}
	})
}

func TestFallbackDelayCountsHowFastTheLineMoves(t *testing.T) {
	withLimits(t, perSecond(1000, 1000), func(f *fleet) {
		for i := range 105 {
			f.joins(fmt.Sprint(i), plain)
		}
		for range 5 { // one handler, whose calls take two seconds
			_, err := f.Pull(f.served, 1, 0)
			f.ok(err)
			f.Confirm()
			f.Advance(2 * time.Second)
		}
		if wait := f.arrives("last", plain).Probe.Wait; wait < 200*time.Second || wait > 250*time.Second {
			f.Errorf("it is told %v, want the time that 100 such calls take", wait)
		}
	})
}

func TestATenantsOrderHoldsAcrossQueuesBehindItsOwnLimit(t *testing.T) {
	withLimits(t, []throttle.Limit{{Name: "each", Rate: throttle.PerSecond(2), Burst: 1, Per: "tenant"}}, func(f *fleet) {
		f.served.Queues["other"] = 0
		f.flood(5, of("a"))
		f.serves(100 * ms)
		_, err := f.Join(line.Task{Ref: line.TaskRef{Queue: "other", ID: "late"}, Type: "call", Request: of("a")})
		f.ok(err)
		f.servesInOrder(time.Minute, "a2 a3 a4 a5 late")
	})
}
