package worker_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

func down(context.Context, *asynq.Task) error {
	return &throttle.DownError{Err: errors.New("HTTP 500")}
}

func (s *shop) failsAfter(id string, runs int) {
	s.Helper()
	if err := s.wait(id); err == nil || !strings.Contains(err.Error(), "HTTP 500") || s.ran(id) != runs {
		s.Fatalf("%s ran %d times and ended with %v, want %d times and its own error", id, s.ran(id), err, runs)
	}
}

func TestLoneTaskThatFindsTheAPIDownGetsItsAttempts(t *testing.T) {
	onBoth(t, roomy, func(s *shop) {
		s.serve(down)
		s.send("t", asynq.MaxRetry(1))
		s.failsAfter("t", 2)
	})
}

func TestRunOfBadTasksGetsExactlyItsAttempts(t *testing.T) {
	onBoth(t, throttle.Limit{Name: "requests", Rate: throttle.PerSecond(20), Burst: 1}, func(s *shop) {
		// With more handlers, a sixth bad task may be booked before the API is stopped. If it
		// fails after that, it is taken for a trial, and the run gets a second attempt for free.
		s.handlers = 1
		for i := range 60 {
			s.send(strconv.Itoa(i), asynq.MaxRetry(0))
		}
		s.serve(func(ctx context.Context, task *asynq.Task) error {
			id, _ := asynq.GetTaskID(ctx)
			if n, _ := strconv.Atoi(id); n < 12 {
				return down(ctx, task)
			}
			return nil
		})
		for i := range 60 {
			if i < 12 {
				s.failsAfter(strconv.Itoa(i), 1)
			} else {
				s.succeeds(strconv.Itoa(i), 1)
			}
		}
	})
}

func TestRefusalByAnotherPolicyCoolsOnlyThatOne(t *testing.T) {
	onBoth(t, roomy, func(s *shop) {
		other, err := throttle.New(s.rdb, throttle.Policy{Name: "other"})
		s.ok(err)
		server := s.server()
		server.Handle("else", other, asynq.HandlerFunc(succeed))
		server.Handle("call", s.limiter, asynq.HandlerFunc(func(context.Context, *asynq.Task) error {
			return &throttle.CooldownError{Wait: time.Minute, Policy: "other"}
		}))
		s.run(server)
		s.send("t", asynq.MaxRetry(0))
		testredis.Eventually(s, time.Minute, "the other policy cools down", func() bool {
			probe, err := other.Peek(s.Context(), throttle.Request{})
			return err == nil && probe.RetryAfter > 30*time.Second
		})
		if probe, err := s.limiter.Peek(s.Context(), throttle.Request{}); err != nil || probe.RetryAfter > time.Second {
			s.Errorf("the task's own policy: %+v, %v", probe, err)
		}
	})
}

func TestWaitFindsATaskWhoseQueueIsUnlisted(t *testing.T) {
	onBoth(t, roomy, func(s *shop) {
		stop := s.serve(succeed)
		s.send("t")
		s.succeeds("t", 1)
		stop()
		s.ok(s.rdb.Del(s.Context(), "asynq:queues").Err())
		s.succeeds("t", 1)
	})
}

func TestWrongPasswordIsNoOutage(t *testing.T) {
	server := testredis.Start(t)
	testredis.Do(t, server.Client(), "ACL", "SETUSER", "app", "on", ">right", "+@all", "~*")
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "app", Password: "wrong"})
	defer func() { _ = rdb.Close() }()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	_, err := worker.NewClient(rdb, worker.ClientOptions{}).Wait(ctx, "", "t")
	errs := []error{err}
	for _, outage := range []throttle.OutageMode{throttle.OutageHold, throttle.OutageAllow} {
		limiter, err := throttle.New(rdb, throttle.Policy{Name: "api", Limits: []throttle.Limit{roomy}, Outage: outage})
		if err != nil {
			t.Fatal(err)
		}
		_, waited := limiter.Wait(ctx, throttle.Request{})
		_, allowed := limiter.Allow(ctx, throttle.Request{})
		errs = append(errs, waited, allowed)
	}
	for i, err := range errs {
		if err == nil || !strings.Contains(err.Error(), "WRONGPASS") {
			t.Errorf("call %d: got %v", i, err)
		}
	}
}
