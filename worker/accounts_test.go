package worker_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
	"github.com/sluice/sluice/worker"
)

func TestCustomersWithTheirOwnTokensAreKeptApartWithNoSetting(t *testing.T) {
	onBoth(t, roomy, func(s *shop) {
		api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch token := r.Header.Get("Authorization"); {
			case strings.Contains(token, "spent"):
				w.Header().Set("Retry-After", "600")
				w.WriteHeader(http.StatusTooManyRequests)
			case strings.Contains(token, "expired"):
				w.WriteHeader(http.StatusUnauthorized)
			}
		}))
		s.Cleanup(api.Close)
		var renewed atomic.Bool
		client := &http.Client{Transport: &upstream.Transport{Limiter: s.limiter, Dialect: upstream.Generic()}}
		s.serve(func(ctx context.Context, task *asynq.Task) error {
			token := string(task.Payload())
			if token == "late" && !renewed.Load() {
				token = "late-expired"
			}
			req, _ := http.NewRequestWithContext(ctx, http.MethodGet, api.URL, nil)
			req.Header.Set("Authorization", "Bearer token-of-"+token)
			resp, err := client.Do(req)
			if err != nil {
				return err
			}
			if resp.StatusCode != http.StatusOK {
				err = errors.New(resp.Status)
			}
			return errors.Join(err, resp.Body.Close())
		})
		send := func(tenant, id string) {
			task := worker.Task{Type: "call", Payload: []byte(tenant), Policy: "api", Request: throttle.Request{Tenant: tenant}}
			_, err := s.client.Enqueue(s.Context(), task, asynq.TaskID(id), asynq.MaxRetry(0))
			s.ok(err)
		}
		for i := range 10 {
			send(fmt.Sprint("spent", i), fmt.Sprint("spent", i))
		}
		send("late", "late1")
		s.inLine(11)
		for i := range 20 {
			send(fmt.Sprint("good", i), fmt.Sprint("good", i))
			s.succeeds(fmt.Sprint("good", i), 1)
		}
		renewed.Store(true)
		send("late", "late2")
		s.ok(errors.Join(s.wait("late1"), s.wait("late2")))
	})
}
