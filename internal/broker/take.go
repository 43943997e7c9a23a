package broker

import (
	"context"
	"slices"
	"strconv"
	"time"
)

// Scan is one reader's way through a queue's pending tasks.
type Scan struct {
	Queue   string
	skipped skipped
	// beforeRescan is what had been skipped when the reader began to read the oldest tasks again.
	beforeRescan     skipped
	began, rescanned time.Time
	types            int
}

// skipped is a run of the oldest pending tasks, all of types that a reader does not want.
type skipped struct {
	oldest, newest string
	count          int
}

// A task that is put back goes among the oldest, where the skipped ones may hide it. So every
// rescanEvery a reader reads rescanDepth of them again, and every restartEvery all of them.
const (
	rescanEvery  = time.Minute
	rescanDepth  = 2000
	restartEvery = time.Hour
)

// resume decides where the next dequeue goes on from.
func (s *Scan) resume(types int) {
	switch {
	case time.Since(s.began) > restartEvery || s.types != types:
		*s = Scan{Queue: s.Queue, began: time.Now(), rescanned: time.Now(), types: types}
	case time.Since(s.rescanned) > rescanEvery:
		s.beforeRescan, s.skipped, s.rescanned = s.skipped, skipped{}, time.Now()
	case s.skipped.count >= rescanDepth && s.beforeRescan.count > s.skipped.count:
		s.skipped, s.beforeRescan = s.beforeRescan, skipped{}
	}
}

// Dequeue takes up to n pending tasks of some types, or with nil of any. It
// reports whether another try might find more.
func (c *Conn) Dequeue(ctx context.Context, s *Scan, n int, types []string) (attempts []*Attempt, more bool, err error) {
	s.resume(len(types))
	owner := c.newOwner()
	args := []any{queueKey(s.Queue, "t:"), owner, n, s.skipped.oldest, s.skipped.newest, s.skipped.count}
	for _, name := range types {
		args = append(args, textField(fieldType, name))
	}
	values, err := dequeueScript.Run(ctx, c.UniversalClient, queueKeys(s.Queue, "pending", "paused", "active", "lease"), args...).StringSlice()
	if err != nil {
		return nil, false, err
	}
	count, _ := strconv.Atoi(values[2]) // the script wrote it
	s.skipped, more = skipped{values[0], values[1], count}, values[3] == "1"
	for task := range slices.Chunk(values[4:], attemptValues) {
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
func (c *Conn) Take(ctx context.Context, queue string, ids []string) (all []Found, err error) {
	for len(all) < len(ids) && err == nil {
		var some []Found
		some, err = c.takeSome(ctx, queue, ids[len(all):])
		all = append(all, some...)
	}
	return all, err
}

// takeSome is Take for as many of the tasks as one script may read.
func (c *Conn) takeSome(ctx context.Context, queue string, ids []string) ([]Found, error) {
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
