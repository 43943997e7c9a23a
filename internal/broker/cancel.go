package broker

import (
	"context"
	"errors"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

// Cancellation is what Cancel has done to a task.
type Cancellation string

// The cancellations, as lua/cancel.lua names them.
const (
	// Deleted is for a task that had yet to run. Its place in line is for the caller to free.
	Deleted Cancellation = "deleted"
	// Asked is for a task whose job is at the provider. A worker will cancel the job, and then delete the task.
	Asked Cancellation = "asked"
	// AskedBefore is for a task that an earlier cancel has left Asked or Finishing.
	AskedBefore Cancellation = "asked before"
	// Finishing is for a task whose call is in flight, and that will make no other.
	Finishing Cancellation = "finishing"
	// TooLate is for a task whose call is in flight, or that has ended.
	TooLate Cancellation = "late"
	NoTask  Cancellation = "missing"
)

// Cancel deletes a task that waits, or asks for its job to be cancelled.
func Cancel(ctx context.Context, rdb redis.UniversalClient, t Ref) (Cancellation, error) {
	return cancel(ctx, rdb, t, false)
}

// CancelEvenRunning is Cancel that also sees that a running task is not tried again.
func CancelEvenRunning(ctx context.Context, rdb redis.UniversalClient, t Ref) (Cancellation, error) {
	return cancel(ctx, rdb, t, true)
}

// cancelField is CANCEL in lua/lease.lua.
const cancelField = "sluice-v3-cancel"

// IsCancelled reports whether a task that still exists has been asked to stop.
func IsCancelled(ctx context.Context, rdb redis.UniversalClient, t Ref) (bool, error) {
	return rdb.HExists(ctx, taskKey(t), cancelField).Result()
}

func cancel(ctx context.Context, rdb redis.UniversalClient, t Ref, evenRunning bool) (Cancellation, error) {
	keys := append([]string{taskKey(t)}, queueKeys(t.Queue, "retry", "pending")...)
	answer, err := cancelScript.Run(ctx, rdb, keys, t.ID, outPrefix, time.Now().UnixNano(), evenRunning).Text()
	if err != nil || Cancellation(answer) != Deleted {
		return Cancellation(answer), err
	}
	err = inspect(ctx, rdb, t.Queue, func(i *asynq.Inspector) error { return i.DeleteTask(t.Queue, t.ID) })
	switch {
	case errors.Is(err, asynq.ErrTaskNotFound):
		return NoTask, nil
	case err != nil:
		return TooLate, nil // asynq refuses to delete a task that has started meanwhile
	}
	return Deleted, nil
}
