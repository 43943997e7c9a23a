package cli

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/status"
	"github.com/sluice/sluice/throttle"
)

func checkCommand(s *settings) *cobra.Command {
	var reply replyFlags
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check the config, and that Redis runs the limiter if one is named; or show how a reply is read",
		Example: `  worker check --config sluice.yaml
  worker check --config sluice.yaml --api crm --reply refusal.txt`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if reply != (replyFlags{}) {
				return reply.run(cmd.Context(), s)
			}
			c, err := s.load(config.ToCall)
			if err != nil {
				return err
			}
			if s.redisURL() == "" {
				noteTopRate(c.APIs)
			} else if err := s.tryScript(cmd.Context(), c.APIs); err != nil {
				return err
			}
			var text strings.Builder
			for _, api := range c.APIs {
				limiter, err := throttle.NewLocal(api.Policy)
				if err != nil {
					return err
				}
				fmt.Fprintf(&text, "%s: %s, queue %s\n", api.Policy.Name, origin(api, ""), api.Queue)
				for _, m := range api.Policy.Pool {
					fmt.Fprintf(&text, "  member %s\t%s%s\n", m.Name, origin(api, m.Name), map[bool]string{true: ", standby"}[m.Standby])
				}
				for _, l := range line.Of(limiter).Spec().Limits {
					fmt.Fprintf(&text, "  %s\t%s%s%s\n", l.Name, status.Quota(l, l.Quota),
						strings.TrimSuffix(", per "+l.Per, ", per "), strings.TrimSuffix(", on "+strings.Join(l.Routes, " and "), ", on "))
				}
				for _, warning := range api.Warnings(line.Of(limiter).Spec()) {
					notef("Warning: %s: %s.", api.Policy.Name, warning)
				}
				for _, client := range *c.Gateway.Clients() {
					if !client.MayUse(api) && (client.APIs == nil || slices.Contains(client.APIs, api.Policy.Name)) {
						notef("Warning: %s: the gateway refuses the client %s, which has no fixed tenant and is not trusted.", api.Policy.Name, client.Name)
					}
				}
			}
			return status.Align(os.Stdout, text.String()+s.configPath()+" is valid\n")
		},
	}
	reply.bind(cmd.Flags())
	return cmd
}

// origin leaves out the rest of a base URL, which may hold a key.
func origin(api *httptask.API, member string) string {
	if u := api.Endpoints.Of(member).BaseURL; u == httptask.NoBaseURL {
		return "each tenant's own base URL"
	} else if u != nil {
		return u.Scheme + "://" + u.Host
	}
	return fmt.Sprintf("a pool of %d", len(api.Policy.Pool))
}

// tryScript has Redis run each policy's script, which a user who may only ping cannot.
func (s *settings) tryScript(ctx context.Context, apis []*httptask.API) error {
	rdb, err := s.connect(ctx)
	if err != nil {
		return err
	}
	for _, api := range apis {
		limiter, err := throttle.New(rdb, api.Policy)
		if err == nil {
			_, err = line.Of(limiter).Status(ctx, limit.Request{})
		}
		if err != nil {
			return fmt.Errorf("%s: Redis answers, but cannot run the limiter's script: %w", api.Policy.Name, err)
		}
	}
	return nil
}
