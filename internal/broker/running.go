package broker

import "time"

type runningTask struct {
	since time.Time
	Terms
}

func (c *Conn) noteRunning(queue, message string) {
	id, terms := readMessage([]byte(message))
	c.mu.Lock()
	defer c.mu.Unlock()
	// asynq writes nothing for a task whose lease has run out, so one may linger here.
	if len(c.running) >= c.options.Concurrency {
		oldest, since := Ref{}, time.Now()
		for task, r := range c.running {
			if r.since.Before(since) {
				oldest, since = task, r.since
			}
		}
		delete(c.running, oldest)
	}
	c.running[Ref{Queue: queue, ID: id}] = runningTask{time.Now(), terms}
	c.woken, c.hits, c.misses, c.polled = max(c.woken-1, 0), c.hits+1, 0, true
}

// noteMiss reports whether every queue has now been found empty.
func (c *Conn) noteMiss() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.polled, c.hits = true, 0
	if c.misses++; c.misses < len(c.options.Queues) {
		return false
	}
	c.misses, c.woken = 0, 0
	return true
}

// noteEnding returns when a task that is spared should come back.
func (c *Conn) noteEnding(t Ref) (back time.Time, spared bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	back, spared = c.spared[t]
	delete(c.spared, t)
	delete(c.running, t)
	c.ending[t]++
	return back, spared
}

func (c *Conn) noteEnded(t Ref) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ending[t]--; c.ending[t] == 0 {
		delete(c.ending, t)
	}
}

// Woke tells the server that tasks have been put at the front of their queues.
func (c *Conn) Woke(n int) {
	c.mu.Lock()
	c.woken, c.misses, c.polled = c.woken+n, 0, false
	c.mu.Unlock()
	select {
	case c.nudge <- struct{}{}:
	default:
	}
}

// Room is how many more tasks to wake, if at most some more may sleep. A server
// that is full of other work has room for one each time that it takes a task.
func (c *Conn) Room(sleepers int) int {
	if c.Stopping() || sleepers <= 0 {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	room := min(c.options.Concurrency-len(c.running), sleepers) - c.woken
	if room <= 0 && c.polled && c.woken == 0 {
		return 1
	}
	return max(room, 0)
}

// Concurrency is how many tasks the server runs at once.
func (c *Conn) Concurrency() int { return c.options.Concurrency }

// Terms returns those of a running task.
func (c *Conn) Terms(t Ref) Terms {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.running[t].Terms
}

// Spare has a task that asynq is about to retry or archive come back at a time instead.
func (c *Conn) Spare(t Ref, back time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.spared[t] = back
}

// Abandon forgets a task for which asynq will write nothing.
func (c *Conn) Abandon(t Ref) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.running, t)
}
