package cli

import (
	"context"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/status"
	"github.com/sluice/sluice/throttle"
)

func limitCommand(s *settings) *cobra.Command {
	var value string
	cmd := group("limit", "Change a limit for the whole fleet, while it runs", limitSetCommand(s, &value), &cobra.Command{
		Use:     "reset API/LIMIT",
		Short:   "Return a limit to the config's numbers",
		Example: "  worker limit reset openai/requests\n  worker limit reset openai/per-user --value acme",
		Args:    cobra.ExactArgs(1),
		RunE: s.manage(func(ctx context.Context, f *fleet, args []string) error {
			return changeLimit(ctx, f, args[0], value, func(limiter *throttle.Limiter, name string) error {
				return limiter.ClearOverride(ctx, name, value)
			})
		}),
	}, &cobra.Command{
		Use:     "refill API/LIMIT",
		Short:   "Forget what has been used of a limit, debts included",
		Example: "  worker limit refill openai/tokens\n  worker limit refill openai/per-user --value acme",
		Args:    cobra.ExactArgs(1),
		RunE: s.manage(func(ctx context.Context, f *fleet, args []string) error {
			return changeLimit(ctx, f, args[0], value, func(limiter *throttle.Limiter, name string) error {
				if found, _ := line.Of(limiter).Spec().Find(name); found != nil && found.Per != "" && value == "" {
					notef("Each %s has its own allowance. With no --value, this refills only that of the calls which have none.", found.Per)
				}
				return limiter.Reset(ctx, name, value)
			})
		}),
	})
	cmd.PersistentFlags().StringVar(&value, "value", "", "change only this `VALUE` of the limit's key, such as one tenant or model; of several keys, as in acme,app1")
	return cmd
}

func limitSetCommand(s *settings, value *string) *cobra.Command {
	var q throttle.Quota
	var ifAbsent bool
	cmd := &cobra.Command{
		Use:   "set API/LIMIT [RATE]",
		Short: "Set a limit's rate, burst, concurrency or budget, until it is reset",
		Example: `  worker limit set openai/requests 1000/min --burst 20
  worker limit set openai/in-flight 16
  worker limit set openai/east/requests 500/min
  worker limit set openai/budget 80.00/month --value acme
  worker limit set openai/per-user 10/s --value acme`,
		Args: cobra.RangeArgs(1, 2),
		PreRunE: func(cmd *cobra.Command, args []string) (err error) {
			if len(args) == 2 {
				err = readNumbers(args[1], &q)
			}
			if err != nil {
				return usageError{err}
			} else if q == (throttle.Quota{}) || q.Burst == 0 && cmd.Flags().Changed("burst") {
				return usagef("give a rate such as 500/min, a --burst or a concurrency, each above zero; to stop all calls, use worker pause")
			}
			return nil
		},
		RunE: s.manage(func(ctx context.Context, f *fleet, args []string) error {
			return changeLimit(ctx, f, args[0], *value, func(limiter *throttle.Limiter, name string) error {
				switch found, _ := line.Of(limiter).Spec().Find(name); {
				case found == nil:
				case found.Kind != limit.KindSlots && q.Concurrency != 0:
					return usagef("%s is a rate: give its period too, as in %d/min", args[0], q.Concurrency)
				case found.Unit == limit.UnitSpend:
					q.Rate = throttle.Rate{}
				case q.Rate != throttle.Rate{}:
					q.Spend = throttle.Budget{}
				default:
					if len(args) == 2 && q.Concurrency == 0 {
						_, err := throttle.ParseRate(args[1])
						return usageError{err}
					}
				}
				if !ifAbsent {
					return limiter.Override(ctx, name, *value, q)
				}
				set, err := limiter.OverrideIfAbsent(ctx, name, *value, q)
				if err == nil && !set {
					notef("It was set already, and is unchanged.")
				}
				return err
			})
		}),
	}
	cmd.Flags().Int64Var(&q.Burst, "burst", 0, "the most that a token bucket holds")
	cmd.Flags().Int64Var(&q.Concurrency, "concurrency", 0, "the most calls in flight")
	cmd.Flags().BoolVar(&ifAbsent, "if-absent", false, "keep what an earlier limit set has set")
	return cmd
}

// readNumbers reads a concurrency, or else text as a rate and as a budget: only the limit can tell those apart.
func readNumbers(text string, q *throttle.Quota) (err error) {
	q.Concurrency, err = strconv.ParseInt(text, 10, 64)
	if err == nil {
		return nil
	}
	q.Rate, err = throttle.ParseRate(text)
	if budget, failure := throttle.ParseBudget(text); failure == nil {
		q.Spend, err = budget, nil
	}
	return err
}

// changeLimit applies a change to API/LIMIT, and prints what is then in force.
func changeLimit(ctx context.Context, f *fleet, target, value string, change func(*throttle.Limiter, string) error) error {
	api, name, ok := strings.Cut(target, "/")
	if !ok {
		return usagef("%q is not API/LIMIT, such as openai/requests", target)
	}
	limiter, err := f.limiter(api)
	if err != nil {
		return err
	}
	if err := change(limiter, name); err != nil {
		return err
	}
	core := line.Of(limiter)
	found, index := core.Spec().Find(name)
	state, err := core.Status(ctx, limit.RequestFor(found.Per, value))
	if err != nil {
		return err
	} else if value != "" {
		target += " for " + status.Printable(value)
	}
	return printf("%s: %s\n", target, status.Quota(*found, state.Levels[index].Quota))
}
