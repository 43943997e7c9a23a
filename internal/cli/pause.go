package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/throttle"
)

func pauseCommand(s *settings) *cobra.Command {
	var reason string
	cmd := switchCommand(s, "paused", func(l *throttle.Limiter, ctx context.Context) error { return l.Pause(ctx, reason) })
	cmd.Use, cmd.Short = "pause API", "Start no more calls to an API; its tasks wait"
	cmd.Example = `  worker pause openai --reason "rotating the key"`
	cmd.Flags().StringVar(&reason, "reason", "", "shown in the status")
	return cmd
}

func resumeCommand(s *settings) *cobra.Command {
	cmd := switchCommand(s, "resumed", (*throttle.Limiter).Resume)
	cmd.Use, cmd.Short, cmd.Example = "resume API", "End a pause and any cooldown, hold or outage, and forget the learned rate", "  worker resume openai"
	return cmd
}

func switchCommand(s *settings, done string, apply func(*throttle.Limiter, context.Context) error) *cobra.Command {
	return &cobra.Command{Args: cobra.ExactArgs(1), RunE: s.manage(func(ctx context.Context, f *fleet, args []string) error {
		limiter, err := f.limiter(args[0])
		if err != nil {
			return err
		}
		if err := apply(limiter, ctx); err != nil {
			return err
		}
		return printf("%s: %s\n", args[0], done)
	})}
}
