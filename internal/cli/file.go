package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/answer"
	"github.com/sluice/sluice/internal/batch"
	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/batch/results"
	"github.com/sluice/sluice/internal/batch/table"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/status"
	"github.com/sluice/sluice/throttle"
)

// fileFlags are what worker batch and enqueue FILE share.
type fileFlags struct {
	api, out, url, template          string
	dryRun, retryFailed, redoChanged bool
	dedupe                           bool
	schema, columns, sheet           string
	required                         []string
	maxRetry, pack                   uint16
	table, encoding, maxSpend        string
	save, saveFrom, via              string
	extracts, form                   []string
	first                            uint32
}

func (f *fileFlags) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.api, "api", "", "the `NAME` of the API to call")
	flags.StringVar(&f.out, "out", "", "the JSON Lines `FILE` for the results; run the command again to resume it")
	flags.StringVar(&f.url, "url", "", "the `PATH` to call, for rows that name none; it may have {{column}}")
	flags.StringVar(&f.table, "table", "", "also write the rows with their answers to this `FILE`: .csv, .tsv, .xlsx or .jsonl")
	flags.StringVar(&f.schema, "schema", "", "fail an answer whose text does not fit the JSON Schema in this `FILE`")
	flags.StringArrayVar(&f.required, "require", nil, "fail an answer that has no value at this `JSONPATH`")
	flags.StringVar(&f.columns, "columns", "", "the `NAMES` of the columns of a sheet that has no header, as in id,text")
	flags.StringVar(&f.sheet, "sheet", "", "the `NAME` of the workbook's sheet (default: the first that has the columns)")
	flags.BoolVar(&f.redoChanged, "redo-changed", false, "run again the rows that have changed since --out answered them")
	flags.StringArrayVar(&f.extracts, "extract", nil, "a column of --table and where it is in a reply, as `COLUMN=PATH` (default: the answer)")
	flags.StringVar(&f.encoding, "encoding", "", "the `NAME` of the input's encoding, such as windows-1252 (default: UTF-8)")
	flags.Uint32Var(&f.first, "first", 0, "run only the first `N` rows; a full run then goes on from them")
	flags.StringVar(&f.maxSpend, "max-spend", "", "stop before the rows in --out have cost more than this `AMOUNT`, at the config's prices")
	flags.StringVar(&f.template, "template", "", "a `JSON` body with {{column}} for each cell or field of a row, or a file that holds one")
	flags.StringArrayVar(&f.form, "form", nil, "a field of a multipart form, as `NAME=TEXT` or NAME=@FILE; either may have {{column}}")
	flags.StringVar(&f.save, "save", "", "write each row's output to this `PATH` or s3:// address, which may have {{column}}, or into this folder")
	flags.StringVar(&f.saveFrom, "save-from", "", "the `JSONPATH` of that output in a reply: a link, base64, or a list of them (default: the whole reply)")
	flags.BoolVar(&f.dedupe, "dedupe", false, "send identical requests of one tenant once, and give every such row the answer")
	flags.Uint16Var(&f.pack, "pack", 0, "send up to `N` rows of an embeddings batch in one call")
	flags.StringVar(&f.via, "via", "", "with the `ROUTE` batch-api, send the rows through the provider's batch API, which is slow and costs half")
	flags.BoolVar(&f.dryRun, "dry-run", false, "check the file and estimate the work, and call nothing")
	flags.BoolVar(&f.retryFailed, "retry-failed", false, "run again the rows that failed in --out")
	flags.Uint16Var(&f.maxRetry, "max-retry", 5, "retries after a real failure or an invalid answer; being throttled spends none")
}

// check refuses flags that do not go together.
func (f *fileFlags) check(cmd *cobra.Command) error {
	changed := cmd.Flags().Changed
	switch {
	case len(f.extracts) > 0 && f.table == "":
		return usagef("--extract needs --table FILE")
	case (f.table != "" || changed("max-spend")) && f.out == "" && !f.dryRun:
		return usagef("--table and --max-spend need --out FILE")
	case (f.schema != "" || len(f.required) > 0 || f.redoChanged) && f.out == "" && !f.dryRun:
		return usagef("--schema, --require and --redo-changed need --out FILE")
	case (f.dedupe || changed("pack")) && f.out == "" && !f.dryRun:
		return usagef("--dedupe and --pack need --out FILE")
	case changed("pack") && f.pack == 0:
		return usagef("--pack must be above zero")
	case changed("first") && f.first == 0:
		return usagef("--first must be above zero")
	}
	if amount, err := throttle.ParseMoney(f.maxSpend); changed("max-spend") && amount == 0 {
		return usagef("--max-spend: %w", cmp.Or(err, errors.New("must be above zero")))
	}
	if extension := strings.ToLower(filepath.Ext(f.out)); extension == ".csv" || extension == ".tsv" || extension == ".xlsx" {
		notef("--out is always JSON Lines, whatever its name. For a spreadsheet, add --table FILE.csv, and name --out like results.jsonl.")
	}
	return nil
}

