//go:build unix

package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

func TestFleetDrainsTasksWithNoRetriesOnceEach(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testredis.AnyURL(t), 3)
	f.Enqueue(rig.Tasks{N: 200, Plain: true, Options: []asynq.Option{asynq.MaxRetry(0)}, Body: mockapi.Body{Millis: 400},
		Vary: func(i int, body *mockapi.Body) { body.Tenant = fmt.Sprint(i % 4) }})
	drains(t, f, 0)
	if most := f.API.Record().MostInFlight; most != slots {
		t.Errorf("at most %d calls were in flight, want %d", most, slots)
	}
}

func TestNginxRefusesNothingUnlessTheConfigIsWrong(t *testing.T) {
	t.Parallel()
	for rate, refusals := range map[int]bool{20: false, 200: true} {
		t.Run(fmt.Sprint(rate), func(t *testing.T) {
			t.Parallel()
			f := rig.NewFleet(t, testredis.AnyURL(t), mockapi.Quota{}, "")
			address, dir := startNginx(t, "limit_req_zone $server_port zone=api:1m rate=20r/s; limit_req_status 429;",
				"location / { limit_req zone=api burst=25 nodelay; proxy_pass "+f.API.URL+"; }")
			f.Config = rig.WriteFile(t, "sluice.yaml", fmt.Sprintf("apis: {api: {base_url: 'http://%s', limits: [{name: r, rate: %d/s, burst: 5}]}}", address, rate))
			f.AddWorkers(3)
			f.Enqueue(rig.Tasks{N: 250, Plain: true, Options: []asynq.Option{asynq.MaxRetry(0)}})
			drains(t, f, 0)
			log, err := os.ReadFile(filepath.Join(dir, "access.log"))
			rig.Must(t, err)
			if n := strings.Count(string(log), "429"); (n > 0) != refusals || n > 60 {
				t.Errorf("nginx refused %d calls", n)
			}
		})
	}
}

func TestEmbeddedWorkerPrintsTheURLThatEnqueueNeeds(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t, "", quota, "queue: calls, "+limits)
	worker := f.Start("worker")
	worker.Await("worker started")
	contains(t, worker.Output(), "nothing survives a restart")
	url := regexp.MustCompile(`redis://:\w{20,}@127\.0\.0\.1:\d+`).FindString(worker.Output())
	enqueue := rig.Start(t, rig.Command("enqueue", "--redis", url, "--type", "http:api", "--payload", `{"url":"/x","body":{"id":"one"}}`, "--wait"))
	enqueue.Await(`{"id":"one"`)
	if enqueue.Wait() != 0 {
		t.Error(enqueue.Output())
	}
	f.RedisURL = url
	f.Start("enqueue", "--type", "http:api", "--payload", `{"url":"/x","body":{"status":401}}`, "--wait").Await("no API key was sent")
	f.Start("enqueue", "--type", "http:api", "--payload", `{"url":"/x"}`, "--queue", "other", "--wait").Await("a worker for the queue other")
	worker.Stop()
}

func TestWorkerWarnsOfEviction(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testredis.Start(t, "--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru").URL(), 1)
	f.Workers[0].Await("set maxmemory-policy to noeviction")
}
