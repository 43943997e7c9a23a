// Package broker is all that Sluice knows of asynq's private layout in Redis.
//
// asynq's public API cannot wake a task at the front of its queue, defer one
// that has no retries left, or wait for Redis. This package does those things
// for asynq v0.26.0, and its tests fail if the layout changes. A script that it
// does not recognise passes through untouched.
package broker

import (
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sluice/sluice/internal/line"
)

// Ref names a task.
type Ref = line.TaskRef

func queueKey(queue, name string) string { return "asynq:{" + queue + "}:" + name }

func taskKey(t Ref) string { return queueKey(t.Queue, "t:"+t.ID) }

// script is which of asynq's scripts a call is.
type script int

const (
	other script = iota
	dequeue
	finish // done, completed or requeued
	fail   // to be retried, or archived
)

// recognise tells a script by its keys, and returns its queue.
func recognise(keys []string) (script, string) {
	if len(keys) < 4 {
		return other, ""
	}
	is := func(i int, name string) bool { return strings.HasSuffix(keys[i], "}:"+name) }
	queue := func(i int) string { return keys[i][len("asynq:{"):strings.LastIndex(keys[i], "}:")] }
	switch {
	case is(0, "pending") && is(1, "paused"):
		return dequeue, queue(0)
	case is(0, "active") && is(1, "lease"):
		return finish, queue(1)
	case is(1, "active") && (is(3, "retry") || is(3, "archived")):
		return fail, queue(1)
	}
	return other, ""
}

// Fields of asynq's task message.
const (
	fieldID        protowire.Number = 3
	fieldError     protowire.Number = 7
	fieldDeadline  protowire.Number = 9
	fieldRetention protowire.Number = 12
)

// Terms is what asynq does not tell a handler of its task.
type Terms struct {
	// Deadline is the task's own, and zero if it has none.
	Deadline time.Time
	// Unkept is set if the task's result is deleted when it succeeds.
	Unkept bool
}

func readMessage(message []byte) (id string, terms Terms) {
	terms.Unkept = true
	for len(message) > 0 {
		field, kind, tag := protowire.ConsumeTag(message)
		if tag < 0 {
			break
		}
		value := message[tag:]
		length := protowire.ConsumeFieldValue(field, kind, value)
		if length < 0 {
			break
		}
		switch field {
		case fieldID:
			id, _ = protowire.ConsumeString(value)
		case fieldDeadline:
			if seconds, _ := protowire.ConsumeVarint(value); seconds > 0 {
				terms.Deadline = time.Unix(int64(seconds), 0)
			}
		case fieldRetention:
			terms.Unkept = false
		}
		message = value[length:]
	}
	return id, terms
}

// readType returns a task's type, which is the first field of its message.
func readType(message []byte) string {
	_, _, tag := protowire.ConsumeTag(message)
	name, _ := protowire.ConsumeString(message[max(tag, 0):])
	return name
}

// errorField is bytes that, appended to a task's message, replace its last error.
func errorField(text string) []byte {
	return protowire.AppendString(protowire.AppendTag(nil, fieldError, protowire.BytesType), text)
}

// Three of asynq's log messages.
const (
	logShutdown  = "Starting graceful shutdown"
	logStop      = "Stopping processor"
	logExhausted = "Retry exhausted for task id="
)

// leaseTime is how long asynq leases a task that it has just dequeued.
const leaseTime = 30 * time.Second