// job reads the input, of which source has the path and what only the command knows. The caller adds the API, and closes the input.
func (f *fileFlags) job(ctx context.Context, source input.Source, configPath string) (job batch.Job, err error) {
	maxSpend, _ := throttle.ParseMoney(f.maxSpend) // it has been checked, and is 0 if it is not given
	job = batch.Job{MaxRetry: int(f.maxRetry), Out: f.out, RetryFailed: f.retryFailed, RedoChanged: f.redoChanged, MaxSpend: int64(maxSpend), Progress: os.Stderr}
	job.Dedupe, job.Pack = f.dedupe, int(f.pack)
	job.Checks, err = f.checks()
	if err != nil {
		return job, err
	}
	if onTerminal() {
		job.Columns = terminalColumns
	}
	source.Stdin, source.URL, source.Template, source.Form = os.Stdin, f.url, f.template, f.form
	source.Encoding, source.First, source.Own = f.encoding, int(f.first), append(results.OwnFiles(f.out), f.table, f.table+".tmp", f.template, f.schema)
	source.Sheet = f.sheet
	if f.columns != "" {
		source.Columns = strings.Split(strings.ReplaceAll(f.columns, ", ", ","), ",")
	}
	job.Input, err = input.Open(ctx, source)
	if err != nil {
		return job, err
	}
	for _, notice := range job.Input.Notices {
		notef("%s", notice)
	}
	if job.Input.LeftOut > 0 {
		notef("%d rows are left out, since they failed in the batch that wrote %s.", job.Input.LeftOut, job.Input.Name)
	}
	if f.table != "" {
		job.Table, err = table.New(f.table, f.extracts, job.Input, f.out, f.template, f.schema, configPath)
		if err != nil {
			job.Input.Close()
		}
	}
	return job, err
}

func (f *fileFlags) checks() (checks answer.Checks, err error) {
	for _, text := range f.required {
		if answer.Path(text) == "" {
			return checks, usagef("--require takes a path, such as choices.0.message.content")
		}
		checks.Required = append(checks.Required, answer.Path(text))
	}
	if f.schema == "" {
		return checks, nil
	}
	text, err := input.ReadText(f.schema)
	if err == nil {
		err = checks.UseSchema(f.schema, text)
	}
	if err != nil {
		return checks, usagef("--schema %s: %w", f.schema, err)
	}
	return checks, nil
}

// noteAnswers says what the first line of a summary does not of the answers.
func noteAnswers(sum batch.Summary, out string) {
	for i, cut := range answer.Cuts {
		if sum.Cut[i] > 0 {
			notef("%d of the answers that succeeded were %s. Their lines and the table mark them.", sum.Cut[i], cut.Words())
		}
	}
	if sum.Duplicates > 0 {
		notef("%d rows are duplicates, and have their results with no call of their own.", sum.Duplicates)
	}
	if sum.Invalid > 0 {
		notef("%d of the failed rows have an invalid answer. Their lines keep the last reply.", sum.Invalid)
	}
	if sum.Rejudged > 0 {
		notef("%d answers of earlier runs have missed this run's checks.", sum.Rejudged)
	}
	if sum.Gone > 0 {
		notef("%d answers are of rows that are gone. They are now in %s, and no longer count towards --max-spend.", sum.Gone, out+results.ReplacedEnding)
	}
	if sum.Changed > 0 {
		notef("%d rows had changed, and run again. Their good answers from before are in %s.", sum.Changed, out+results.ReplacedEnding)
	}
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
	if job.Via != nil {
		binding, duration = "the provider's queue", "up to 24 h for each time that the queue is filled"
	}
	if plan.AtProvider > 0 {
		notef("The provider's batch API has %d of the rows, which are left out of the estimates.", plan.AtProvider)
	}
	if plan.Answered > 0 {
		notef("%s answers %d of the rows, which are left out of the estimates.", job.Out, plan.Answered)
	}
	text := fmt.Sprintf("rows:\t%d\nbad rows:\t%d\n", plan.Rows, plan.Bad)
	if job.Dedupe {
		text += fmt.Sprintf("duplicates:\t%d, each of which saves a call\n", plan.Duplicates)
	}
	if job.Pack > 1 {
		text += fmt.Sprintf("calls:\t%d\n", plan.Calls)
	}
	text += fmt.Sprintf("estimated tokens:\t%s\nlimit that binds:\t%s\nexpected duration:\t%s\n", tokens, binding, duration)
	err = status.Align(os.Stdout, text)
	if err == nil && len(plan.Models) > 0 {
		err = status.Align(os.Stdout, modelTable(plan.Models, job.Via != nil))
	}
	if err == nil && plan.Bad > 0 {
		return fmt.Errorf("%d of %d rows are bad", plan.Bad, plan.Rows)
	}
	return err
}

