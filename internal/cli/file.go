package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/answer"
	"github.com/sluice/sluice/internal/batch"
	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/batch/results"
	"github.com/sluice/sluice/internal/batch/table"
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
		notef("%s left out, having failed in the batch that wrote %s.", counted(job.Input.LeftOut, "row", "is", "are"), job.Input.Name)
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
