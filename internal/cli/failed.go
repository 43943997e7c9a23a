package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/hibiken/asynq"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/status"
)

func failedCommand(s *settings) *cobra.Command {
	var api string
	var all bool
	retry := &cobra.Command{
		Use:     "retry {TASK-ID... | --all}",
		Short:   "Run failed tasks again, for one more attempt",
		Example: "  worker failed retry --all --api openai",
		PreRunE: func(_ *cobra.Command, ids []string) error {
			if all == (len(ids) > 0) {
				return usagef("give task IDs, or --all")
			}
			return nil
		},
		RunE: s.manage(func(_ context.Context, f *fleet, ids []string) error { return retryFailed(f, api, ids) }),
	}
	retry.Flags().BoolVar(&all, "all", false, "every failed task")
	cmd := group("failed", "List failed tasks, or run them again", retry, &cobra.Command{
		Use:     "list",
		Short:   "List failed tasks with their last errors",
		Example: "  worker failed list --api openai",
		Args:    cobra.NoArgs,
		RunE:    s.manage(func(_ context.Context, f *fleet, _ []string) error { return listFailed(f, api) }),
	})
	cmd.PersistentFlags().StringVar(&api, "api", "", "only the tasks of the API `NAME`")
	return cmd
}

// failedTasks lists the archive, without the payloads.
func failedTasks(f *fleet, api string) (tasks []*asynq.TaskInfo, err error) {
	if api != "" {
		if _, err := f.limiter(api); err != nil {
			return nil, err
		}
	}
	inspector := asynq.NewInspectorFromRedisClient(f.rdb)
	queues, err := broker.Queues(context.Background(), f.rdb)
	for _, queue := range queues {
		for page := 1; ; page++ {
			found, err := inspector.ListArchivedTasks(queue, asynq.PageSize(100), asynq.Page(page))
			if err != nil {
				return nil, err
			} else if len(found) == 0 {
				break
			}
			for _, task := range found {
				task.Payload, task.Result = nil, nil
				if api == "" || task.Type == httptask.TypePrefix+api || task.Type == api {
					tasks = append(tasks, task)
				}
			}
		}
	}
	return tasks, err
}

func listFailed(f *fleet, api string) error {
	tasks, err := failedTasks(f, api)
	if err != nil {
		return err
	}
	var text strings.Builder
	text.WriteString("ID\tTYPE\tFAILED AT\tERROR\n")
	for _, t := range tasks {
		at := "-"
		if !t.LastFailedAt.IsZero() {
			at = t.LastFailedAt.Format(time.RFC3339)
		}
		fmt.Fprintf(&text, "%s\t%s\t%s\t%s\n", status.Printable(t.ID), status.Printable(t.Type), at, status.Printable(t.LastErr))
	}
	return status.Align(os.Stdout, text.String())
}

func retryFailed(f *fleet, api string, ids []string) (err error) {
	var tasks []*asynq.TaskInfo
	if len(ids) == 0 {
		tasks, err = failedTasks(f, api)
		if err != nil {
			return err
		}
	}
	for _, id := range ids {
		task, err := status.Find(f.rdb, id)
		if err != nil {
			return err
		} else if task.State != asynq.TaskStateArchived {
			return fmt.Errorf("the task %q has not failed: it is %s", id, task.State)
		}
		tasks = append(tasks, task)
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