func modelTable(models map[string]*batch.ModelPlan, isVia bool) string {
	text, notes := "\nMODEL\tROWS\tINPUT TOKENS\tOUTPUT TOKENS\tCOST\n", ""
	var total, batchTotal, unknown int64
	var lackTier []string
	for _, name := range slices.Sorted(maps.Keys(models)) {
		m, cost := models[name], "no price"
		output := fmt.Sprint("up to ", m.Output)
		if m.Uncapped > 0 {
			output = strings.TrimPrefix(fmt.Sprintf("%s, and no cap on %d rows", output, m.Uncapped), "up to 0, and ")
		}
		if m.Cost != nil {
			cost, total = "up to "+rounded(*m.Cost), total+*m.Cost
			batchTotal += *cmp.Or(m.BatchCost, m.Cost)
			if m.BatchCost == nil {
				lackTier = append(lackTier, status.Printable(name))
			}
			if m.Unknown > 0 {
				cost, unknown = cost+", and an unknown part", unknown+m.Unknown
			}
			if m.Uncapped > 0 {
				notes = "A row with no cap on its output is priced at the model's max_output.\n"
			}
		}
		text += fmt.Sprintf("%s\t%d\tabout %d\t%s\t%s\n", status.Printable(name), m.Rows, m.Input, output, cost)
	}
	if total > 0 {
		text += "\nestimated cost: up to " + rounded(total) + "\n"
	}
	if total > 0 && (isVia || batchTotal < total) {
		text += "by the batch API: up to " + rounded(batchTotal) + "\n"
	}
	if len(lackTier) > 0 && (isVia || batchTotal < total) {
		notes += "No tier batch lowers the price of " + strings.Join(lackTier, ", ") + ". Add tiers: {batch: 0.5} to it.\n"
	}
	if unknown > 0 {
		notes += fmt.Sprintf("%d rows give no amount of a unit that has a price, so that unit is left out. Give it a default under units.\n", unknown)
	}
	return text + notes
}

// rounded writes an amount to a hundredth of a cent, upwards.
func rounded(amount int64) string {
	const step = limit.Currency / 10_000
	return limit.FormatMoney((amount + step - 1) / step * step)
}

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
		notef("%d jobs are still at the provider. The same command collects them, and pays for none twice.", sum.Jobs)
	}
	if sum.Parts > 0 {
		notef("The provider's batch API still has %s, in %s that it goes on running. worker batch with --via batch-api collects them, later too, and pays for none twice; "+
			"--cancel cancels them.", status.Count(sum.InParts, "row"), status.Count(sum.Parts, "part"))
	}
	if later := job.Input.Later(); later > 0 {
		notef("Leave out --first to go on with the other %d rows.", later)
	}
	switch left := sum.Rows - sum.Succeeded - sum.Failed; {
	case job.Cancel && err == nil:
		notef("No part is left at the provider. %s no result; without --cancel, the command sends them.", status.Count(left, "row")+map[bool]string{true: " has", false: " have"}[left == 1])
	case errors.Is(err, batch.ErrAtProvider):
		return fmt.Errorf("%w, and are not sent again; %d rows are left", err, left)
	case errors.Is(err, batch.ErrMaxSpend):
		return fmt.Errorf("%w; %d rows are left. Run the command with a higher amount to go on", err, left)
	case err != nil && left == 0:
		return err
	case errors.Is(err, errInterrupted) && job.Local == nil:
		return fmt.Errorf("%w with %d rows left; the fleet goes on with those it has. Run the same command to resume, or add --cancel", err, left)
	case err != nil:
		return fmt.Errorf("%w; %d rows are left. Run the same command to resume", err, left)
	case sum.Failed > 0:
		return fmt.Errorf("%d rows failed, and their lines say why. Mend any that are invalid; --retry-failed runs the others again", sum.Failed)
	}
	return nil
}
