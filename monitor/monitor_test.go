package monitor_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/sluice/sluice/backoff"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/monitor"
	"github.com/sluice/sluice/policies"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// service is a Go program with one policy, whose handler does as each task's payload says.
type service struct {
	*testing.T
	rdb     *redis.Client
	monitor *monitor.Monitor
}

func serve(t *testing.T, handlers int, limits ...throttle.Limit) *service {
	return serveOn(t, testredis.AnyClient(t), handlers, limits...)
}

func serveOn(t *testing.T, rdb *redis.Client, handlers int, limits ...throttle.Limit) *service {
	t.Parallel()
	s := &service{T: t, rdb: rdb}
	s.monitor = monitor.New(t.Context(), s.rdb)
	limiter, err := throttle.New(s.rdb, throttle.Policy{Name: "api", Limits: limits})
	rig.Must(t, err)
	server := worker.NewServer(s.rdb, worker.Config{
		Options: worker.Options{Logger: zap.NewNop(), Observer: s.monitor}, Concurrency: handlers, RetryJitter: backoff.Jitter{Initial: time.Hour},
	})
	server.Handle("call", limiter, asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		switch string(task.Payload()) {
		case "slow":
			time.Sleep(500 * time.Millisecond)
		case "hang":
			<-t.Context().Done()
		case "fail":
			return errors.New(`HTTP 400: {"error":"a reply's body"}`)
		}
		return nil
	}))
	var running sync.WaitGroup
	running.Go(func() { _ = server.Run(t.Context()) })
	t.Cleanup(running.Wait)
	testredis.Eventually(t, time.Minute, "the policy is published", func() bool {
		_, err := policies.Published(t.Context(), s.rdb, "api")
		return err == nil
	})
	return s
}

func (s *service) send(n int, payload string, r throttle.Request, opts ...asynq.Option) {
	client := worker.NewClient(s.rdb, worker.ClientOptions{})
	for range n {
		_, err := client.Enqueue(s.Context(), worker.Task{Type: "call", Payload: []byte(payload), Policy: "api", Request: r}, opts...)
		rig.Must(s, err)
	}
}

func (s *service) until(holds func(monitor.Status) bool) {
	s.Helper()
	for start := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		all, err := monitor.Read(s.Context(), s.rdb)
		rig.Must(s, err)
		if holds(all[0]) {
			return
		} else if time.Since(start) > 30*time.Second {
			s.Fatalf("the status is %+v", all[0])
		}
	}
}

func near(got time.Duration, seconds float64) bool {
	return got.Seconds() > seconds*0.75 && got.Seconds() < seconds*1.25
}

func model(name string) throttle.Request {
	return throttle.Request{Keys: map[string]string{"model": name}}
}

func TestTheSlowerModelBinds(t *testing.T) {
	s := serve(t, 0, throttle.Limit{Name: "requests", Rate: throttle.PerSecond(10), Per: "model",
		Values: map[string]throttle.Quota{"large": {Rate: throttle.PerSecond(2)}}})
	s.send(600, "", model("small"))
	s.send(400, "", model("large"))
	s.until(func(got monitor.Status) bool {
		return got.State == "at_quota" && got.WaitingOn == "the limit requests for model large" && near(got.Drain, 190)
	})
}

func TestTooFewHandlersAreNotTheQuota(t *testing.T) {
	s := serve(t, 4, throttle.Limit{Name: "requests", Rate: throttle.PerSecond(50), Burst: 1})
	s.send(2000, "slow", throttle.Request{})
	s.until(func(got monitor.Status) bool {
		return got.State == "needs_workers" && got.HandlersNeeded >= 25 && got.HandlersNeeded <= 45 && near(got.Drain, float64(got.Waiting)/8)
	})
}

func TestCappedTenantLeavesThePolicyOpen(t *testing.T) {
	s := serve(t, 0, throttle.Limit{Name: "requests", Rate: throttle.PerSecond(50)},
		throttle.Limit{Name: "daily", Rate: throttle.Rate{N: 3, Period: throttle.Day}, Burst: 3, Per: throttle.PerTenant})
	s.send(100, "", throttle.Request{Tenant: "acme"})
	s.until(func(got monitor.Status) bool {
		return got.State == "open" && got.Waiting == 97 && got.Value == "acme" && got.Drain == 0
	})
	limiter, err := policies.Published(t.Context(), s.rdb, "api")
	rig.Must(t, err)
	for tenant, want := range map[string]int64{"acme": 0, "globex": 3} {
		if level, err := limiter.Level(t.Context(), "daily", tenant); err != nil || level.Remaining != want || level.Capacity != 3 {
			t.Errorf("%s: got %+v, %v", tenant, level, err)
		}
	}
}

func TestFullRedisIsNamed(t *testing.T) {
	s := serveOn(t, testredis.Start(t).Client(), 0, throttle.Limit{Name: "requests", Rate: throttle.PerSecond(1)})
	s.send(100, "", throttle.Request{})
	testredis.Do(t, s.rdb, "CONFIG", "SET", "maxmemory", "1")
	defer testredis.Do(t, s.rdb, "CONFIG", "SET", "maxmemory", "0")
	s.until(func(got monitor.Status) bool { return strings.HasPrefix(got.WaitingOn, "Redis") })
}

func get(h http.Handler, path string) string {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w.Body.String()
}

func TestEachTaskIsCountedOnceAndNoBodyIsShown(t *testing.T) {
	s := serve(t, 0, throttle.Limit{Name: "requests", Rate: throttle.Rate{N: 6, Period: throttle.Day}, Burst: 6})
	s.send(1, "fail", throttle.Request{}, asynq.MaxRetry(0), asynq.TaskID("bad"))
	s.send(3, "fail", throttle.Request{})
	s.send(2, "hang", throttle.Request{})
	s.send(5, "", throttle.Request{})
	s.until(func(got monitor.Status) bool {
		return got.Waiting == 5 && got.Running == 2 && got.Retrying == 3 && got.Pending == 0
	})
	registry := prometheus.NewPedanticRegistry()
	rig.Must(t, registry.Register(s.monitor))
	metrics, page := promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), http.StripPrefix("/sluice/", s.monitor)
	for _, c := range []struct {
		h          http.Handler
		path, want string
	}{
		{metrics, "/", `sluice_tasks_failed_total{policy="api"} 1`}, {metrics, "/", `sluice_calls_total{outcome="failed",policy="api"} 4`},
		{metrics, "/", `sluice_tasks{policy="api",stage="running"} 2`}, {page, "/sluice/", "<title>Sluice"},
		{page, "/sluice/page.json", `[{"reason":"HTTP 400","count":1}]`}, {page, "/sluice/task.json?id=bad", `"last_error":"HTTP 400"`},
	} {
		testredis.Eventually(t, 20*time.Second, c.want, func() bool { return strings.Contains(get(c.h, c.path), c.want) })
		if strings.Contains(get(c.h, c.path), "a reply's body") {
			t.Errorf("%s shows a reply", c.path)
		}
	}
}

func TestWhatBindsNowIsNamedThoughATenantWillTakeLonger(t *testing.T) {
	s := serve(t, 0, throttle.Limit{Name: "requests", Rate: throttle.PerSecond(4), Burst: 1},
		throttle.Limit{Name: "user", Rate: throttle.PerSecond(2), Burst: 100, Per: throttle.PerTenant})
	s.send(1000, "", throttle.Request{Tenant: "acme"})
	s.send(100, "", throttle.Request{Tenant: "globex"})
	s.until(func(got monitor.Status) bool { return got.Limit == "requests" && near(got.Drain, 450) })
}
