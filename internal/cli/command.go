// Package cli is the commands worker and enqueue.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	_ "time/tzdata" // a config's time zones must not depend on the machine

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/throttle"
)

// usageError is a wrong call.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

var errInterrupted = errors.New("interrupted")

// execute runs a command, and returns the exit status.
func execute(root *cobra.Command) int {
	logging.Disable() // go-redis would repeat, on lines of its own, the errors that it returns
	root.SilenceUsage, root.SilenceErrors, root.Version = true, true, version()
	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		started = err == nil
		return err
	}
	ctx := untilSignal()
	cmd, err := root.ExecuteContextC(ctx)
	if errors.Is(err, context.Canceled) {
		err = cmp.Or(context.Cause(ctx), err)
	}
	if err == nil {
		return 0
	} else if !started {
		err = usagef("%w (see %s --help)", err, cmd.CommandPath())
	}
	fmt.Fprintf(os.Stderr, "%s: %v\n", root.Name(), err)
	if is[usageError](err) || is[*config.Error](err) || is[input.Error](err) || is[*throttle.PolicyError](err) {
		return 2
	}
	return 1
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// untilSignal ends at the first Ctrl-C or SIGTERM. A second one ends the process.
func untilSignal() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		signal.Stop(signals)
		cancel(errInterrupted)
	}()
	return ctx
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// group is a command that only holds others.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		return usagef("%s needs a subcommand (see %s --help)", use, cmd.CommandPath())
	}}
	cmd.AddCommand(commands...)
	return cmd
}

// notef writes a line for the user, apart from the data.
func notef(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

// printf writes data.
func printf(format string, args ...any) error {
	_, err := fmt.Printf(format, args...)
	return err
}
