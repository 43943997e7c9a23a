package line_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/throttle"
)

type gatewayRequest struct {
	line    *line.Line
	request limit.Request
}

func (gatewayRequest) Open() context.Context { return context.Background() }

func (g gatewayRequest) Current() (*line.Line, limit.Request, error) { return g.line, g.request, nil }

// forecast returns the seconds that a gateway's request is told to wait, once the sums have been built.
func (f *fleet) forecast(r limit.Request) int {
	f.Helper()
	var probe script.Probe
	for range 30 {
		var err error
		_, probe, err = f.Wait(f.Context(), line.Caller{Request: r, Gateway: gatewayRequest{f.Line, r}})
		f.ok(err)
	}
	return int(probe.Wait.Round(time.Second).Seconds())
}

func TestForecastCountsOnlyThoseWhoGoFirst(t *testing.T) {
	withLimits(t, perSecond(1, 1), func(f *fleet) {
		f.arrives("first", plain)
		for i := range 100 {
			f.backlog(1+i%2*4, of("t"+strconv.Itoa(i)))
		}
		f.backlog(10, limit.Request{Tenant: "urgent", Priority: 1})
		f.pulls()
		f.about("a new tenant", f.forecast(of("new")), 1+10+100, 1)
		f.about("a tenant with one waiter", f.forecast(of("t0")), 1+10+50+50*2, 1)
		f.about("a higher priority", f.forecast(limit.Request{Priority: 2}), 1, 0)
		f.about("a lower priority", f.forecast(limit.Request{Priority: -1}), 1+10+300, 1)
		f.serves(30 * time.Second)
		f.pulls()
		f.about("a lower priority, later", f.forecast(limit.Request{Priority: -1}), 1+10+300-30, 2)
		// An older worker takes waiters out, and does not keep the sums.
		f.ok(f.Client.Del(f.Context(), script.LinePrefix("api")+"places").Err())
		f.joins("alone", plain)
		f.about("after an older worker", f.forecast(limit.Request{Priority: -1}), 1, 1)
	})
}

func TestForecastLeavesOutTenantsAtTheirCap(t *testing.T) {
	limits := append(perSecond(1, 60), throttle.Limit{Name: "each", Per: "tenant", Rate: throttle.Rate{N: 1, Period: 24 * time.Hour}})
	withLimits(t, limits, func(f *fleet) {
		for i := range 60 {
			f.arrives("first"+strconv.Itoa(i), of("t"+strconv.Itoa(i)))
		}
		for i := range 60 {
			f.backlog(2, of("t"+strconv.Itoa(i)))
		}
		f.about("before they are parked", f.forecast(of("new")), 1, 1)
		f.pulls()
		f.about("once they are parked", f.forecast(of("new")), 1, 1)
	})
}

func TestCappedTenantsAreLeftAloneUntilTheConfigChanges(t *testing.T) {
	withLimits(t, []throttle.Limit{{Name: "each", Per: "tenant", Rate: throttle.Rate{N: 1, Period: 24 * time.Hour}}}, func(f *fleet) {
		for i := range 100 {
			f.flood(2, of("t"+strconv.Itoa(i)+"-"))
		}
		f.serves(time.Second)
		soon := strconv.FormatInt(f.Now().Add(15*time.Second).UnixMicro(), 10)
		if n := f.Client.ZCount(f.Context(), script.LinePrefix("api")+"parked", "-inf", soon).Val(); n > 15 {
			f.Errorf("%d tenants are to be looked at within 15 s", n)
		}
		raised, err := throttle.New(f.Client, throttle.Policy{Name: "api", NoLearning: true, Limits: []throttle.Limit{{Name: "other", Rate: throttle.PerSecond(1000)}}})
		f.ok(err)
		f.Puller = line.Of(raised).NewPuller()
		f.serves(5 * time.Second)
		f.about("tasks that have run", len(f.ran), 200, 0)
	})
}
