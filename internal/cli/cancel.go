package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/hibiken/asynq"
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
		Short:   "Delete waiting tasks; calls in flight finish",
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
	cmd.Flags().StringVar(&tenant, "tenant", "", "the tasks in line of the tenant `NAME`")
	cmd.Flags().StringVar(&api, "api", "", "with --tenant, only in the line of the API `NAME`")
	cmd.Flags().StringVar(&batchID, "batch", "", "the waiting tasks of the batch `ID`")
	cmd.MarkFlagsMutuallyExclusive("tenant", "batch")
	return cmd
}

type canceller struct {
	*fleet
	count int
}

func (c *canceller) report(err error) error {
	if err != nil && c.count == 0 {
		return err
	}
	return errors.Join(err, printf("%d tasks cancelled\n", c.count))
}

// cancel deletes those of the tasks that have yet to run, and frees their places.
func (c *canceller) cancel(ctx context.Context, tasks []broker.Ref) error {
	phases, err := broker.Phases(ctx, c.rdb, tasks)
	if err != nil {
		return err
	}
	var deleted []broker.Ref
	for i, task := range tasks {
		// asynq refuses to delete a task that has started meanwhile.
		if phases[i] == broker.Unfinished && asynq.NewInspectorFromRedisClient(c.rdb).DeleteTask(task.Queue, task.ID) == nil {
			deleted = append(deleted, task)
		}
	}
	c.count += len(deleted)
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
			err = fmt.Errorf("the task %q is not waiting: it is running or has ended", id)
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
	for _, limiter := range c.limiters {
		if err := limiter.EachOfTenant(ctx, tenant, func(tasks []broker.Ref) error { return c.cancel(ctx, tasks) }); err != nil {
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
			tasks, err := broker.Waiting(ctx, c.rdb, queue, batch.TaskPrefix(id))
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
