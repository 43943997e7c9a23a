package broker

import (
	"context"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/sched"
)

// Attempt is a task that this server has made active. It must be given to Start or to Defer.
type Attempt struct {
	Ref  Ref
	Type string
	// Deadline is the task's deadline, or zero if the task has none.
	Deadline time.Time
	// ResultDiscarded is set if the task's result is deleted when it succeeds.
	ResultDiscarded bool
	// Interrupted is set if the task's last attempt was cut short, as by a crash.
	Interrupted bool
	// Note is the task's note as the attempt began, and Cancelled is set if Cancel had been called by then.
	Note      []byte
	Cancelled bool

	conn         *Conn
	dropsPayload bool
	message      []byte
	owner        string
	crashes      int
	ended        func()
	number       int64 // counts the attempts that the server has started

	// Conn.mu guards the rest.
	leased   time.Time // when asynq last knew its lease to be good
	returnAt time.Time // when the task should return, if it is deferred
	lost     bool      // another server has taken the task over
	// noteOnFailure and tenant are what ReplaceNoteOnFailure and NoteTenant were given.
	noteOnFailure []byte
	tenant        string
}

// attemptValues is how many values lua/lease.lua gives for an attempt.
const attemptValues = 5

func (c *Conn) newOwner() string { return c.name + strconv.FormatInt(c.serial.Add(1), 36) }

// hold begins to keep a task's lease.
func (c *Conn) hold(queue, owner string, values []string) *Attempt {
	a := &Attempt{Ref: Ref{Queue: queue}, message: []byte(values[0]), Interrupted: values[2] == "1", owner: owner, leased: time.Now()}
	a.crashes, _ = strconv.Atoi(values[1]) // the script wrote it
	a.conn, a.Note, a.Cancelled = c, []byte(values[3]), values[4] == "1"
	a.readMessage()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held[a] = true
	return a
}

// Start hands a task to asynq, which must have a handler free. ended is called when
// asynq is done with the task, or at once if the task has to wait after all.
func (c *Conn) Start(a *Attempt, ended func()) {
	// A server runs only one task at a time that is one crash from failing. So a task that
	// kills its workers does not take with it the tasks that shared its earlier crashes.
	lastChance := a.crashes == MaxCrashes-1
	c.mu.Lock()
	a.ended = ended
	waits := c.running[a.Ref] != nil || lastChance && c.isolated != nil
	if !waits {
		c.started++
		c.running[a.Ref], a.number = a, c.started
		if lastChance {
			c.isolated = a
		}
	}
	c.mu.Unlock()
	if waits {
		back := time.Now().Add(sched.Between(time.Second, 2*time.Second))
		c.sched.GoIn(&c.background, func() { c.Defer(a, back, "sluice: deferred after a crash") })
		return
	}
	c.ready <- a
}

// Defer puts a task back, to return at a time, without counting an attempt.
func (c *Conn) Defer(a *Attempt, back time.Time, reason string) {
	defer c.release(a)
	c.writeDeferral(context.Background(), a, withError(a.message, reason), back)
}

// Running returns the attempt that asynq is making at a task, or nil.
func (c *Conn) Running(t Ref) *Attempt {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.running[t]
}

// DeferOnFailure has a task that asynq is about to retry or archive come back at a time instead.
func (c *Conn) DeferOnFailure(t Ref, back time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if a := c.running[t]; a != nil {
		a.returnAt = back
	}
}

// Lost reports whether a task's attempt no longer counts, since this server was taken for dead.
func (c *Conn) Lost(t Ref) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.running[t] == nil || c.running[t].lost
}

// Abandon forgets a task for which asynq will write nothing. The next beats put it back.
func (c *Conn) Abandon(t Ref) {
	if a, _ := c.finish(t); a != nil {
		c.release(a)
	}
}

// finish notes that asynq is done with a task, and returns the time at which the task comes back, if it is deferred.
func (c *Conn) finish(t Ref) (a *Attempt, back time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a = c.running[t]
	if a == nil {
		return nil, back
	}
	delete(c.running, t)
	return a, a.returnAt
}

func (c *Conn) release(a *Attempt) {
	c.mu.Lock()
	delete(c.held, a)
	if c.isolated == a {
		c.isolated = nil
	}
	ended := a.ended
	c.mu.Unlock()
	if ended != nil {
		ended()
	}
}
