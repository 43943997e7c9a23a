package cli

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/status"
	"github.com/sluice/sluice/throttle"
)

func checkCommand(s *settings) *cobra.Command {
	return &cobra.Command{
		Use:     "check",
		Short:   "Check the config, and that Redis answers if one is named",
		Example: "  worker check --config sluice.yaml",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := s.load(config.ToCall)
			if err != nil {
				return err
			}
			if s.redisURL() == "" {
				noteTopRate(c.APIs)
			} else if _, err := s.connect(cmd.Context()); err != nil {
				return err
			}
			var text strings.Builder
			for _, api := range c.APIs {
				limiter, err := throttle.NewLocal(api.Policy)
				if err != nil {
					return err
				}
				fmt.Fprintf(&text, "%s: %s://%s, queue %s\n", api.Policy.Name, api.BaseURL.Scheme, api.BaseURL.Host, api.Queue)
				for _, l := range line.Of(limiter).Spec().Limits {
					fmt.Fprintf(&text, "  %s\t%s%s\n", l.Name, status.Quota(l, l.Quota), strings.TrimSuffix(", per "+l.Per, ", per "))
				}
			}
			return status.Align(os.Stdout, text.String()+s.configPath()+" is valid\n")
		},
	}
}
