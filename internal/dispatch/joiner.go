package dispatch

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/script"
)

// A script costs Redis nearly the same for one task as for ten. So a task waits a
// moment before it joins the line, but only while other tasks are being stored.
const (
	joinWithin = 2 * time.Millisecond
	maxJoined  = 64
)

// joiner gives places to the tasks that one producer enqueues at the same time.
type joiner struct {
	line *line.Line

	mu     sync.Mutex
	coming int
	batch  *joinBatch
}

type joinBatch struct {
	tasks      []line.Task
	full, done chan struct{}
	probes     []script.Probe
	err        error
}

// expect says that a task is being stored. Either join or withdraw must follow.
func (j *joiner) expect() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.coming++
}

func (j *joiner) withdraw() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.arrived()
}

func (j *joiner) arrived() {
	j.coming--
	if j.batch != nil && (j.coming == 0 || len(j.batch.tasks) == maxJoined) {
		close(j.batch.full)
		j.batch = nil
	}
}

func (j *joiner) join(t line.Task) (script.Probe, error) {
	j.mu.Lock()
	if j.batch == nil {
		j.batch = &joinBatch{full: make(chan struct{}), done: make(chan struct{})}
	}
	g, index := j.batch, len(j.batch.tasks)
	g.tasks = append(g.tasks, t)
	j.arrived()
	j.mu.Unlock()
	if index == 0 {
		j.send(g)
	}
	j.line.Scheduler().Await(context.Background(), g.done)
	if index >= len(g.probes) {
		return script.Probe{}, g.err
	}
	return g.probes[index], nil
}

func (j *joiner) send(g *joinBatch) {
	j.line.Scheduler().AwaitWithin(context.Background(), g.full, joinWithin)
	j.mu.Lock()
	if j.batch == g {
		j.batch = nil
	}
	j.mu.Unlock()
	g.probes, g.err = j.line.Join(g.tasks...)
	close(g.done)
}
