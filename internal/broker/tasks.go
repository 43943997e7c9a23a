package broker

import (
	"context"
	"errors"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

// LineHeader marks a task that is scheduled only in order to wait in line.
const LineHeader = "sluice-v1-line"

// RequestHeader has what a task asks of the limiter, as JSON.
const RequestHeader = "sluice-v1-request"

// DropPayloadHeader marks a task whose payload nothing needs once the task has succeeded.
const DropPayloadHeader = "sluice-v3-drop-payload"

// IsPaused reports whether a queue is paused.
func IsPaused(ctx context.Context, rdb redis.UniversalClient, queue string) (bool, error) {
	n, err := rdb.Exists(ctx, queueKey(queue, "paused")).Result()
	return n == 1, err
}

// Types reads the type of each task, or "" for one that is gone.
func Types(ctx context.Context, rdb redis.UniversalClient, tasks []Ref) ([]string, error) {
	messages, err := readField(ctx, rdb, tasks, "msg")
	for i, message := range messages {
		messages[i] = readType([]byte(message))
	}
	return messages, err
}

// readField reads one field of many tasks in one round trip. It is "" for a task that is gone.
func readField(ctx context.Context, rdb redis.UniversalClient, tasks []Ref, name string) ([]string, error) {
	cmds := make([]*redis.StringCmd, len(tasks))
	pipe := rdb.Pipeline()
	for i, t := range tasks {
		cmds[i] = pipe.HGet(ctx, taskKey(t), name)
	}
	if _, err := pipe.Exec(ctx); err != nil && !errors.Is(err, redis.Nil) {
		return nil, err
	}
	values := make([]string, len(tasks))
	for i, cmd := range cmds {
		if err := cmd.Err(); err != nil && !errors.Is(err, redis.Nil) {
			return nil, err
		}
		values[i] = cmd.Val()
	}
	return values, nil
}

// Fail archives a waiting task with a reason. It leaves a task in any other state alone.
func Fail(ctx context.Context, rdb redis.UniversalClient, t Ref, reason string) error {
	waiting, err := explainScript.Run(ctx, rdb, []string{taskKey(t)}, textField(fieldError, reason)).Bool()
	if err != nil || !waiting {
		return err
	}
	return inspect(ctx, rdb, t.Queue, func(i *asynq.Inspector) error { return i.ArchiveTask(t.Queue, t.ID) })
}

// Wake makes a scheduled task pending now. Unlike asynq's RunTask, it never runs a task again that has finished meanwhile.
func Wake(ctx context.Context, rdb redis.UniversalClient, t Ref) error {
	keys := append([]string{taskKey(t)}, queueKeys(t.Queue, "scheduled", "pending")...)
	return wakeScript.Run(ctx, rdb, keys, t.ID, time.Now().UnixNano()).Err()
}

// Pending counts a queue's tasks that are ready to run.
func Pending(ctx context.Context, rdb redis.UniversalClient, queue string) (int64, error) {
	return rdb.LLen(ctx, PendingKey(queue)).Result()
}

// Phase is how far a task has come.
type Phase int

// The phases.
const (
	Missing Phase = iota
	Unfinished
	Finished // completed or archived
)

// Phases reads the phase of many tasks in one round trip, without their payloads.
func Phases(ctx context.Context, rdb redis.UniversalClient, tasks []Ref) ([]Phase, error) {
	states, err := readField(ctx, rdb, tasks, "state")
	phases := make([]Phase, len(states))
	for i, state := range states {
		switch state {
		case "":
		case "completed", "archived":
			phases[i] = Finished
		default:
			phases[i] = Unfinished
		}
	}
	return phases, err
}

// DropQueue deletes a queue that no worker serves, with the tasks that a dead worker left running.
func DropQueue(ctx context.Context, rdb redis.UniversalClient, queue string) error {
	ids, err := rdb.LRange(ctx, queueKey(queue, "active"), 0, -1).Result()
	if err != nil {
		return err
	}
	keys := []string{queueKey(queue, "active"), queueKey(queue, "processed"), queueKey(queue, "failed")}
	for _, id := range ids {
		keys = append(keys, taskKey(Ref{Queue: queue, ID: id}))
	}
	if err := rdb.Del(ctx, keys...).Err(); err != nil {
		return err
	}
	if err := asynq.NewInspectorFromRedisClient(rdb).DeleteQueue(queue, true); !errors.Is(err, asynq.ErrQueueNotFound) {
		return err
	}
	return nil
}
