package worker_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/inventory"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
	"github.com/sluice/sluice/worker"
)

// gated is a handler whose tasks end only when they are let through, and which keeps their order.
type gated struct {
	*shop
	through chan struct{}
	open    func()
	mu      sync.Mutex
	order   []string
}

func (s *shop) gated() *gated {
	g := &gated{shop: s, through: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.through) })
	return g
}

func (g *gated) ProcessTask(ctx context.Context, _ *asynq.Task) error {
	id, _ := asynq.GetTaskID(ctx)
	g.mu.Lock()
	g.order = append(g.order, id)
	g.mu.Unlock()
	<-g.through
	return nil
}

func (g *gated) started(n int) (order string) {
	g.Helper()
	testredis.Eventually(g, time.Minute, fmt.Sprint(n, " tasks have started"), func() bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		order = strings.Join(g.order, " ")
		return len(g.order) == n
	})
	return order
}

// adopt runs a server with a mux of its own, whose tasks say their tenant and priority in their payload.
func (s *shop) adopt(cfg asynq.Config, g *gated) {
	pacer := worker.NewPacer(s.rdb, worker.Options{Logger: zap.NewNop()})
	server := asynq.NewServer(pacer.Adopt(cfg))
	s.ok(server.Start(pacer.Wrap(s.limiter, worker.Described(g, func(task *asynq.Task) (r throttle.Request, _ error) {
		_, _ = fmt.Sscan(string(task.Payload()), &r.Tenant, &r.Priority)
		return r, nil
	}))))
	s.Cleanup(server.Shutdown)
	s.Cleanup(g.open)
}

func (s *shop) sendAs(id, payload string, opts ...asynq.Option) {
	_, err := s.plain.Enqueue(asynq.NewTask("call", []byte(payload)), append(opts, asynq.TaskID(id))...)
	s.ok(err)
}

func TestOrderHoldsWhileHandlersBind(t *testing.T) {
	onBoth(t, roomy, func(s *shop) {
		g := s.gated()
		s.adopt(asynq.Config{Concurrency: 1}, g)
		s.sendAs("first", "a 0")
		g.started(1)
		for _, task := range [][2]string{{"a1", "a 0"}, {"a2", "a 0"}, {"a3", "a 0"}, {"b1", "b 0"}, {"b2", "b 0"}, {"urgent", "a 9"}} {
			s.sendAs(task[0], task[1])
		}
		s.inLine(6) // with no handler free
		g.started(1)
		g.open()
		if got := g.started(7); got != "first urgent a1 b1 a2 b2 a3" {
			s.Errorf("they ran as %s", got)
		}
	})
}

func TestStrictPriorityHoldsInTheLine(t *testing.T) {
	onBoth(t, roomy, func(s *shop) {
		g := s.gated()
		g.open()
		s.pause()
		s.adopt(asynq.Config{Concurrency: 1, StrictPriority: true, Queues: map[string]int{"high": 5, "low": 1}}, g)
		for i, queue := range []string{"low", "low", "high", "high"} {
			s.sendAs(fmt.Sprint(queue, i), "", asynq.Queue(queue))
			s.inLine(int64(i + 1))
		}
		s.resume()
		if got := g.started(4); got != "high2 high3 low0 low1" {
			s.Errorf("they ran as %s", got)
		}
	})
}

func (s *shop) enqueue(id string, t worker.Task, opts ...asynq.Option) {
	s.Helper()
	_, err := s.client.Enqueue(s.Context(), t, append(opts, asynq.TaskID(id))...)
	s.ok(err)
}

func TestTasksThatNobodyCanStartHoldUpNobody(t *testing.T) {
	onBoth(t, throttle.Limit{Name: "requests", Rate: throttle.Rate{N: 3, Period: time.Hour}, Burst: 3}, func(s *shop) {
		s.ok(s.inspector.PauseQueue("other"))
		s.serve(succeed)
		s.published()
		urgent := throttle.Request{Priority: 9}
		s.enqueue("paused", worker.Task{Type: "call", Policy: "api", Request: urgent}, asynq.Queue("other"))
		for i := range 5 {
			s.enqueue(fmt.Sprint("queue", i), worker.Task{Type: "call", Policy: "api", Request: urgent}, asynq.Queue("unserved"))
			s.enqueue(fmt.Sprint("type", i), worker.Task{Type: "unserved", Policy: "api", Request: urgent})
		}
		for _, id := range []string{"one", "two"} {
			s.enqueue(id, worker.Task{Type: "call", Policy: "api"})
			s.succeeds(id, 1)
		}
		s.inLine(11)
		s.ok(s.inspector.UnpauseQueue("other"))
		ctx, cancel := context.WithTimeout(s.Context(), time.Minute)
		defer cancel()
		_, err := s.client.Wait(ctx, "other", "paused") // the last of the quota is still there
		s.ok(err)
	})
}

