package virtual

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/sched"
)

// Process is one program of the fleet. It is that program's Redis client, and the driver of its goroutines.
type Process struct {
	*redis.Client
	Name string

	world *World
	index int
	ctx   context.Context
	stop  context.CancelFunc

	killed                   bool
	frozenUntil, cutOffUntil time.Time
}

var _ sched.Driver = (*Process)(nil)

// NewProcess returns a process with no goroutines yet.
func (w *World) NewProcess(name string) *Process {
	// The client never connects: its hook takes every command.
	p := &Process{Client: redis.NewClient(clientOptions(nil)), Name: name, world: w, index: len(w.processes)}
	p.AddHook(link{p})
	p.ctx, p.stop = context.WithCancel(context.Background())
	w.processes = append(w.processes, p)
	return p
}

// Suspend implements sched.Driver.
func (p *Process) Suspend(label string) (resume func()) {
	ticket := p.world.newTicket()
	return func() { p.world.park(goroutine{process: p, label: label, ticket: ticket}) }
}

// Subscribe connects straight to Redis, since a subscription passes no hook.
func (p *Process) Subscribe(ctx context.Context, channels ...string) *redis.PubSub {
	return p.world.Redis.Client.Subscribe(ctx, channels...)
}

// Context ends when the process is asked to stop, or the world ends.
func (p *Process) Context() context.Context { return p.ctx }

// Go starts a goroutine of the process.
func (p *Process) Go(f func()) { sched.Of(p).GoIn(&p.world.running, f) }

// Sleep is for a goroutine of the process. It returns early only when the process's context ends.
func (p *Process) Sleep(d time.Duration) error { return sched.Of(p).Sleep(p.ctx, d) }

// Stop ends the process's context, as SIGTERM would.
func (p *Process) Stop() {
	p.world.Note("%s is asked to stop", p.Name)
	p.stop()
}

// Kill is kill -9: none of the process's goroutines takes another step.
func (p *Process) Kill() {
	p.world.Note("%s is killed", p.Name)
	p.killed = true
}

// Killed reports whether the process is dead.
func (p *Process) Killed() bool { return p.killed }

// Freeze is SIGSTOP, with SIGCONT after a time.
func (p *Process) Freeze(d time.Duration) {
	p.world.Note("%s is frozen for %v", p.Name, d)
	p.frozenUntil = time.Now().Add(d)
}

// CutOff keeps this process alone from Redis for a time.
func (p *Process) CutOff(d time.Duration) {
	p.world.Note("%s is cut off for %v", p.Name, d)
	p.cutOffUntil = time.Now().Add(d)
}

func (p *Process) canRun() bool { return !p.killed && !time.Now().Before(p.frozenUntil) }
