package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

var soak = scenario{"soak", "tasks with no retries, of 20 tenants under three limits, through faults; 3 workers", 1, runSoak}

var (
	soakSeed  uint64
	soakTasks int
)

const (
	// The rate is one that two cores can reach, so that the limits bind.
	soakRate, soakTenantRate, soakSlots = 1500, 100, 200
	// soakAhead is how many tasks are kept waiting, so that Redis restarts in a moment.
	soakAhead = 20_000
)

// soaking is a fleet that is being mistreated.
type soaking struct {
	*rig.Fleet
	t      *trial
	redis  *testredis.Server
	random *rand.Rand
	// cut counts the faults that can cut calls short.
	cut int
}

func runSoak(t *trial) {
	s := &soaking{t: t, redis: testredis.Start(t, "--appendonly", "yes"), random: rand.New(rand.NewPCG(soakSeed, 12))}
	// The API forgives a second, since a frozen worker makes the calls that it had booked when it thaws.
	quota := mockapi.Quota{Rate: soakRate, Burst: soakRate / 10, TenantRate: soakTenantRate, TenantBurst: soakTenantRate / 10, Forgiven: time.Second}
	s.Fleet = rig.NewFleet(t, s.redis.URL(), quota, fmt.Sprintf(
		"limits: [{name: requests, rate: %d/s, burst: %d}, {name: tenant, rate: %d/s, burst: %d, per: tenant}, {name: slots, concurrency: %d}]",
		soakRate, soakRate/10, soakTenantRate, soakTenantRate/10, soakSlots))
	s.AddWorkers(3)
	start, count := time.Now(), 0
	for sent, next := 0, start; sent < soakTasks; time.Sleep(100 * time.Millisecond) {
		// An outage that meets fewer than five tasks cannot be told from bad tasks. So on
		// a machine where the workers outrun the producer, they wait for it before a fault.
		due := time.Now().After(next)
		outrun := due && s.Waiting() < soakAhead/4
		if outrun {
			s.Run("worker", "pause", "api")
		}
		if n := min(soakAhead-s.Waiting(), soakTasks-sent, soakAhead/4); n > 0 {
			s.Enqueue(rig.Tasks{N: n, Options: oneAttempt, Vary: func(i int, body *mockapi.Body) { body.Tenant, body.Millis = fmt.Sprint("t", i%20), 5 }})
			sent += n
		}
		if outrun {
			s.Run("worker", "resume", "api")
			time.Sleep(time.Second) // so that the fault meets calls in flight
		}
		if due && sent < soakTasks {
			s.mistreat()
			count, next = count+1, time.Now().Add(time.Duration(15+s.random.IntN(15))*time.Second)
		}
	}
	record := s.API.Record()
	for before := -1; record.Distinct() < soakTasks && len(record.Calls) > before; record = s.API.Record() {
		before = len(record.Calls)
		time.Sleep(20 * time.Second)
	}
	if t.failed(s.Fleet) > 0 {
		fmt.Fprintf(os.Stderr, "%.4000s", s.Run("worker", "failed", "list"))
	}
	t.count("tasks", soakTasks)
	t.count("faults", count)
	t.note("time", record.Span().Seconds(), " s")
	t.count("tasks that the API never took", soakTasks-record.Distinct()).atMost(0)
	t.count("failed tasks", t.failed(s.Fleet)).atMost(0)
	t.count("429s", record.Refused).atMost(0)
	t.count("most calls in flight", record.MostInFlight).atMost(soakSlots)
	t.count("repeated calls", record.Repeats()).atMost(float64(s.cut * soakSlots))
}

func (s *soaking) mistreat() {
	victim, lasts := s.random.IntN(len(s.Workers)), time.Duration(2+s.random.IntN(11))*time.Second
	switch s.random.IntN(5) {
	case 0:
		s.cut++
		s.Workers[victim].Kill()
		s.Workers = slices.Delete(s.Workers, victim, victim+1)
		s.AddWorkers(1)
	case 1:
		s.cut++
		s.Workers[victim].Signal(syscall.SIGSTOP)
		time.Sleep(lasts)
		s.Workers[victim].Signal(syscall.SIGCONT)
	case 2:
		for range len(s.Workers) {
			s.AddWorkers(1)
			s.Workers[0].Stop()
			s.Workers = s.Workers[1:]
		}
	case 3:
		s.cut++
		s.redis.Kill()
		time.Sleep(lasts)
		s.redis.Restart()
		testredis.Eventually(s.t, time.Minute, "Redis has loaded its data", func() bool { return s.Redis.DBSize(context.Background()).Err() == nil })
	case 4:
		s.API.Misbehave(func(mockapi.Body) int { return http.StatusInternalServerError })
		time.Sleep(lasts)
		s.API.Misbehave(nil)
	}
}
