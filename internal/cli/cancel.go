package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/batch"
	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/inventory"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/taskid"
)

func cancelCommand(s *settings) *cobra.Command {
	var tenant, api, batchID string
	cmd := &cobra.Command{
		Use:     "cancel {TASK-ID... | --tenant NAME | --batch ID}",
		Short:   "Delete waiting tasks, and cancel their jobs at the provider; calls in flight finish",
		Example: "  worker cancel --tenant acme --api openai\n  worker cancel --batch k3v9x2m4q7ab",
		PreRunE: func(_ *cobra.Command, ids []string) error {
			if (tenant != "" || batchID != "") == (len(ids) > 0) {
				return usagef("give task IDs, or --tenant, or --batch")
			} else if batchID != "" && !taskid.IsBatch(batchID) {
				return usagef("%q is not a batch's ID, as enqueue prints it", batchID)
			}
			return nil
		},
		RunE: s.manage(func(ctx context.Context, f *fleet, ids []string) error {
			c := &canceller{fleet: f}
			switch {
			case batchID != "":
				return c.report(c.batch(ctx, batchID))
			case tenant != "":
				return c.report(c.tenant(ctx, api, tenant))
			}
			return c.report(c.ids(ctx, ids))
		}),
	}
	cmd.Flags().StringVar(&tenant, "tenant", "", "every unfinished task and job of the tenant `NAME`")
	cmd.Flags().StringVar(&api, "api", "", "with --tenant, only those of the API `NAME`")
	cmd.Flags().StringVar(&batchID, "batch", "", "the waiting tasks and the jobs of the batch `ID`")
	cmd.MarkFlagsMutuallyExclusive("tenant", "batch")
	return cmd
}

type canceller struct {
	*fleet
	// count has all the tasks that are cancelled, and jobs those of them that a worker has yet to stop.
	count, jobs int
	// evenRunning is set if a running task is not to be tried again, and finishing counts those.
	evenRunning bool
	finishing   int
	// askedBefore is set if some task was being cancelled already.
	askedBefore bool
	// refusedMarks has the marks for running batches that Redis had no memory for.
	refusedMarks []func() error
}

func (c *canceller) report(err error) error {
	if err != nil && c.count == 0 {
		return err
	}
	err = errors.Join(err, printf("%d tasks cancelled\n", c.count))
	if c.jobs > 0 {
		notef("%s at the provider. A worker cancels a job if the config says how, and keeps one that has finished.", counted(c.jobs, "job", "is", "are"))
	}
	if c.finishing > 0 {
		notef("%s in flight, and will finish with no further try.", counted(c.finishing, "call", "is", "are"))
	}
	switch {
	case c.count+c.finishing > 0:
	case c.askedBefore:
		notef("What is left was cancelled before, and waits for a call to end or for a worker to stop a job.")
	default:
		notef("Nothing unfinished has that name. A name must match exactly.")
	}
	return err
}

// cancel deletes those of the tasks that have yet to run, and frees their places. It asks for the jobs of others to be cancelled.
func (c *canceller) cancel(ctx context.Context, tasks []broker.Ref) error {
	var deleted []broker.Ref
	cancel := broker.Cancel
	if c.evenRunning {
		cancel = broker.CancelEvenRunning
	}
	for _, task := range tasks {
		outcome, err := cancel(ctx, c.rdb, task)
		switch {
		case err != nil:
			return err
		case outcome == broker.Deleted:
			c.count, deleted = c.count+1, append(deleted, task)
		case outcome == broker.Asked:
			c.count, c.jobs = c.count+1, c.jobs+1
		case outcome == broker.Finishing:
			c.finishing++
		case outcome == broker.AskedBefore:
			c.askedBefore = true
		}
	}
	for _, limiter := range c.limiters {
		if err := limiter.Leave(ctx, deleted...); err != nil {
			return err
		}
	}
	return nil
}

func (c *canceller) ids(ctx context.Context, ids []string) (failures error) {
	for _, id := range ids {
		before := c.count
		info, err := c.task(id)
		if err == nil {
			err = c.cancel(ctx, []broker.Ref{{Queue: info.Queue, ID: id}})
		}
		if err == nil && c.count == before {
			err = fmt.Errorf("the task %q is not waiting: it is running, has ended or is being cancelled", id)
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

func (c *canceller) tenant(ctx context.Context, api, tenant string) error {
	if api != "" {
		limiter, err := c.limiter(api)
		if err != nil {
			return err
		}
		c.limiters = []*line.Line{line.Of(limiter)}
	}
	c.evenRunning = true
	marked := map[string]bool{"": true}
	cancel := func(tasks []broker.Ref) error {
		for _, task := range tasks {
			if id := taskid.BatchOf(task.ID); !marked[id] {
				marked[id] = true
				if err := c.mark(func() error { return batch.MarkTenantCancelled(ctx, c.rdb, id, tenant) }); err != nil {
					return err
				}
			}
		}
		return c.cancel(ctx, tasks)
	}
	for _, limiter := range c.limiters {
		// The line goes first, or its tasks would take the slots of the cancelled jobs.
		if err := errors.Join(limiter.EachOfTenant(ctx, tenant, cancel), limiter.EachJobOfTenant(ctx, tenant, cancel)); err != nil {
			return err
		}
	}
	return c.untilNoMore(func() error {
		var tasks []broker.Ref
		err := inventory.Filter{Policy: api, Tenant: tenant}.Each(ctx, c.rdb, broker.UnendedStates, func(items []inventory.Item) error {
			for _, item := range items {
				tasks = append(tasks, item.Ref)
			}
			return nil
		})
		return errors.Join(err, cancel(tasks))
	})
}

// mark tells a running batch of the cancel. If Redis is out of memory, the mark waits for tasks to be deleted.
func (c *canceller) mark(set func() error) error {
	err := set()
	if redis.HasErrorPrefix(err, "OOM") {
		c.refusedMarks = append(c.refusedMarks, set)
		return nil
	}
	return err
}

func (c *canceller) markAgain() (err error) {
	refused := c.refusedMarks
	c.refusedMarks = nil
	for _, set := range refused {
		err = errors.Join(err, c.mark(set))
	}
	return err
}

// maxRounds ends a search for tasks that a producer keeps adding.
const maxRounds = 10

// untilNoMore repeats a round of cancelling until one finds nothing, since tasks move between asynq's lists meanwhile.
func (c *canceller) untilNoMore(round func() error) error {
	for range maxRounds {
		before := c.count + c.finishing
		switch err := errors.Join(c.markAgain(), round()); {
		case err != nil:
			return err
		case c.count+c.finishing > before:
		case len(c.refusedMarks) > 0:
			return errors.New("a batch that is still being sent has not been told, since Redis is out of memory; stop the command that sends it")
		default:
			return nil
		}
	}
	return errors.New("more of these tasks keep coming; stop what sends them, and run this again")
}

func (c *canceller) batch(ctx context.Context, id string) error {
	if err := c.mark(func() error { return batch.MarkCancelled(ctx, c.rdb, id) }); err != nil {
		return err
	}
	queues, err := broker.Queues(ctx, c.rdb)
	if err != nil {
		return err
	}
	return c.untilNoMore(func() error {
		for _, queue := range queues {
			tasks, err := broker.Unended(ctx, c.rdb, queue, taskid.Prefix(id))
			if err == nil {
				err = c.cancel(ctx, tasks)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
