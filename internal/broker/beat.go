package broker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/timers"
)

// asynq takes a minute or two to notice a dead worker, and then spends a retry of
// each of its tasks. So a server keeps its leases itself, and puts back the tasks
// whose leases nobody renews: the tasks of dead servers, and tasks that this server
// made active by a script whose reply was lost.

// MaxCrashes is how many of its workers' deaths fail a task.
const MaxCrashes = 3

// ErrCrashes ends a task that may be what kills its workers.
var ErrCrashes = fmt.Errorf("the task's worker died %d times while it held the task", MaxCrashes)

// redisContact is a server's record of its contact with one queue's Redis.
type redisContact struct {
	// since is when the unbroken contact began, and last when Redis last answered.
	since, last time.Time
	// seconds is Redis's time then.
	seconds int64
}

// before returns what Redis's time was d ago. It counts from Redis's last answer by this
// process's clock, so that a step of Redis's clock gets no worker taken for dead.
func (w *redisContact) before(d time.Duration) int64 {
	return w.seconds + int64((time.Since(w.last)-d)/time.Second)
}

func (w *redisContact) noteAnswer(seconds int64) {
	clockStep := time.Duration(seconds-w.before(0)) * time.Second
	if time.Since(w.last) > timers.MaxHeartbeatGap || clockStep.Abs() > timers.HeartbeatEvery {
		w.since = time.Now()
	}
	w.last, w.seconds = time.Now(), seconds
}

func (c *Conn) keepBeating(queue string) {
	var w redisContact
	for pause := time.Duration(0); !c.sched.AwaitWithin(context.Background(), c.closed, pause); {
		pause = timers.HeartbeatEvery
		if c.beat(context.Background(), queue, &w) != nil {
			pause = timers.HeartbeatEvery / 8
		}
	}
}

func (c *Conn) beat(ctx context.Context, queue string, w *redisContact) error {
	// A lease that was last extended before these times is stale. They stay 0 while
	// this server's own contact with Redis is too recent to judge anybody.
	var stranded, dead int64
	if time.Since(w.last) <= timers.MaxHeartbeatGap {
		stranded = w.before(timers.StrandedAfter)
		if time.Since(w.since) >= timers.DeadAfter-timers.HeartbeatEvery/2 {
			dead = w.before(timers.DeadAfter)
		}
	}
	args := []any{queueKey(queue, "t:"), c.name, stranded, dead, MaxCrashes, time.Now().UnixNano()}
	held := c.heldIn(queue)
	for _, a := range held {
		args = append(args, a.Ref.ID, a.owner)
	}
	values, err := beatScript.Run(ctx, c.UniversalClient, queueKeys(queue, "lease", "active", "pending", "retry"), args...).StringSlice()
	if err != nil {
		return err
	}
	var seconds int64
	_, _ = fmt.Sscan(values[0], &seconds) // Redis wrote it
	w.noteAnswer(seconds)
	for pair := range slices.Chunk(values[1:], 2) {
		finding, task := pair[0], Ref{Queue: queue, ID: pair[1]}
		switch finding {
		case "lost":
			c.cancelLost(ctx, task, held)
		case "fatal":
			// If this fails, the task returns in a minute and its count starts again.
			err := Fail(ctx, c.UniversalClient, task, ErrCrashes.Error())
			c.options.OnCrash(task, err == nil)
		default:
			c.options.OnCrash(task, false)
		}
	}
	return nil
}

// heldIn lists the attempts to extend. It abandons the attempts for which asynq will
// write nothing, because asynq's own lease ran out while the process stood still.
func (c *Conn) heldIn(queue string) (held []*Attempt) {
	var expired []Ref
	c.mu.Lock()
	for _, a := range slices.SortedFunc(maps.Keys(c.held), byTaskAndOwner) {
		switch {
		case a.Ref.Queue != queue:
		case c.running[a.Ref] == a && time.Since(a.leased) > timers.TaskLease:
			expired = append(expired, a.Ref)
		default:
			held = append(held, a)
		}
	}
	c.mu.Unlock()
	for _, task := range expired {
		c.Abandon(task)
	}
	return held
}

func byTaskAndOwner(a, b *Attempt) int {
	return cmp.Or(cmp.Compare(a.Ref.ID, b.Ref.ID), cmp.Compare(a.owner, b.owner))
}

// cancelLost has asynq cancel the handler of an attempt that is no longer this
// server's, through a channel that only this server hears. Each beat repeats the message.
func (c *Conn) cancelLost(ctx context.Context, task Ref, asked []*Attempt) {
	c.mu.Lock()
	lost := false
	for _, a := range asked {
		if c.running[task] == a {
			a.lost, lost = true, true
		}
	}
	c.mu.Unlock()
	if lost {
		c.Publish(ctx, c.cancelChannel(), task.ID)
	}
}

func (c *Conn) cancelChannel() string { return cancelChannel + ":" + c.name }
