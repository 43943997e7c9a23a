package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/hibiken/asynq"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/status"
)

// searchedBytes is how much of the tasks a search for a custom_id reads.
const searchedBytes = 1 << 30

// statusView is the command worker status.
type statusView struct{ asJSON, all bool }

func statusCommand(s *settings) *cobra.Command {
	var v statusView
	cmd := &cobra.Command{
		Use:     "status [API | TASK-ID | CUSTOM-ID | BATCH-ID | TENANT]",
		Short:   "Show why work waits: for every API, or for one API, task, row, batch or tenant",
		Example: "  worker status\n  worker status openai --json\n  worker status 5f0c2a7e-6c1d-4d0b-9a57-0d5c1f3e8b11\n  worker status row-17",
		Args:    cobra.MaximumNArgs(1),
		RunE: s.manage(func(ctx context.Context, f *fleet, args []string) error {
			if len(args) == 0 {
				return v.report(ctx, f, "")
			}
			// A task's ID wins over an API's name.
			isAPI := slices.ContainsFunc(f.limiters, func(l *line.Line) bool { return l.Spec().Name == args[0] })
			if _, err := status.Find(f.rdb, args[0]); isAPI && err != nil {
				return v.report(ctx, f, args[0])
			}
			return v.lookUp(ctx, f, args[0])
		}),
	}
	cmd.Flags().BoolVar(&v.asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&v.all, "all", false, fmt.Sprintf("show every API in full, though there are over %d, and all that is held up", status.FewPolicies))
	return cmd
}

// report shows one API or, with no name, all.
func (v statusView) report(ctx context.Context, f *fleet, api string) error {
	// The other APIs' lines are read too, since they tell which of a shared queue's tasks wait in line.
	report, err := status.NewReader(f.rdb, status.Thorough).Read(ctx, f.limiters)
	if err != nil {
		return err
	}
	report = report.Only(api)
	switch {
	case v.asJSON:
		return printJSON(report)
	case len(report.Policies) > status.FewPolicies && !v.all:
		return report.WriteBrief(os.Stdout)
	}
	return report.WriteTable(os.Stdout, v.all)
}

func (v statusView) lookUp(ctx context.Context, f *fleet, name string) error {
	found, err := f.desk().LookUp(ctx, name, searchedBytes)
	switch {
	case errors.Is(err, status.ErrNotFound):
		return fmt.Errorf("%w; nor is it an API's name", err)
	case err != nil:
		return err
	case !v.asJSON:
		return printf("%s\n", strings.Join(found.Lines(), "\n"))
	case found.Task != nil:
		return printJSON(*found.Task)
	}
	return printJSON(*found.Group)
}

// task finds a task by its ID alone, since several may have one custom_id.
func (f *fleet) task(id string) (*asynq.TaskInfo, error) {
	info, err := status.Find(f.rdb, id)
	if errors.Is(err, status.ErrNotFound) {
		err = fmt.Errorf("%w. For a custom_id, worker status shows the task's ID", err)
	}
	return info, err
}

func (f *fleet) desk() status.Desk { return status.Desk{Redis: f.rdb, Limiters: f.limiters} }

func printJSON[T status.Report | status.Task | status.Group | []spendRow | []failedTask](value T) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