func TestNoPolicyTakesAllTheHandlers(t *testing.T) {
	for concurrency, slow := range map[int]int{8: 7, 0: 40} {
		t.Run(fmt.Sprint(concurrency), func(t *testing.T) {
			onBoth(t, roomy, func(s *shop) {
				second, err := throttle.New(s.rdb, throttle.Policy{Name: "second"})
				s.ok(err)
				g := s.gated()
				defer g.open()
				server := worker.NewServer(s.rdb, worker.Config{Options: worker.Options{Logger: zap.NewNop()}, Concurrency: concurrency})
				server.Handle("call", s.limiter, g)
				server.Handle("quick", second, s.counted(succeed))
				s.run(server)
				for i := range 40 {
					s.send(fmt.Sprint(i))
				}
				g.started(slow)
				s.enqueue("quick", worker.Task{Type: "quick"})
				s.succeeds("quick", 1)
				g.started(slow)
			})
		})
	}
}

func TestTaskIsHeldToWhatItsWorkerKnowsOfIt(t *testing.T) {
	onBoth(t, throttle.Limit{Name: "tokens", Rate: throttle.Rate{N: 100, Period: time.Hour}, Unit: "tokens"}, func(s *shop) {
		server := s.server()
		server.Handle("call", s.limiter, worker.Described(s.counted(succeed), func(*asynq.Task) (throttle.Request, error) {
			return throttle.Request{Cost: throttle.Cost{"tokens": 40}}, nil
		}))
		s.run(server)
		s.published()
		for _, id := range []string{"1", "2"} {
			s.enqueue(id, worker.Task{Type: "call", Policy: "api", Request: throttle.Request{Cost: throttle.Cost{"tokens": 1}}})
			s.succeeds(id, 1)
		}
		s.enqueue("3", worker.Task{Type: "call", Policy: "api"})
		testredis.Eventually(s, time.Minute, "the third is deferred", func() bool {
			info, err := s.inspector.GetTaskInfo("default", "3")
			return err == nil && info.State == asynq.TaskStateRetry
		})
		if p, err := s.limiter.Peek(s.Context(), throttle.Request{}); err != nil || p.Remaining != 20 || s.ran("3") != 0 {
			s.Errorf("got %+v, %v; want 20 left and the third waiting", p, err)
		}
	})
}

func TestLaterCallThatCannotStartInTimeDefersItsTask(t *testing.T) {
	onBoth(t, roomy, func(s *shop) {
		api := mockapi.Start(mockapi.Quota{})
		defer api.Close()
		second, err := throttle.New(s.rdb, throttle.Policy{Name: "second", Limits: []throttle.Limit{roomy}})
		s.ok(err)
		s.ok(second.Pause(s.Context(), ""))
		client := &http.Client{Transport: &upstream.Transport{Limiter: second}}
		var tenant atomic.Value
		s.serve(func(ctx context.Context, _ *asynq.Task) error {
			if s.ran("t") == 2 {
				s.ok(second.Resume(ctx))
			}
			go testredis.Eventually(s, time.Minute, "the call is in line", func() bool {
				if survey, _ := line.Of(second).Survey(s.Context()); len(survey.Busiest) > 0 {
					tenant.Store(survey.Busiest[0].Tenant)
				}
				return tenant.Load() != nil
			})
			req, _ := http.NewRequestWithContext(ctx, http.MethodGet, api.URL, nil)
			resp, err := client.Do(req)
			if err != nil {
				return err
			}
			return resp.Body.Close()
		})
		s.enqueue("t", worker.Task{Type: "call", Request: throttle.Request{Tenant: "acme"}}, asynq.MaxRetry(0), asynq.Timeout(4*time.Second))
		s.succeeds("t", 2)
		if tenant.Load() != "acme" {
			s.Errorf("the call waited as %v", tenant.Load())
		}
	})
}

func TestAFailedTaskKeepsTheTenantThatItsHandlerWorkedOut(t *testing.T) {
	onBoth(t, twoJobs, func(s *shop) {
		fail := asynq.HandlerFunc(func(context.Context, *asynq.Task) error { return asynq.SkipRetry })
		server := s.server()
		server.Handle("call", s.limiter, worker.Described(fail, func(task *asynq.Task) (throttle.Request, error) {
			return throttle.Request{Tenant: string(task.Payload())}, nil
		}))
		s.run(server)
		for _, tenant := range []string{"ann", "bob"} {
			s.enqueue("of-"+tenant, worker.Task{Type: "call", Payload: []byte(tenant)})
			s.failsWith("of-"+tenant, "skip retry")
		}
		var found []inventory.Item
		s.ok(inventory.Filter{Tenant: "ann"}.Each(s.Context(), s.rdb, broker.AllStates, func(items []inventory.Item) error {
			found = append(found, items...)
			return nil
		}))
		if len(found) != 1 || found[0].ID != "of-ann" {
			s.Errorf("ann's tasks are %+v", found)
		}
	})
}
