package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/hibiken/asynq"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/status"
	"github.com/sluice/sluice/worker"
)

func resultCommand(s *settings) *cobra.Command {
	var wait bool
	cmd := &cobra.Command{
		Use:     "result TASK-ID",
		Short:   "Print a task's result",
		Example: "  worker result 5f0c2a7e-6c1d-4d0b-9a57-0d5c1f3e8b11 --wait",
		Args:    cobra.ExactArgs(1),
		RunE: s.manage(func(ctx context.Context, f *fleet, args []string) error {
			info, err := f.task(args[0])
			if err != nil {
				return err
			} else if !wait && info.State != asynq.TaskStateCompleted && info.State != asynq.TaskStateArchived {
				return fmt.Errorf("the task %s has not finished; give --wait, or see worker status %[1]s", status.Printable(info.ID))
			}
			result, err := worker.NewClient(f.rdb, worker.ClientOptions{}).Wait(ctx, info.Queue, info.ID)
			return errors.Join(err, printf("%s", result))
		}),
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "wait for the task to finish")
	return cmd
}
