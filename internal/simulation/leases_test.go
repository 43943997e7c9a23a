package simulation

import (
	"context"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/timers"
	"github.com/sluice/sluice/internal/virtual"
	"github.com/sluice/sluice/throttle"
)

// These tests give each lease one plain fault. Package integration has their twins, with real processes and real time.

const (
	leaseQueue = "a"
	leaseSlots = 4
	leaseTasks = 12
)

// leasePlay is one worker that holds every slot for slow calls, while quick tasks wait behind them.
type leasePlay struct {
	*fleet
	first *virtual.Process
	// starts has the times at which each task's calls began.
	starts map[int][]time.Duration
	// inFlight counts the calls of each process.
	inFlight     map[*virtual.Process]int
	mostInFlight int
}

func playLeases(t *testing.T, slowCall time.Duration, test func(*testing.T, *leasePlay)) {
	virtual.Play(t, 1, func(t *testing.T, world *virtual.World) {
		p := &leasePlay{starts: map[int][]time.Duration{}, inFlight: map[*virtual.Process]int{}}
		policy := throttle.Policy{Name: "api", Limits: []throttle.Limit{{Name: "slots", Concurrency: leaseSlots}}}
		p.fleet = &fleet{World: world, t: t, policy: policy, handle: func(ctx context.Context, a attempt) error {
			if a.task < leaseSlots && a.process == p.first {
				return p.call(ctx, a, slowCall)
			}
			return p.call(ctx, a, 100*ms)
		}}
		p.first = p.addWorker()
		p.RunFor(0)
		producer := p.newProducer()
		producer.Go(func() {
			for task := range leaseTasks {
				producer.enqueue(task, leaseQueue, policy.Name, throttle.Request{})
			}
		})
		p.runUntil(time.Minute, func() bool { return p.inFlight[p.first] == leaseSlots })
		p.addWorker()
		p.RunFor(time.Second)
		test(t, p)
	})
}

func (p *leasePlay) addWorker() *virtual.Process {
	return p.startWorker(0, workerSpec{handlers: 8, queues: []string{leaseQueue}})
}

func (p *leasePlay) call(ctx context.Context, a attempt, takes time.Duration) error {
	p.starts[a.task] = append(p.starts[a.task], p.Now())
	p.inFlight[a.process]++
	total := 0
	for process, calls := range p.inFlight {
		if !process.Killed() {
			total += calls
		}
	}
	p.mostInFlight = max(p.mostInFlight, total)
	err := a.sleep(ctx, takes)
	if !p.Ended() {
		p.inFlight[a.process]--
	}
	return err
}

// drains checks that every task succeeds within a time, and that only the slow tasks ran again, as often as expected.
func (p *leasePlay) drains(within time.Duration, slowTaskRuns int) {
	p.t.Helper()
	p.runUntil(within, func() bool { return p.finished(leaseQueue) == leaseTasks })
	for task := range leaseTasks {
		runs := 1
		if task < leaseSlots {
			runs = slowTaskRuns
		}
		state := p.info(task, leaseQueue).State
		if state != asynq.TaskStateCompleted || len(p.starts[task]) != runs {
			p.t.Errorf("task %d is %v after calls at %v, want it completed after %d calls", task, state, p.starts[task], runs)
		}
	}
}

func (p *leasePlay) keptToItsSlots() {
	p.t.Helper()
	if p.mostInFlight != leaseSlots {
		p.t.Errorf("%d calls were in flight at most, want %d", p.mostInFlight, leaseSlots)
	}
}

func TestKilledWorkersTasksAndSlotsComeBack(t *testing.T) {
	playLeases(t, time.Minute, func(_ *testing.T, p *leasePlay) {
		p.first.Kill()
		p.drains(timers.SlotLease+2*timers.HeartbeatEvery, 2)
		p.keptToItsSlots()
	})
}

func TestFrozenWorkerSpendsNoRetryWhenItThaws(t *testing.T) {
	playLeases(t, time.Minute, func(_ *testing.T, p *leasePlay) {
		const frozenFor = timers.TaskLease + 5*time.Second
		p.first.Freeze(frozenFor)
		p.drains(timers.SlotLease+2*timers.HeartbeatEvery, 2)
		p.RunFor(frozenFor + time.Minute)
		p.drains(0, 2)
	})
}

func TestStoppedWorkerFinishesItsSlowCalls(t *testing.T) {
	playLeases(t, 2*timers.SlotLease, func(_ *testing.T, p *leasePlay) {
		p.first.Stop()
		p.drains(2*timers.SlotLease+time.Second, 1)
		p.keptToItsSlots()
	})
}

func TestCallsInFlightKeepTheirSlotsThroughALongOutage(t *testing.T) {
	playLeases(t, 4*timers.SlotLease, func(_ *testing.T, p *leasePlay) {
		p.Redis.Restart(2 * timers.SlotLease)
		p.drains(4*timers.SlotLease+time.Second, 1)
		p.keptToItsSlots()
	})
}
