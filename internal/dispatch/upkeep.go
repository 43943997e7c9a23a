package dispatch

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/registry"
)

const (
	// unservedFor is how long a pending task waits for a worker that serves its type.
	unservedFor = 24 * time.Hour
	// sweepPage is the most such tasks that one worker fails in a minute.
	sweepPage = 1000
)

// upkeep is what a worker tells the fleet, and does for each of its queues once a minute.
type upkeep struct {
	*Dispatcher
	// oldest is each queue's oldest pending task, as of the last round.
	oldest map[string]broker.Ref
	name   string
	// published has the task types whose policies this worker has published.
	published map[string]bool
}

func newUpkeep(d *Dispatcher) upkeep {
	return upkeep{d, map[string]broker.Ref{}, rand.Text()[:10], map[string]bool{}}
}

// ofPolicies leaves out the pullers of polls, whose lines are no policies to producers or operators.
func ofPolicies(pullers []*puller) []*puller {
	return slices.DeleteFunc(slices.Clone(pullers), func(p *puller) bool { return p.line.Spec().IsPolls() })
}

// pulse tells the status what this worker's calls use, and of any new task type. With no use to tell of, it sends nothing.
func (u upkeep) pulse(ctx context.Context, pullers []*puller) {
	for _, p := range ofPolicies(pullers) {
		if pulse := p.line.Pulse(); len(pulse.Use) > 0 {
			_ = registry.SendPulse(ctx, u.rdb, p.line.Spec().Name, u.name, pulse) // the next one follows soon
		}
	}
	news := map[string]string{}
	u.mu.Lock()
	for taskType, route := range u.routes {
		if route != nil && !u.published[taskType] {
			news[taskType] = route.puller.line.Spec().Name
		}
	}
	u.mu.Unlock()
	if registry.PublishRoutes(ctx, u.rdb, news) == nil {
		for taskType := range news {
			u.published[taskType] = true
		}
	}
}

func (u upkeep) maintain(ctx context.Context, queue string) error {
	if err := errors.Join(registry.Serve(ctx, u.rdb, queue, u.settings.Types), broker.Relist(ctx, u.rdb, queue)); err != nil {
		return err
	}
	failed, err := broker.Archived(ctx, u.rdb, queue)
	if failed >= broker.ArchiveNearlyFull {
		u.log.Warn(fmt.Sprintf("asynq keeps %d failed tasks a queue, and deletes the oldest of any more", broker.ArchiveSize),
			zap.String("queue", queue), zap.Int64("failed", failed))
	}
	return errors.Join(err, u.failUnserved(ctx, queue))
}

// failUnserved fails the tasks that have waited too long for a worker. A server
// without Sluice takes the oldest task whatever its type. So while the oldest task
// keeps changing, such a server may be at work, and no task is failed.
func (u upkeep) failUnserved(ctx context.Context, queue string) error {
	first, err := broker.Oldest(ctx, u.rdb, queue, 1)
	if len(first) == 0 || time.Since(first[0].Since) < unservedFor || u.isPaused(queue) {
		return err
	}
	if u.oldest[queue] != first[0].Ref {
		u.oldest[queue] = first[0].Ref
		return nil
	}
	served, err := registry.ServedIn(ctx, u.rdb, queue)
	if err != nil {
		return err
	}
	tasks, err := broker.Oldest(ctx, u.rdb, queue, sweepPage)
	var gone []broker.Ref
	for _, task := range tasks {
		if err == nil && !served.Has(task.Type) && time.Since(task.Since) >= unservedFor {
			reason := fmt.Sprintf("no worker has served the type %q in the queue %q for a day", task.Type, queue)
			err = broker.Fail(ctx, u.rdb, task.Ref, reason)
			if err == nil {
				u.log.Error("task failed", zap.String("id", task.Ref.ID), zap.String("error", reason))
				gone = append(gone, task.Ref)
			}
		}
	}
	if len(gone) == 0 {
		return err
	}
	specs, failure := registry.Published(ctx, u.rdb)
	for _, spec := range specs {
		failure = errors.Join(failure, line.New(u.rdb, spec).Leave(ctx, gone...))
	}
	return errors.Join(err, failure)
}

func (u upkeep) publish(ctx context.Context, pullers []*puller) bool {
	clear(u.published)
	pullers = ofPolicies(pullers)
	specs := make([]*limit.Spec, len(pullers))
	for i, p := range pullers {
		specs[i] = p.line.Spec()
	}
	err := registry.Publish(ctx, u.rdb, specs)
	if err != nil && ctx.Err() == nil {
		u.log.Warn("cannot publish the policies to Redis", zap.Error(err))
	}
	for i := 0; i < len(u.queues) && err == nil; i++ {
		if err := u.maintain(ctx, u.queues[i]); err != nil && ctx.Err() == nil {
			u.log.Warn("cannot look after a queue", zap.String("queue", u.queues[i]), zap.Error(err))
		}
	}
	return err == nil
}
