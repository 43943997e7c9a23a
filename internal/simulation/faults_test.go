package simulation

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/virtual"
)

const (
	// lossyFor is how long the network loses and repeats calls, from the start of a play.
	lossyFor = 8 * time.Second
	// stepsPerIncident is about how many steps pass between two incidents.
	stepsPerIncident = 300
	maxLatency       = 2 * ms
)

// incident is a fault that has struck one process or, with none, Redis.
type incident struct {
	process     *virtual.Process
	from, until time.Duration
	// killed is set if the process died, and stopped if it was asked to stop, as in a deploy.
	killed, stopped bool
}

// chaos strikes a play at steps that the seed picks. It always strikes the process that was about to run.
type chaos struct {
	*play
	supervisor *virtual.Process
	// left is how many incidents may yet come.
	left      int
	incidents []incident
}

func startChaos(p *play) *chaos {
	world := p.fleet.World
	random := world.Random
	c := &chaos{play: p, supervisor: world.NewProcess("supervisor"), left: random.IntN(4)}
	world.Redis.MaxLatency = pick(random, 0, maxLatency)
	world.Redis.Faults = virtual.Faults{
		LostRequests: pick(random, 0, 0.03), LostReplies: pick(random, 0, 0.03, 0.1), Repeats: pick(random, 0, 0.03, 0.1),
	}
	c.after(lossyFor, func() { world.Redis.Faults = virtual.Faults{} })
	world.BeforeStep = c.beforeStep
	return c
}

// lengthenSomeCalls gives a scenario calls that outlast a lease.
func (s *scenario) lengthenSomeCalls(world *virtual.World) {
	for range world.Random.IntN(3) {
		pick(world.Random, s.waiters...).takes = pick(world.Random, 3*time.Second, 12*time.Second)
	}
}

func (c *chaos) after(d time.Duration, f func()) {
	c.supervisor.Go(func() {
		if c.supervisor.Sleep(d) == nil {
			f()
		}
	})
}

func (c *chaos) beforeStep(process *virtual.Process) {
	world := c.fleet.World
	random := world.Random
	if c.left == 0 || process == c.supervisor || len(c.calls) == len(c.waiters) || random.IntN(stepsPerIncident) > 0 {
		return
	}
	c.left--
	lasts := pick(random, 300*ms, 4*time.Second, 12*time.Second, 35*time.Second)
	struck := incident{process: process, from: world.Now(), until: world.Now() + lasts}
	switch random.IntN(5) {
	case 0:
		process.Kill()
		struck.killed, struck.until = true, world.Now()+c.replace(process)
	case 1:
		process.Freeze(lasts)
	case 2:
		process.CutOff(lasts)
	case 3:
		world.Redis.Restart(lasts)
		struck.process = nil
	case 4:
		if !slices.Contains(c.workerProcesses, process) {
			return
		}
		process.Stop()
		struck.stopped, struck.until = true, world.Now()+c.replace(process)
	}
	c.incidents = append(c.incidents, struck)
}

// replace has a new worker or producer take a process's place, and returns how soon. Callers die with their process.
func (c *chaos) replace(process *virtual.Process) time.Duration {
	delay := pick(c.fleet.Random, 0, 2*time.Second)
	if i := slices.Index(c.workerProcesses, process); i >= 0 {
		c.workerProcesses[i] = nil
		c.after(delay, func() { c.workerProcesses[i] = c.fleet.startWorker(i, c.workers[i]) })
	}
	if process == c.producer.Process {
		c.after(delay, c.startProducer)
	}
	return delay
}

// healed is when the last fault had passed.
func (c *chaos) healed() time.Duration {
	last := lossyFor
	for _, i := range c.incidents {
		last = max(last, i.until)
	}
	return last
}
