package cli

import (
	"context"
	"encoding/json"
	"os"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/status"
)

func statusCommand(s *settings) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "status [TASK-ID]",
		Short:   "Show why work waits: for every policy, or for one task",
		Example: "  worker status\n  worker status --json\n  worker status 5f0c2a7e-6c1d-4d0b-9a57-0d5c1f3e8b11",
		Args:    cobra.MaximumNArgs(1),
		RunE: s.manage(func(ctx context.Context, f *fleet, args []string) error {
			if len(args) == 1 {
				return taskStatus(ctx, f, args[0], asJSON)
			}
			archives, err := status.ReadArchives(ctx, f.rdb)
			if err != nil {
				return err
			}
			report, err := status.Read(ctx, f.rdb, f.limiters, archives)
			if err != nil {
				return err
			} else if asJSON {
				return printJSON(report)
			}
			return report.WriteTable(os.Stdout)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func taskStatus(ctx context.Context, f *fleet, id string, asJSON bool) error {
	info, err := status.Find(f.rdb, id)
	if err != nil {
		return err
	}
	task, err := status.ReadTask(ctx, f.limiters, info)
	if err != nil {
		return err
	} else if asJSON {
		return printJSON(task)
	}
	return printf("%s", task)
}

func printJSON[T status.Report | status.Task](value T) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
