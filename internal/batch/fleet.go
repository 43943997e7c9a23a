package batch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/sched"
)

const (
	// fleetWindow is well under the 10,000 tasks that asynq's archive keeps.
	// Where more jobs than that can run, it grows up to maxFleetWindow.
	fleetWindow, maxFleetWindow = 2000, 4000
	pollEvery                   = 250 * time.Millisecond
	// outageEndured is how long a run waits for Redis before it gives up.
	outageEndured = 5 * time.Minute

	taskVanished = "task_vanished"
)

// fleet leaves the calls to workers, and collects their results from Redis.
type fleet struct{ *run }

func (f *fleet) prepare(ctx context.Context, retried []input.Digest) (string, int, error) {
	// A run that was killed may have left the failures that are now to run again.
	for _, sum := range retried {
		_ = asynq.NewInspectorFromRedisClient(f.Redis).DeleteTask(f.API.Queue, f.taskID(sum))
	}
	return f.API.Queue, min(fleetWindow+f.jobsAtOnce(), maxFleetWindow), f.Redis.Del(ctx, cancelledKey(f.state.Batch)).Err()
}

func (f *fleet) recall(ctx context.Context, sum input.Digest) (bool, error) {
	id := f.taskID(sum)
	task := broker.Ref{Queue: f.queue, ID: id}
	phases, err := broker.Phases(ctx, f.Redis, []broker.Ref{task})
	if err != nil || phases[0] == broker.Missing {
		return false, err
	}
	note, err := broker.ReadNote(ctx, f.Redis, task)
	if err != nil {
		return false, err
	}
	// asynq refuses to delete a task that is running.
	if phases[0] == broker.Finished || broker.IsOut(note) || asynq.NewInspectorFromRedisClient(f.Redis).DeleteTask(f.queue, id) != nil {
		return true, nil
	}
	return false, line.Of(f.Limiter).Leave(ctx, task)
}

func (r *run) outstanding() []broker.Ref {
	ids := r.window.sentIDs()
	tasks := make([]broker.Ref, len(ids))
	for i, id := range ids {
		tasks[i] = broker.Ref{Queue: r.queue, ID: id}
	}
	return tasks
}

func (f *fleet) collect(ctx context.Context) error {
	answered := time.Now()
	for pause := 20 * time.Millisecond; sched.Sleep(ctx, pause) == nil; pause = min(2*pause, pollEvery) {
		n, err := f.poll(ctx)
		if err == nil {
			answered = time.Now()
		} else if time.Since(answered) > outageEndured {
			return fmt.Errorf("cannot collect results: %w", err)
		}
		if n > fleetWindow/8 {
			pause = 0
		}
		pause = max(pause, 10*time.Millisecond)
	}
	return nil
}

func (f *fleet) finish(ctx context.Context, cause error) error {
	// The fleet would go on paying for rows that are sure to fail.
	if errors.Is(cause, errAllMiss) || errors.Is(cause, errUnsaved) {
		for _, id := range f.window.sentIDs() {
			if _, err := f.recall(ctx, f.window.find(id).Sum); err != nil {
				return err
			}
		}
	}
	if f.window.size() > 0 || f.summary.done() < f.summary.Rows {
		return nil
	}
	f.state.OnFleet = false
	return f.state.save()
}

// endingOf reads a task that is missing or has finished. It reports false if that must be tried again.
func (f *fleet) endingOf(ctx context.Context, task broker.Ref, phase broker.Phase) (ending, bool) {
	if phase == broker.Missing && f.isCancelled(f.window.find(task.ID)) {
		return ending{id: task.ID, result: cancelledRow}, true
	}
	if phase == broker.Missing {
		return ending{id: task.ID, result: httptask.Failed(taskVanished, "the task is no longer in Redis: it was cancelled or deleted, or lost with Redis's data")}, true
	}
	info, err := broker.Info(ctx, f.Redis, task)
	if err != nil || info.State != asynq.TaskStateCompleted && info.State != asynq.TaskStateArchived {
		return ending{}, false
	}
	e := ending{id: task.ID, result: httptask.ResultOf(info), retried: info.Retried}
	if !e.result.OK() {
		e.note, err = broker.ReadNote(ctx, f.Redis, task)
	}
	return e, err == nil
}

// poll writes the lines of tasks that have ended, and deletes them once those are on the disk.
func (f *fleet) poll(ctx context.Context) (int, error) {
	tasks := f.outstanding()
	phases, err := broker.Phases(ctx, f.Redis, tasks)
	if err != nil {
		return 0, err
	}
	// The cancels are read second, so that a cancelled task is never taken to have vanished.
	cancelled, err := f.Redis.Exists(ctx, cancelledKey(f.state.Batch)).Result()
	if err != nil {
		return 0, err
	} else if cancelled == 1 {
		f.stop(errCancelled)
		return 0, nil
	}
	if _, err := f.followCancels(ctx, tasks); err != nil {
		return 0, err
	}
	written := map[string]func(){}
	for i, task := range tasks {
		if phases[i] == broker.Unfinished {
			continue
		}
		e, isRead := f.endingOf(ctx, task, phases[i])
		if !isRead {
			continue
		}
		afterSync, err := f.conclude(e)
		if err != nil {
			break
		}
		written[task.ID] = afterSync
	}
	if err := f.out.Sync(); err != nil {
		f.stop(err)
		return 0, nil
	}
	for id, afterSync := range written {
		afterSync()
		_ = asynq.NewInspectorFromRedisClient(f.Redis).DeleteTask(f.queue, id) // or else it expires
	}
	return len(written), nil
}
