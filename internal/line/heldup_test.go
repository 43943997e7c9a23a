package line_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/throttle"
)

var onceADay = throttle.Limit{Name: "each", Per: "tenant", Rate: throttle.Rate{N: 1, Period: throttle.Day}}

func (f *fleet) heldUp(pages int) (causes []script.Cause, waiting int, whole bool) {
	f.Helper()
	causes, whole, err := f.HeldUp(f.Context(), pages)
	f.ok(err)
	for _, c := range causes {
		waiting += int(c.Waiting)
	}
	return causes, waiting, whole
}

func (f *fleet) locate(id string) *script.Place {
	f.Helper()
	place, err := f.Locate(f.Context(), f.tasks[id].Ref)
	f.ok(err)
	return place
}

func TestEveryCappedTenantIsCountedOrTheCountSaysThatItIsNotWhole(t *testing.T) {
	withLimits(t, []throttle.Limit{onceADay}, func(f *fleet) {
		for i := range 120 {
			f.flood(3, of("t"+strconv.Itoa(i)+"-"))
		}
		f.serves(time.Second)
		causes, waiting, whole := f.heldUp(10)
		if len(causes) != 120 || waiting != 240 || !whole || causes[0].Limit != "each" || causes[0].Wait < 23*time.Hour {
			f.Errorf("%d tenants with %d waiters, whole: %v; the first is %+v", len(causes), waiting, whole, causes[0])
		}
		if _, waiting, whole := f.heldUp(1); waiting != 100 || whole {
			f.Errorf("one page has %d waiters, whole: %v", waiting, whole)
		}
	})
}

func TestATenantThatWaitsBrieflyIsNotHeldUp(t *testing.T) {
	withLimits(t, []throttle.Limit{{Name: "each", Per: "tenant", Rate: throttle.PerMinute(2), Burst: 1}}, func(f *fleet) {
		f.flood(5, of("slow"))
		f.flood(3, of("stopped"))
		f.ok(f.PauseTenant(f.Context(), "stopped", true, "unpaid bill"))
		f.serves(6 * time.Second)
		causes, _, _ := f.heldUp(1)
		if got, want := fmt.Sprint(causes), "[{@tenant-paused tenant stopped 0s unpaid bill 3 false}]"; got != want {
			f.Errorf("got %s, want %s", got, want)
		}
	})
}

func TestATaskIsNotBehindTenantsThatAreHeldUp(t *testing.T) {
	withLimits(t, append(perSecond(1, 100), throttle.Limit{Name: "each", Per: "tenant", Rate: onceADay.Rate,
		Values: map[string]throttle.Quota{"free": {Rate: throttle.PerSecond(100)}}}), func(f *fleet) {
		for i := range 100 {
			f.flood(3, of("t"+strconv.Itoa(i)+"-"))
		}
		f.flood(20, of("free"))
		f.serves(100 * ms)
		if place := f.locate("free11"); place.Ahead != 10 || place.Wait.Round(time.Second) != 11*time.Second || len(place.HeldUpBy) > 0 {
			f.Errorf("a task that is eleventh: %+v", place)
		}
		if place := f.locate("t7-2"); len(place.HeldUpBy) != 1 || place.HeldUpBy[0].Value != "t7-" {
			f.Errorf("a capped tenant's task: %+v", place)
		}
	})
}

func TestALimitThatHasFailedARequestIsListedWhileItIsSpent(t *testing.T) {
	strict := onceADay
	strict.FailWhenSpent = true
	withLimits(t, []throttle.Limit{strict}, func(f *fleet) {
		f.flood(2, of("a & b"))
		f.flood(1, of("has not failed"))
		causes, whole, err := f.Spent(f.Context(), 1)
		f.ok(err)
		if got, want := fmt.Sprint(causes, whole), "[{each tenant a & b 24h0m0s  0 false}] true"; got != want {
			f.Errorf("got %s, want %s", got, want)
		}
		f.Advance(throttle.Day)
		if causes, _, err := f.Spent(f.Context(), 1); err != nil || len(causes) > 0 {
			f.Errorf("a day later: %v, %v", causes, err)
		}
		f.leavesNothing()
	})
}

func TestAModelsWaitersAreCountedHoweverManyTenantsHaveThem(t *testing.T) {
	withLimits(t, []throttle.Limit{{Name: "each", Per: "model", Rate: throttle.PerMinute(2), Burst: 1}}, func(f *fleet) {
		for i := range 150 {
			f.flood(1+i%3, limit.Request{Tenant: "t" + strconv.Itoa(i) + "-", Keys: map[string]string{"model": "large"}})
		}
		f.serves(time.Second)
		survey, err := f.Survey(f.Context())
		f.ok(err)
		f.about("the model's waiters", int(survey.Binds[0].Waiting), 299, 0)
	})
}

func TestAHaltIsNoPartOfTheLinesPace(t *testing.T) {
	withLimits(t, perSecond(10, 1), func(f *fleet) {
		f.flood(200, of("a"))
		f.serves(5 * time.Second)
		f.Advance(time.Hour)
		f.serves(3 * time.Second)
		survey, err := f.Survey(f.Context())
		f.ok(err)
		f.about("milliseconds from one waiter to the next", int(survey.Gap/ms), 100, 15)
	})
}
