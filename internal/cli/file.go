package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/batch"
	"github.com/sluice/sluice/internal/status"
)

// fileFlags are what worker batch and enqueue FILE share.
type fileFlags struct {
	api, out, url, template string
	dryRun, retryFailed     bool
	maxRetry                uint16
}

func (f *fileFlags) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.api, "api", "", "the `NAME` of the API to call")
	flags.StringVar(&f.out, "out", "", "the `FILE` for the results; run the command again to resume it")
	flags.StringVar(&f.url, "url", "", "the `PATH` to call, for rows that name none")
	flags.StringVar(&f.template, "template", "", "for CSV and TSV: a `JSON` body with {{column}} for each cell, or a file that holds one")
	flags.BoolVar(&f.dryRun, "dry-run", false, "check the file and estimate the work, and call nothing")
	flags.BoolVar(&f.retryFailed, "retry-failed", false, "run again the rows that failed in --out")
	flags.Uint16Var(&f.maxRetry, "max-retry", 5, "retries after a real failure; being throttled spends none")
}

// job reads the input. The caller adds the API.
func (f *fileFlags) job(ctx context.Context, path string) (batch.Job, error) {
	in, err := batch.Open(ctx, batch.Source{Path: path, Stdin: os.Stdin, URL: f.url, Template: f.template})
	return batch.Job{
		Input: in, MaxRetry: int(f.maxRetry), Out: f.out, RetryFailed: f.retryFailed, Progress: os.Stderr, Terminal: onTerminal(),
	}, err
}

func dryRun(ctx context.Context, job batch.Job) error {
	plan, err := batch.DryRun(ctx, job)
	if err != nil {
		return err
	}
	tokens, binding, duration := fmt.Sprint(plan.Tokens), plan.Binding, "about "+status.Duration(plan.Duration.Seconds())
	if job.API.Dialect.Estimate == nil && plan.Tokens == 0 {
		tokens = "none, without a dialect that counts them"
	}
	if binding == "" {
		binding, duration = "none", "as fast as the API answers"
	}
	if plan.Answered > 0 {
		notef("%s answers %d of the rows, which are left out of the estimates.", job.Out, plan.Answered)
	}
	err = status.Align(os.Stdout, fmt.Sprintf("rows:\t%d\nbad rows:\t%d\nestimated tokens:\t%s\nlimit that binds:\t%s\nexpected duration:\t%s\n",
		plan.Rows, plan.Bad, tokens, binding, duration))
	if err == nil && plan.Bad > 0 {
		return fmt.Errorf("%d of %d rows are bad", plan.Bad, plan.Rows)
	}
	return err
}

// runJob runs a batch to its end, and sums it up.
func runJob(ctx context.Context, job batch.Job) error {
	start := time.Now()
	sum, err := batch.Run(ctx, job)
	if sum.Rows == 0 && err != nil {
		return err
	}
	earlier := ""
	if sum.Resumed > 0 {
		earlier = fmt.Sprintf(" (%d answered earlier)", sum.Resumed)
	}
	notef("%d of %d rows succeeded, %d failed%s; %d tokens in %s. The results are in %s.",
		sum.Succeeded, sum.Rows, sum.Failed, earlier, sum.Tokens, status.Duration(time.Since(start).Seconds()), job.Out)
	switch left := sum.Rows - sum.Succeeded - sum.Failed; {
	case errors.Is(err, errInterrupted) && job.Local == nil:
		return fmt.Errorf("%w with %d rows left; the fleet goes on with those it has. Run the same command to resume, or add --cancel", err, left)
	case err != nil:
		return fmt.Errorf("%w; %d rows are left. Run the same command to resume", err, left)
	case sum.Failed > 0:
		return fmt.Errorf("%d rows failed, and their lines say why. Mend any that are invalid; --retry-failed runs the others again", sum.Failed)
	}
	return nil
}
