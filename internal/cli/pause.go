package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/status"
	"github.com/sluice/sluice/throttle"
)

func pauseCommand(s *settings) *cobra.Command {
	var reason string
	cmd := switchCommand(s, "paused", func(ctx context.Context, l *throttle.Limiter, tenant string) error {
		if tenant != "" {
			return l.PauseTenant(ctx, tenant, reason)
		}
		return l.Pause(ctx, reason)
	})
	cmd.Use, cmd.Short = "pause API", "Start no more calls to an API, or of one tenant; the tasks wait"
	cmd.Example = "  worker pause openai --reason maintenance\n  worker pause openai --tenant acme"
	cmd.Flags().StringVar(&reason, "reason", "", "shown in the status")
	return cmd
}

func resumeCommand(s *settings) *cobra.Command {
	cmd := switchCommand(s, "resumed", func(ctx context.Context, l *throttle.Limiter, tenant string) error {
		if tenant != "" {
			return l.ResumeTenant(ctx, tenant)
		}
		return l.Resume(ctx)
	})
	cmd.Use, cmd.Short = "resume API", "End a pause and any cooldown, hold or outage, and forget the learned rate"
	cmd.Example = "  worker resume openai\n  worker resume openai --tenant acme"
	return cmd
}

func switchCommand(s *settings, done string, apply func(ctx context.Context, l *throttle.Limiter, tenant string) error) *cobra.Command {
	var tenant string
	cmd := &cobra.Command{Args: cobra.ExactArgs(1), RunE: s.manage(func(ctx context.Context, f *fleet, args []string) error {
		limiter, err := f.limiter(args[0])
		if err != nil {
			return err
		}
		if err := apply(ctx, limiter, tenant); err != nil {
			return err
		} else if tenant != "" {
			return printf("%s: tenant %s %s\n", args[0], status.Printable(tenant), done)
		}
		return printf("%s: %s\n", args[0], done)
	})}
	cmd.Flags().StringVar(&tenant, "tenant", "", "only the calls of the tenant `NAME`")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error { return checkTenant(cmd, "the whole API") }
	return cmd
}

// checkTenant refuses an empty --tenant, as from a variable that is not set, since the command would then reach further.
func checkTenant(cmd *cobra.Command, without string) error {
	if flag := cmd.Flag("tenant"); flag.Changed && flag.Value.String() == "" {
		return usagef("--tenant is empty; leave it out for %s", without)
	}
	return nil
}
