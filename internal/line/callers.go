package line

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/internal/script"
)

const (
	// maxCallers is the most callers that one pull admits.
	maxCallers = 64
	// retryEvery is the pause after Redis has failed.
	retryEvery = 250 * time.Millisecond
)

// caller is a goroutine that waits in line.
type caller struct {
	// answered is closed once turn is set. A zero Turn tells the caller to ask again.
	answered chan struct{}
	turn     Turn
	// placed is when the caller was given its place, and zero before.
	placed time.Time
}

// callers holds the waiting callers of one process. One goroutine pulls for all of them, so
// their number costs Redis nothing. The line keeps their places only while those pulls go on.
type callers struct {
	// queue stands where a task's queue would, at the start of the names of the callers' classes.
	queue string

	mu sync.Mutex
	// line is the one under whose config the callers are pulled.
	line    *Line
	waiting map[string]*caller
	placed  int
	puller  *Puller // nil while no caller has a place
}

func newCallers(l *Line) *callers {
	c := &callers{queue: "@" + l.NewID()}
	c.moveTo(l)
	return c
}

func (c *callers) moveTo(l *Line) {
	c.mu.Lock()
	c.line = l
	c.mu.Unlock()
	l.OnFreed(c.freed)
	c.freed()
}

func (c *callers) currentLine() *Line {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.line
}

func (c *callers) freed() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.puller != nil {
		sched.Signal(c.puller.freed)
	}
}

// expect registers a caller before the caller asks, since a pull may hand over its turn before the reply to its question comes.
func (c *callers) expect(name string) *caller {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiting == nil {
		c.waiting = map[string]*caller{}
	}
	c.waiting[name] = &caller{answered: make(chan struct{})}
	return c.waiting[name]
}

// place notes that a caller is in line.
func (c *callers) place(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiting[name] == nil {
		return
	}
	c.waiting[name].placed = time.Now()
	c.placed++
	if c.puller != nil {
		c.puller.Wake()
		return
	}
	c.puller = c.line.newPuller()
	puller := c.puller
	c.line.Scheduler().Go(func() { c.pull(puller) })
}

// answer ends a caller's wait. It reports whether the caller was still waiting.
func (c *callers) answer(name string, turn Turn) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	w := c.waiting[name]
	if w == nil {
		return false
	}
	delete(c.waiting, name)
	w.turn = turn
	close(w.answered)
	if !w.placed.IsZero() {
		c.placed--
		if c.placed == 0 {
			sched.Signal(c.puller.freed)
		}
	}
	return true
}

// placedCount returns how many callers have a place. With none, the puller is retired.
func (c *callers) placedCount() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.placed == 0 {
		c.puller = nil
	}
	return c.placed
}

// placedBefore lists the callers that had places at t, if there are more of them than ifOver.
// A pull that left at t and found only ifOver waiters shows that Redis has lost some places.
func (c *callers) placedBefore(t time.Time, ifOver int64) (names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if int64(c.placed) <= ifOver {
		return nil
	}
	for name, w := range c.waiting {
		if !w.placed.IsZero() && w.placed.Before(t) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	if int64(len(names)) <= ifOver {
		return nil
	}
	return names
}

func (c *callers) pull(p *Puller) {
	request := script.PullRequest{Queues: []script.Queue{{Name: c.queue}}}
	for room := c.placedCount(); room > 0; room = c.placedCount() {
		request.Room, request.ExtraRoom = min(room, maxCallers), max(room-maxCallers, 0)
		p.line = c.currentLine()
		reply, err := p.pull(request)
		for _, pulled := range reply.Turns {
			turn := p.pulledTurn(pulled)
			wasWaiting := c.answer(pulled.Name, turn)
			if !wasWaiting && turn.Permit != nil {
				_ = turn.Permit.Cancel(context.Background()) // what is not given back is only lost quota
			}
		}
		if err == nil {
			p.Confirm()
		} else {
			reply.Next = retryEvery
		}
		// The callers ask again if Redis has lost their places, or if Redis is away and the policy has a stand-in.
		if reply.Waiting >= 0 && (err == nil || p.line.Spec().Outage != limit.OutageHold) {
			for _, name := range c.placedBefore(p.pulledAt, reply.Waiting) {
				c.answer(name, Turn{})
			}
		}
		p.Rest(context.Background(), reply.Next)
	}
	request.Room, request.ExtraRoom = 0, 0
	_, _ = p.pull(request) // it confirms the last pull, and withdraws the room
}
