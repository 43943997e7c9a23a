package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/batch"
	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/status"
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
			} else if batchID != "" && !batch.ValidID(batchID) {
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
	cmd.Flags().StringVar(&tenant, "tenant", "", "the tasks in line and the jobs of the tenant `NAME`")
	cmd.Flags().StringVar(&api, "api", "", "with --tenant, only in the line of the API `NAME`")
	cmd.Flags().StringVar(&batchID, "batch", "", "the waiting tasks and the jobs of the batch `ID`")
	cmd.MarkFlagsMutuallyExclusive("tenant", "batch")
	return cmd
}

type canceller struct {
	*fleet
	// count has all the tasks that are cancelled, and jobs those of them that a worker has yet to stop.
	count, jobs int
}

func (c *canceller) report(err error) error {
	if err != nil && c.count == 0 {
		return err
	}
	if c.jobs > 0 {
		notef("%d of them have jobs at the provider. A worker cancels those if the config says how, and keeps any that have finished.", c.jobs)
	}
	return errors.Join(err, printf("%d tasks cancelled\n", c.count))
}

// cancel deletes those of the tasks that have yet to run, and frees their places. It asks for the jobs of others to be cancelled.
func (c *canceller) cancel(ctx context.Context, tasks []broker.Ref) error {
	var deleted []broker.Ref
	for _, task := range tasks {
		outcome, err := broker.Cancel(ctx, c.rdb, task)
		switch {
		case err != nil:
			return err
		case outcome == broker.Deleted:
			c.count, deleted = c.count+1, append(deleted, task)
		case outcome == broker.Asked:
			c.count, c.jobs = c.count+1, c.jobs+1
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
		info, err := status.Find(c.rdb, id)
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
	cancel := func(tasks []broker.Ref) error { return c.cancel(ctx, tasks) }
	for _, limiter := range c.limiters {
		// The line goes first, or its tasks would take the slots of the cancelled jobs.
		if err := errors.Join(limiter.EachOfTenant(ctx, tenant, cancel), limiter.EachJobOfTenant(ctx, tenant, cancel)); err != nil {
			return err
		}
	}
	return nil
}

func (c *canceller) batch(ctx context.Context, id string) error {
	if err := batch.MarkCancelled(ctx, c.rdb, id); err != nil {
		return err
	}
	queues, err := broker.Queues(ctx, c.rdb)
	// Tasks move between asynq's lists meanwhile, so it looks until it finds none.
	for before := -1; err == nil && c.count > before; {
		before = c.count
		for _, queue := range queues {
			tasks, err := broker.Unended(ctx, c.rdb, queue, batch.TaskPrefix(id))
			if err == nil {
				err = c.cancel(ctx, tasks)
			}
			if err != nil {
				return err
			}
		}
	}
	return err
}
