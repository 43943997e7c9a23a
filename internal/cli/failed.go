package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hibiken/asynq"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/inventory"
	"github.com/sluice/sluice/internal/status"
)

func failedCommand(s *settings) *cobra.Command {
	var filter inventory.Filter
	var all, asJSON bool
	retry := &cobra.Command{
		Use:     "retry {TASK-ID... | --all}",
		Short:   "Run failed tasks again, for one more attempt",
		Example: "  worker failed retry --all --api openai --tenant acme",
		PreRunE: func(cmd *cobra.Command, ids []string) error {
			if all == (len(ids) > 0) {
				return usagef("give task IDs, or --all")
			}
			return checkTenant(cmd, "every tenant")
		},
		RunE: s.manage(func(ctx context.Context, f *fleet, ids []string) error { return retryFailed(ctx, f, filter, ids) }),
	}
	retry.Flags().BoolVar(&all, "all", false, "every failed task")
	list := &cobra.Command{
		Use:     "list",
		Short:   "List failed tasks with their tenants and last errors",
		Example: "  worker failed list --api openai\n  worker failed list --tenant acme --json",
		Args:    cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return checkTenant(cmd, "every tenant") },
		RunE:    s.manage(func(ctx context.Context, f *fleet, _ []string) error { return listFailed(ctx, f, filter, asJSON) }),
	}
	list.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd := group("failed", "List failed tasks, or run them again", retry, list)
	cmd.PersistentFlags().StringVar(&filter.Policy, "api", "", "only the tasks of the API `NAME`")
	cmd.PersistentFlags().StringVar(&filter.Tenant, "tenant", "", "only the tasks of the tenant `NAME`")
	return cmd
}

// failedTask is an element of worker failed list --json.
type failedTask struct {
	ID       string    `json:"id"`
	Type     string    `json:"type"`
	Queue    string    `json:"queue"`
	Tenant   string    `json:"tenant"`
	CustomID string    `json:"custom_id"`
	FailedAt time.Time `json:"failed_at"`
	Error    string    `json:"error"`
}

// failedTasks lists the archive, the oldest first.
func failedTasks(ctx context.Context, f *fleet, filter inventory.Filter) ([]failedTask, error) {
	if filter.Policy != "" {
		if _, err := f.limiter(filter.Policy); err != nil {
			return nil, err
		}
	}
	tasks := []failedTask{}
	err := filter.Each(ctx, f.rdb, []broker.State{broker.StateArchived}, func(items []inventory.Item) error {
		for _, t := range items {
			tasks = append(tasks, failedTask{t.ID, t.Type, t.Queue, t.Tenant, t.CustomID, time.Unix(t.At, 0), t.LastError})
		}
		return nil
	})
	slices.SortFunc(tasks, func(a, b failedTask) int {
		return cmp.Or(a.FailedAt.Compare(b.FailedAt), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Queue, b.Queue))
	})
	return slices.Compact(tasks), err
}

func listFailed(ctx context.Context, f *fleet, filter inventory.Filter, asJSON bool) error {
	tasks, err := failedTasks(ctx, f, filter)
	if err != nil {
		return err
	}
	if asJSON {
		return printJSON(tasks)
	}
	cell := func(text string) string { return cmp.Or(status.Printable(text), "-") }
	var text strings.Builder
	text.WriteString("ID\tTYPE\tFAILED AT\tTENANT\tCUSTOM ID\tERROR\n")
	for _, t := range tasks {
		fmt.Fprintf(&text, "%s\t%s\t%s\t%s\t%s\t%s\n", cell(t.ID), cell(t.Type), t.FailedAt.Format(time.RFC3339), cell(t.Tenant), cell(t.CustomID), cell(t.Error))
	}
	return status.Align(os.Stdout, text.String())
}

func retryFailed(ctx context.Context, f *fleet, filter inventory.Filter, ids []string) (err error) {
	var tasks []failedTask
	if len(ids) == 0 {
		tasks, err = failedTasks(ctx, f, filter)
		if err != nil {
			return err
		}
	}
	for _, id := range ids {
		task, err := f.task(id)
		if err != nil {
			return err
		} else if task.State != asynq.TaskStateArchived {
			return fmt.Errorf("the task %q has not failed: it is %s", id, task.State)
		}
		tasks = append(tasks, failedTask{ID: task.ID, Queue: task.Queue})
	}
	n := 0
	for _, task := range tasks {
		if failure := asynq.NewInspectorFromRedisClient(f.rdb).RunTask(task.Queue, task.ID); failure != nil {
			err = failure
		} else {
			n++
		}
	}
	return errors.Join(err, printf("%d tasks will run again\n", n))
}
