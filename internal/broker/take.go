package broker

import (
	"context"
	"slices"
	"time"
)

// Scan is one reader's way through a queue's pending tasks.
type Scan struct {
	Queue string
	// lastSkipped is the newest task that this reader has skipped for its type. Every older task was skipped too.
	lastSkipped string
	began       time.Time
	types       int
}

// rescanEvery bounds how long a task can stay hidden among the tasks that were skipped.
const rescanEvery = time.Minute

// Dequeue takes up to n pending tasks of some types, or with nil of any. It
// reports whether another try might find more.
func (c *Conn) Dequeue(ctx context.Context, s *Scan, n int, types []string) (attempts []*Attempt, more bool, err error) {
	if time.Since(s.began) > rescanEvery || s.types != len(types) {
		s.lastSkipped, s.began, s.types = "", time.Now(), len(types)
	}
	owner := c.newOwner()
	args := append(make([]any, 0, 4+len(types)), queueKey(s.Queue, "t:"), owner, n, s.lastSkipped)
	for _, name := range types {
		args = append(args, textField(fieldType, name))
	}
	values, err := dequeueScript.Run(ctx, c.UniversalClient, queueKeys(s.Queue, "pending", "paused", "active", "lease"), args...).StringSlice()
	if err != nil {
		return nil, false, err
	}
	s.lastSkipped, more = values[0], values[1] == "1"
	for task := range slices.Chunk(values[2:], attemptValues) {
		attempts = append(attempts, c.hold(s.Queue, owner, task))
	}
	return attempts, more, nil
}

// Finding is what Take found of a task.
type Finding string

// The findings, as lua/take.lua names them.
const (
	Taken Finding = "taken"
	// Paused is a task whose queue is paused.
	Paused Finding = "paused"
	// Running is a task that a worker holds, and may be about to defer.
	Running Finding = "running"
	// Gone is a task that is finished or deleted.
	Gone Finding = "gone"
)

// Found is a finding, with its attempt if the task was taken.
type Found struct {
	Finding Finding
	Attempt *Attempt
}

// Take makes active those of a queue's tasks that wait. It never runs a finished task again.
func (c *Conn) Take(ctx context.Context, queue string, ids []string) ([]Found, error) {
	owner := c.newOwner()
	keys, args := queueKeys(queue, "paused", "active", "lease", "pending", "retry", "scheduled"), []any{owner, LineHeader}
	for _, id := range ids {
		keys = append(keys, taskKey(Ref{Queue: queue, ID: id}))
		args = append(args, id)
	}
	values, err := takeScript.Run(ctx, c.UniversalClient, keys, args...).StringSlice()
	var all []Found
	for len(values) > 0 {
		found := Found{Finding: Finding(values[0])}
		values = values[1:]
		if found.Finding == Taken {
			found.Attempt, values = c.hold(queue, owner, values), values[attemptValues:]
		}
		all = append(all, found)
	}
	return all, err
}
