package batch

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/embedded"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/remote"
	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/worker"
)

const saveEvery = 100 * time.Millisecond

var errCannotWrite = errors.New("the results cannot be written")

// local makes the calls in this process. Its tasks are in a queue of their own,
// so on a shared Redis it shares only the quota with the fleet.
type local struct{ *run }

func (l *local) prepare(ctx context.Context, _ []input.Digest) (string, int, error) {
	err := l.takeOver(ctx)
	l.state.Queue = "sluice-batch-" + newID()
	most := max(2*cmp.Or(l.Local.Concurrency, dispatch.HandlersFor(line.Of(l.Limiter).Spec())), 512)
	if l.API.Job != nil {
		most += l.jobsAtOnce()
	}
	return l.state.Queue, most, err
}

// takeOver goes on from the last run's limits, or clears away its tasks.
func (l *local) takeOver(ctx context.Context) error {
	if l.Local.Embedded {
		return l.restoreLimits(ctx)
	} else if l.state.Queue != "" {
		return l.dropQueue(ctx, l.state.Queue)
	}
	return nil
}

// recall has nothing to take back: each run has a queue of its own.
func (l *local) recall(_ context.Context, sum input.Digest) (bool, error) {
	return broker.IsOut(l.notes.of(sum)), nil
}

func (l *local) restoreLimits(ctx context.Context) error {
	if err := embedded.Restore(ctx, l.Redis, l.state.Limits); err != nil {
		return err
	}
	unsaved, err := l.state.unsaved()
	if len(unsaved) > 0 {
		charge := script.DrainRequest{Cost: limit.EncodeCost(unsaved), MaxWindow: limit.Forever, SharedOnly: true}
		_, err = script.Drain.Run(ctx, line.Of(l.Limiter).Runner(), charge)
	}
	if err != nil {
		return err
	}
	status, err := line.Of(l.Limiter).Status(ctx, limit.Request{})
	if err == nil && len(status.Stops) > 0 {
		return l.Limiter.Resume(ctx) // the user has had the chance to mend the key
	}
	return err
}

func (l *local) collect(ctx context.Context) error {
	server := worker.NewServer(l.Redis, worker.Config{
		Options: worker.Options{Logger: l.Local.Logger}, Concurrency: l.Local.Concurrency, Queues: map[string]int{l.queue: 1},
	})
	server.Handle(httptask.TypePrefix+l.Limiter.Name(), l.Limiter, httptask.NewHandler(l.API, l.Limiter, l.Local.Concurrency))
	server.Use(l.writeResults)

	after, served := context.WithCancel(context.WithoutCancel(ctx))
	var upkeep sync.WaitGroup
	if l.Local.Embedded {
		upkeep.Go(func() { l.keepSaving(after) })
	} else {
		upkeep.Go(func() { l.keepFollowingCancels(after) })
	}
	err := server.Run(ctx)
	served()
	upkeep.Wait()
	if ctx.Err() != nil {
		err = nil // it was stopped before it had started
	}
	return err
}

func (l *local) finish(ctx context.Context, _ error) error {
	if l.Local.Embedded {
		return l.saveLimits(nil)
	}
	return l.dropQueue(ctx, l.queue)
}

// writeResults has a task's line on the disk before its worker takes another.
func (l *local) writeResults(next asynq.Handler) asynq.Handler {
	return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		// The server takes a moment to stop, and the answer to a call that began meanwhile would be lost.
		if l.cannotWrite.Load() {
			return errCannotWrite
		}
		id := broker.RefOf(ctx).ID
		out := l.window.find(id)
		if out == nil {
			return nil // the task has come back after its line was written
		}
		notes := &journal{run: l.run, sum: out.Sum}
		var result httptask.Result
		err := next.ProcessTask(httptask.Capture(httptask.WithLocal(remote.WithJournal(ctx, notes), out.Local), &result), task)
		// A failure may be found to count only later, when the call is not made again.
		result = l.window.latest(id, result)
		if errors.Is(err, worker.ErrDeferred) || err != nil && !errors.Is(err, asynq.SkipRetry) && !broker.LastAttempt(ctx) {
			return err
		}
		if err != nil {
			result = result.Explained(err.Error())
		}
		retried, _ := asynq.GetRetryCount(ctx)
		l.finishRow(ending{id: id, result: result, retried: retried, note: notes.onFailure})
		return nil
	})
}

// keepFollowingCancels gives their lines to the rows whose tasks an operator has deleted, which no handler will see.
func (l *local) keepFollowingCancels(ctx context.Context) {
	for sched.Sleep(ctx, pollEvery) == nil {
		gone, _ := l.followCancels(ctx, l.outstanding()) // the next round tries again
		for _, task := range gone {
			l.finishRow(ending{id: task.ID, result: cancelledRow})
		}
	}
}

func (l *local) keepSaving(ctx context.Context) {
	for pause := saveEvery; sched.Sleep(ctx, pause) == nil; {
		start := time.Now()
		if err := l.saveLimits(new(l.out.Written())); err != nil {
			l.stop(err)
			return
		}
		pause = max(saveEvery, 10*time.Since(start))
	}
}

func (l *local) saveLimits(written *int64) (err error) {
	l.state.Written = written
	l.state.Limits, err = embedded.Save(context.Background(), l.Redis, l.Limiter.Name(), l.state.Limits)
	if err != nil {
		return err
	}
	return l.state.save()
}

// dropQueue takes what is left of a run out of a shared Redis.
func (l *local) dropQueue(ctx context.Context, queue string) error {
	policy := line.Of(l.Limiter)
	err := errors.Join(broker.DropQueue(ctx, l.Redis, queue), policy.LeaveQueue(ctx, queue))
	if l.API.KeepsNotes() {
		err = errors.Join(err, policy.PollsAsSeen().LeaveQueue(ctx, queue))
	}
	return err
}
