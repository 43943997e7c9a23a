package worker_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/sluice/sluice/backoff"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/redisurl"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

func TestMain(m *testing.M) {
	testredis.Tune()
	goleak.VerifyTestMain(m)
}

// shop is a Redis with one policy, and a record of what its handlers ran.
type shop struct {
	*testing.T
	rdb       redis.UniversalClient
	limiter   *throttle.Limiter
	client    *worker.Client
	plain     *asynq.Client
	inspector *asynq.Inspector
	handlers  int

	mu   sync.Mutex
	runs map[string]int
}

var roomy = throttle.Limit{Name: "requests", Rate: throttle.PerSecond(200), Burst: 5}

// onBoth runs a test on the embedded Redis and on a real one.
func onBoth(t *testing.T, limit throttle.Limit, test func(*shop)) {
	t.Parallel()
	for name, start := range map[string]func(testredis.T) string{
		"redis":    func(t testredis.T) string { return testredis.Start(t).URL() },
		"embedded": testredis.EmbeddedURL,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &shop{T: t, handlers: 8, runs: map[string]int{}}
			var err error
			s.rdb, _, err = redisurl.Open(start(t))
			s.ok(err)
			t.Cleanup(func() { _ = s.rdb.Close() })
			s.limiter, err = throttle.New(s.rdb, throttle.Policy{Name: "api", Limits: []throttle.Limit{limit}})
			s.ok(err)
			s.client, s.plain = worker.NewClient(s.rdb, worker.ClientOptions{}), asynq.NewClientFromRedisClient(s.rdb)
			s.inspector = asynq.NewInspectorFromRedisClient(s.rdb)
			test(s)
		})
	}
}

func (s *shop) ok(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *shop) server() *worker.Server {
	return worker.NewServer(s.rdb, worker.Config{
		Options: worker.Options{Logger: zap.NewNop()}, Concurrency: s.handlers,
		Queues: map[string]int{"default": 2, "other": 1}, RetryJitter: backoff.Jitter{Initial: time.Millisecond},
	})
}

// run returns a function that shuts the server down, and waits for that.
func (s *shop) run(server *worker.Server) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- server.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			s.Error(err)
		}
	})
	s.Cleanup(stop)
	return stop
}

// serve runs a server with a throttled handler for the type "call".
func (s *shop) serve(h asynq.HandlerFunc) (stop func()) {
	server := s.server()
	server.Handle("call", s.limiter, s.counted(h))
	return s.run(server)
}

func (s *shop) counted(h asynq.HandlerFunc) asynq.HandlerFunc {
	return func(ctx context.Context, task *asynq.Task) error {
		id, _ := asynq.GetTaskID(ctx)
		s.mu.Lock()
		s.runs[id]++
		s.mu.Unlock()
		return h(ctx, task)
	}
}

func succeed(context.Context, *asynq.Task) error { return nil }

func (s *shop) ran(id string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.runs[id]
}

// send enqueues a "call" with asynq's own client.
func (s *shop) send(id string, opts ...asynq.Option) {
	s.Helper()
	_, err := s.plain.Enqueue(asynq.NewTask("call", nil), append(opts, asynq.TaskID(id), asynq.Retention(time.Hour))...)
	s.ok(err)
}

func (s *shop) wait(id string) error {
	ctx, cancel := context.WithTimeout(s.Context(), time.Minute)
	defer cancel()
	_, err := s.client.Wait(ctx, "", id)
	return err
}

func (s *shop) succeeds(id string, runs int) {
	s.Helper()
	if err := s.wait(id); err != nil || s.ran(id) != runs {
		s.Fatalf("%s ran %d times and ended with %v, want %d times and success", id, s.ran(id), err, runs)
	}
}

func (s *shop) inLine(n int64) {
	s.Helper()
	testredis.Eventually(s, time.Minute, "the line has its length", func() bool {
		line, err := line.Of(s.limiter).Survey(s.Context())
		return err == nil && line.Waiting == n
	})
}

func (s *shop) pause()  { s.ok(s.limiter.Pause(s.Context(), "")) }
func (s *shop) resume() { s.ok(s.limiter.Resume(s.Context())) }
