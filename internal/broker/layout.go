// Package broker is all that Sluice knows of asynq's private layout in Redis.
//
// asynq's public API cannot run a waiting task at once, defer one
// that has no retries left, or wait for Redis. This package does those things
// for asynq v0.26.0, and its tests fail if the layout changes. Any other
// version must pass a self-test first; see Compatible.
package broker

import (
	"strings"

	"github.com/sluice/sluice/internal/line"
)

// Ref names a task.
type Ref = line.TaskRef

func queueKey(queue, name string) string { return "asynq:{" + queue + "}:" + name }

func taskKey(t Ref) string { return queueKey(t.Queue, "t:"+t.ID) }

func queueKeys(queue string, names ...string) []string {
	keys := make([]string, len(names))
	for i, name := range names {
		keys[i] = queueKey(queue, name)
	}
	return keys
}

// PendingKey names the list of a queue's tasks that are ready to run.
func PendingKey(queue string) string { return queueKey(queue, "pending") }

// splitKey undoes queueKey.
func splitKey(key string) (queue, name string) {
	queue, name, _ = strings.Cut(strings.TrimPrefix(key, "asynq:{"), "}:")
	return queue, name
}

// scriptKind is which of asynq's scripts a call is.
type scriptKind int

const (
	other scriptKind = iota
	dequeue
	listExpired
	finish // done, completed or requeued
	fail   // to be retried, or archived
)

// recognise tells a script by its keys, and returns its queue.
func recognise(keys []string) (scriptKind, string) {
	var queue string
	var names [4]string
	for i, key := range keys[:min(len(keys), len(names))] {
		queue, names[i] = splitKey(key)
	}
	switch {
	case names == [4]string{"pending", "paused", "active", "lease"}:
		return dequeue, queue
	case names == [4]string{"lease"}:
		return listExpired, queue
	case names[0] == "active" && names[1] == "lease" && names[3] != "":
		return finish, queue
	case names[1] == "active" && names[2] == "lease" && (names[3] == "retry" || names[3] == "archived"):
		return fail, queue
	}
	return other, ""
}

// cancelChannel is where asynq's servers hear which task to cancel.
const cancelChannel = "asynq:cancel"

// Three of asynq's log messages.
const (
	logShutdown  = "Starting graceful shutdown"
	logStop      = "Stopping processor"
	logExhausted = "Retry exhausted for task id="
)
