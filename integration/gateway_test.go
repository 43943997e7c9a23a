//go:build unix

package integration

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/testredis"
)

func TestKilledGatewayFreesItsSlotsAndPlaces(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t, testredis.AnyURL(t), mockapi.Quota{}, "limits: [{name: in-flight, concurrency: 2}]")
	g := f.AddGateway()
	for range 6 {
		go g.Call(t.Context(), mockapi.Body{Millis: 60_000})
	}
	testredis.Eventually(t, patience, "two are in flight and four wait", func() bool { return len(f.API.Record().Calls) == 2 && f.Waiting() == 4 })
	slots := script.LimitsPrefix("api") + "in-flight:slots"
	for _, lease := range f.Redis.ZRangeWithScores(t.Context(), slots, 0, -1).Val() {
		if left := time.UnixMicro(int64(lease.Score)).Sub(f.Redis.Time(t.Context()).Val()); left > 2500*time.Millisecond {
			t.Errorf("a slot would stay taken for %v", left)
		}
	}
	g.Kill()
	f.AddWorkers(1)
	f.Enqueue(rig.Tasks{N: 10})
	if calls := len(f.AwaitCalls(11, patience).Calls); calls != 12 {
		t.Errorf("the API had %d calls, want none for the dead gateway's waiters", calls)
	}
}

func TestGatewayAnswersInTimeWhileRedisHangs(t *testing.T) {
	t.Parallel()
	for outage, want := range map[string]int{"hold": 503, "allow": 200} {
		t.Run(outage, func(t *testing.T) {
			t.Parallel()
			server := testredis.Start(t)
			// With no timeout of the client's, only the request's own wait can end it.
			f := rig.NewFleet(t, server.URL()+"?read_timeout=1h", mockapi.Quota{}, "outage: "+outage+", limits: [{name: r, rate: 100/s}]")
			statusPort := testredis.FreePort(t)
			g := f.AddGateway("--listen", statusPort)
			testredis.Do(t, server.Client(), "client", "pause", "600000")
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			var callers sync.WaitGroup
			for range 100 {
				callers.Go(func() {
					if got := g.Call(ctx, mockapi.Body{}, "Sluice-Max-Wait", "1"); got != want {
						t.Errorf("got %d, want %d", got, want)
					}
				})
			}
			callers.Wait()
			server.Kill()
			testredis.Eventually(t, time.Minute, "the page says that Redis is away", func() bool {
				_, page := fetch(t, "http://127.0.0.1:"+statusPort+"/metrics")
				return strings.Contains(page, "sluice_redis_up 0")
			})
			if got, _ := fetch(t, "http://127.0.0.1:"+statusPort+"/readyz"); got != want {
				t.Errorf("/readyz answers %d, want %d", got, want)
			}
		})
	}
}
