package broker

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// longestIdle bounds what a change in asynq's layout or log could delay.
	longestIdle = 5 * time.Second
	// mostAhead is the most tasks that one round trip dequeues.
	mostAhead = 8
)

func (c *Conn) dequeue(ctx context.Context, queue string, run runner) *redis.Cmd {
	c.start()
	select {
	case cmd := <-c.ahead:
		return cmd
	default:
	}
	select {
	case <-c.nudge: // this dequeue sees what the nudge was for
	default:
	}
	cmd := c.take(ctx, queue, run)
	switch err := cmd.Err(); {
	case errors.Is(err, redis.Nil):
		if c.noteMiss() {
			c.idle(ctx)
		}
	case err != nil && !missingScript(err):
		c.wait(time.Second/4, nil)
	}
	return cmd
}

// take dequeues a task, and with it others that asynq is about to ask for.
func (c *Conn) take(ctx context.Context, queue string, run runner) *redis.Cmd {
	c.taking.Lock()
	defer c.taking.Unlock()
	var cmds []*redis.Cmd
	if n := c.wanted(); n == 1 {
		cmds = append(cmds, run(ctx, c.UniversalClient))
	} else {
		trip := c.Pipeline()
		for range n {
			cmds = append(cmds, run(ctx, trip))
		}
		_, _ = trip.Exec(ctx) // each has its own error
	}
	for _, cmd := range cmds {
		if message, err := cmd.Text(); err == nil {
			c.noteRunning(queue, message)
			c.ahead <- cmd
		}
	}
	select {
	case cmd := <-c.ahead:
		return cmd
	default:
		return cmds[0]
	}
}

// wanted is how many tasks are likely there, and have a free worker. With
// several queues it is one, since asynq chooses among them for each task.
func (c *Conn) wanted() int {
	if len(c.options.Queues) > 1 || c.Stopping() {
		return 1
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	free := c.options.Concurrency - len(c.running) - len(c.ending)
	return max(min(max(c.woken, c.hits/8), free, mostAhead), 1)
}

// handOver gives asynq, which is about to stop asking, time to take what is ahead.
func (c *Conn) handOver() {
	c.taking.Lock()
	left := len(c.ahead)
	c.taking.Unlock()
	for start := time.Now(); left > 0 && time.Since(start) < 5*time.Second; left = len(c.ahead) {
		time.Sleep(time.Millisecond)
	}
}

// idle returns when a dequeue is worth another try. To look at the queues costs
// Redis a fraction of what that does.
func (c *Conn) idle(ctx context.Context) {
	for start := time.Now(); time.Since(start) < longestIdle && c.wait(c.options.Poll/2+rand.N(c.options.Poll), c.nudge); {
		for _, queue := range c.options.Queues {
			if n, err := Pending(ctx, c.UniversalClient, queue); n > 0 || err != nil {
				return
			}
		}
	}
}

// wait reports whether the time has passed with nothing else happening.
func (c *Conn) wait(d time.Duration, nudge <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-nudge:
	case <-c.stopping:
	}
	return false
}
