package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/answer"
	"github.com/sluice/sluice/internal/batch"
	"github.com/sluice/sluice/internal/batch/results"
	"github.com/sluice/sluice/internal/status"
)

// runJob runs a batch to its end, and sums it up.
func (f *fileFlags) runJob(ctx context.Context, job batch.Job) error {
	start := time.Now()
	sum, err := batch.Run(ctx, job)
	if sum.Rows == 0 && err != nil {
		return err
	}
	earlier := ""
	if sum.Resumed > 0 {
		earlier = fmt.Sprintf(" (%d answered earlier)", sum.Resumed)
	}
	spent, files := "", job.Out
	if sum.Spent > 0 && job.MaxSpend > 0 {
		spent = ", and " + rounded(sum.Spent) + " spent by all runs"
	} else if sum.Spent > 0 {
		spent = ", and " + rounded(sum.Spent) + " spent by this run"
	}
	if f.table != "" {
		files += " and " + f.table
	}
	notef("%d of %d rows succeeded, %d failed%s; %d tokens in %s%s. The results are in %s.",
		sum.Succeeded, sum.Rows, sum.Failed, earlier, sum.Tokens, status.Duration(time.Since(start).Seconds()), spent, files)
	noteAnswers(sum, job.Out)
	if sum.Jobs > 0 {
		notef("%s still at the provider. The same command collects them, and pays for none twice.", counted(sum.Jobs, "job", "is", "are"))
	}
	if sum.Parts > 0 {
		notef("The provider's batch API still has %s, in %s that it goes on running. worker batch with --via batch-api collects them, later too, and pays for none twice; "+
			"--cancel cancels them.", status.Count(sum.InParts, "row"), status.Count(sum.Parts, "part"))
	}
	if later := job.Input.Later(); later > 0 {
		notef("Leave out --first to go on with the other %s.", status.Count(later, "row"))
	}
	left := sum.Rows - sum.Succeeded - sum.Failed
	areLeft := counted(left, "row", "is", "are") + " left"
	switch {
	case job.Cancel && err == nil:
		notef("No part is left at the provider. %s no result; without --cancel, the command sends them.", counted(left, "row", "has", "have"))
	case errors.Is(err, batch.ErrAtProvider):
		return fmt.Errorf("%w, and are not sent again; %s", err, areLeft)
	case errors.Is(err, batch.ErrMaxSpend):
		return fmt.Errorf("%w; %s. Run the command with a higher amount to go on", err, areLeft)
	case err != nil && left == 0:
		return err
	case errors.Is(err, errInterrupted) && job.Local == nil:
		return fmt.Errorf("%w with %s left; the fleet goes on with those it has. Run the same command to resume, or add --cancel", err, status.Count(left, "row"))
	case err != nil:
		return fmt.Errorf("%w; %s. Run the same command to resume", err, areLeft)
	case sum.Failed > 0:
		return fmt.Errorf("%s why. Mend any that are invalid; --retry-failed runs the others again",
			counted(sum.Failed, "row", "failed, and its line says", "failed, and their lines say"))
	}
	return nil
}

// noteAnswers says what the first line of a summary does not of the answers.
func noteAnswers(sum batch.Summary, out string) {
	for i, cut := range answer.Cuts {
		if sum.Cut[i] > 0 {
			notef("%d of the answers that succeeded were %s. Their lines and the table mark them.", sum.Cut[i], cut.Words())
		}
	}
	if sum.Duplicates > 0 {
		notef("%s answered with no call.", counted(sum.Duplicates, "row", "is a duplicate, and was", "are duplicates, and were"))
	}
	if sum.Invalid > 0 {
		notef("%d of the failed rows have an invalid answer. Their lines keep the last reply.", sum.Invalid)
	}
	if sum.Rejudged > 0 {
		notef("%s missed this run's checks.", counted(sum.Rejudged, "answer", "of an earlier run has", "of earlier runs have"))
	}
	if sum.Gone > 0 {
		notef("%s now in %s, which --max-spend does not count.",
			counted(sum.Gone, "answer", "is of a row that is gone. It is", "are of rows that are gone. They are"), out+results.ReplacedEnding)
	}
	if sum.Changed > 0 {
		notef("%s again. Good answers from before are in %s.", counted(sum.Changed, "row", "had changed, and runs", "had changed, and run"), out+results.ReplacedEnding)
	}
}

// counted is such as "1 row is" or "2 rows are". The verbs are for one, and for any other number.
func counted[N int | int64](n N, noun, ofOne, ofMany string) string {
	if n == 1 {
		return status.Count(n, noun) + " " + ofOne
	}
	return status.Count(n, noun) + " " + ofMany
}
