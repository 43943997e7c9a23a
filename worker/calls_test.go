package worker_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
	"github.com/sluice/sluice/worker"
	"github.com/sluice/sluice/worker/workertest"
)

// crowd counts the calls that are in flight.
type crowd struct {
	mu             sync.Mutex
	inFlight, most int
	// awaited is how many calls must have been in flight at once before any ends. A call waits up to 3 s for that.
	awaited int
}

func (c *crowd) hasGathered() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.most >= c.awaited
}

func (c *crowd) call() {
	c.mu.Lock()
	c.inFlight++
	c.most = max(c.most, c.inFlight)
	c.mu.Unlock()
	for start := time.Now(); !c.hasGathered() && time.Since(start) < 3*time.Second; {
		time.Sleep(5 * time.Millisecond)
	}
	time.Sleep(30 * time.Millisecond)
	c.mu.Lock()
	c.inFlight--
	c.mu.Unlock()
}

// api starts a server that sends its headers at once, and ends each call later. It returns how to call a model there.
func (c *crowd) api(s *shop) func(ctx context.Context, model string) (*http.Response, error) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = http.NewResponseController(w).Flush()
		c.call()
		_, _ = io.WriteString(w, "answer")
	}))
	s.Cleanup(server.Close)
	client := &http.Client{Transport: &upstream.Transport{Limiter: s.limiter}}
	return func(ctx context.Context, model string) (*http.Response, error) {
		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, server.URL, strings.NewReader(`{"model":"`+model+`"}`))
		return client.Do(req)
	}
}

func readAnswer(resp *http.Response, err error) error {
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if text, err := io.ReadAll(resp.Body); string(text) != "answer" {
		return fmt.Errorf("got %q: %w", text, err)
	}
	return nil
}

func sideBySide(n int, call func() error) error {
	errs := make([]error, n)
	var calls sync.WaitGroup
	for i := range errs {
		calls.Go(func() { errs[i] = call() })
	}
	calls.Wait()
	return errors.Join(errs...)
}

// allSucceed sends tasks, and expects each to run once.
func (s *shop) allSucceed(tasks int) {
	s.Helper()
	for i := range tasks {
		s.send(fmt.Sprint("t", i), asynq.MaxRetry(0))
	}
	for i := range tasks {
		s.succeeds(fmt.Sprint("t", i), 1)
	}
}

var twoSlots = throttle.Limit{Name: "slots", Concurrency: 2}

func TestHandlersCallsSideBySideUseEverySlotAndNoMore(t *testing.T) {
	for _, tasks := range []int{1, 4} {
		t.Run(fmt.Sprint(tasks, " tasks"), func(t *testing.T) {
			onBoth(t, twoSlots, func(s *shop) {
				c := crowd{awaited: 2}
				post := c.api(s)
				s.serve(func(ctx context.Context, _ *asynq.Task) error {
					return sideBySide(10, func() error { return readAnswer(post(ctx, "m")) })
				})
				s.allSucceed(tasks)
				if c.most != 2 {
					s.Errorf("%d calls were in flight, want 2", c.most)
				}
			})
		})
	}
}

func TestHandlersThatWaitForPermitsDoNotWaitForEachOther(t *testing.T) {
	onBoth(t, twoSlots, func(s *shop) {
		var c crowd
		s.serve(func(ctx context.Context, _ *asynq.Task) error {
			return sideBySide(3, func() error {
				permit, err := s.limiter.Wait(ctx, throttle.Request{})
				if err != nil {
					return err
				}
				c.call()
				return permit.Done(ctx)
			})
		})
		s.allSucceed(4)
		if c.most > 2 {
			s.Errorf("%d calls were in flight", c.most)
		}
	})
}

func TestHandlerMayCallAgainBeforeItReadsAReply(t *testing.T) {
	onBoth(t, throttle.Limit{Name: "slots", Concurrency: 1}, func(s *shop) {
		var c crowd
		post := c.api(s)
		s.serve(func(ctx context.Context, _ *asynq.Task) error {
			first, err := post(ctx, "m")
			return errors.Join(readAnswer(post(ctx, "m")), readAnswer(first, err))
		})
		s.allSucceed(2)
		if c.most != 1 {
			s.Errorf("%d calls were in flight", c.most)
		}
	})
}

func TestHandlersThatNeedEachOthersSlotsBothFinish(t *testing.T) {
	onBoth(t, throttle.Limit{Name: "slots", Concurrency: 1, Per: "model"}, func(s *shop) {
		var c crowd
		var holding sync.WaitGroup
		holding.Add(2)
		post := c.api(s)
		s.serve(func(ctx context.Context, _ *asynq.Task) error {
			id, _ := asynq.GetTaskID(ctx)
			own, other := "a", "b"
			if id == "t1" {
				own, other = other, own
			}
			err := readAnswer(post(ctx, own))
			holding.Done()
			holding.Wait()
			return errors.Join(err, readAnswer(post(ctx, other)))
		})
		s.allSucceed(2)
	})
}

func TestHandlerThatHasGivenUpItsSlotMayStillCallBeforeItReads(t *testing.T) {
	onBoth(t, throttle.Limit{Name: "slots", Concurrency: 1, Per: "model"}, func(s *shop) {
		var c crowd
		post := c.api(s)
		s.serve(func(ctx context.Context, _ *asynq.Task) error {
			own := readAnswer(post(ctx, "a"))
			open, err := post(ctx, "b")
			return errors.Join(own, readAnswer(post(ctx, "b")), readAnswer(open, err))
		})
		s.allSucceed(1)
	})
}

func TestTaskWithStepsIsNotDeferredForItsOwnCalls(t *testing.T) {
	limiter, err := throttle.NewLocal(throttle.Policy{Name: "api", Limits: []throttle.Limit{twoSlots}})
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		handler := asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
			_, err := worker.Step(ctx, "plan", func(context.Context) (int, error) { return 10, nil })
			return errors.Join(err, sideBySide(10, func() error {
				permit, err := limiter.Wait(ctx, throttle.Request{})
				if err != nil {
					return err
				}
				time.Sleep(10 * time.Second)
				return permit.Done(ctx)
			}))
		})
		if outcome := workertest.Run(workertest.WithSteps(t.Context()), limiter, handler, worker.Task{}); outcome.Deferred || outcome.Err != nil {
			t.Errorf("got %+v", outcome)
		}
		time.Sleep(time.Minute) // the limiter's last pull
	})
}
