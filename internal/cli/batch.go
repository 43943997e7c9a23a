package cli

import (
	"cmp"
	"context"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	"go.uber.org/zap/zapcore"

	"github.com/sluice/sluice/internal/answer"
	"github.com/sluice/sluice/internal/batch"
	"github.com/sluice/sluice/internal/batch/batchapi"
	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/filestore"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/service"
	"github.com/sluice/sluice/throttle"
)

// viaGCPercent trades time for memory, in a run that holds a little of every row and mostly waits.
const viaGCPercent = 25

type batchRun struct {
	*settings
	fileFlags
	standIn     apiFlags
	concurrency uint16
	cancel      bool
}

func batchCommand(s *settings) *cobra.Command {
	b := &batchRun{settings: s}
	cmd := &cobra.Command{
		Use:   "batch {FILE | FOLDER} --api NAME --out FILE",
		Short: "Turn a file of requests into a file of results, in this process",
		Long: `Sends each row of FILE ("-" for standard input) and writes a line of OpenAI's
batch output for it. FILE is JSON Lines (OpenAI, Anthropic or Gemini batch lines,
or bare bodies with --url). With --template or a --url that names columns, it is
CSV, TSV, an .xlsx workbook, or JSON records. --schema and --require check the
answers, and --table also writes them beside the rows. Run the same command again
to resume. With --redis, it shares the quota with the workers there.

A FOLDER has a row for each file, with the columns path and name. Send the file
with --form file=@{{path}}, or as {{base64 path}} in a template. --save keeps
what comes back as files.

With --via batch-api, the rows go through the batch API of OpenAI, Azure OpenAI or
Anthropic, at half the price. Ctrl-C leaves them there, and the same command
collects them.

Without a config, flags describe the API. For the names openai, anthropic, gemini,
groq and github, the base URL, dialect and key variable have defaults.`,
		Example: `  worker batch requests.jsonl --api openai --rpm 500 --tpm 200000 --out results.jsonl
  worker batch requests.jsonl --api openai --config sluice.yaml --dry-run
  worker batch requests.jsonl --api openai --via batch-api --out results.jsonl
  worker batch texts.csv --api openai --url /v1/embeddings --out vectors.jsonl \
      --template '{"model": "text-embedding-3-small", "input": "{{text}}"}'
  worker batch repos.csv --api github --url '/repos/{{owner}}/{{name}}' --out repos.jsonl \
      --table stars.csv --extract stars=stargazers_count
  worker batch recordings --api openai --url /v1/audio/transcriptions --out texts.jsonl \
      --form model=whisper-1 --form file=@{{path}} --table texts.csv --extract text=text`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return b.run(cmd, args[0]) },
	}
	b.fileFlags.bind(cmd)
	b.standIn.bind(cmd)
	cmd.Flags().Uint16Var(&b.concurrency, "concurrency", 0, "calls at once (default: the config's, or as many as the limits allow up to 512, or with no limit 32)")
	cmd.Flags().BoolVar(&b.cancel, "cancel", false, "cancel the parts that --via batch-api has left at the provider, and keep what they have done")
	cmd.MarkFlagsMutuallyExclusive("cancel", "dry-run")
	return cmd
}

// describe finds the API in the config, or makes it of the flags.
func (b *batchRun) describe(cmd *cobra.Command) (*httptask.API, *config.Config, error) {
	purpose := config.ToCall
	if b.dryRun {
		purpose = config.ToManage
	}
	c, err := b.standIn.config(cmd, b.settings, b.api, purpose)
	if err != nil {
		return nil, nil, err
	}
	api, err := c.API(b.api)
	if err != nil {
		return nil, nil, usageError{err}
	}
	return api, c, nil
}

// applySave has --save and --save-from take the places of the config's save.to and save.from.
func (b *batchRun) applySave(api *httptask.API) (err error) {
	if b.save == "" && b.saveFrom == "" {
		return nil
	}
	if b.save == "" && api.Save == nil {
		return usagef("--save-from needs --save PATH")
	}
	api.Save = cmp.Or(api.Save, &httptask.Save{})
	api.Save.From, api.Save.OfEveryTask = cmp.Or(answer.Path(b.saveFrom), api.Save.From), true
	if b.save != "" {
		api.Save.To, err = filestore.ParseTarget(b.save)
	}
	if err != nil {
		return usagef("--save %w", err)
	}
	return nil
}

// provider returns nil for a run of live calls.
func (b *batchRun) provider(api *httptask.API) (batchapi.Provider, error) {
	switch {
	case b.via == "" && !b.cancel:
		return nil, nil
	case b.via != "" && b.via != "batch-api":
		return nil, usagef("--via takes only batch-api, and not %.40q; leave it out for live calls", b.via)
	}
	provider, err := batchapi.New(api)
	if err != nil {
		return nil, usageError{err}
	}
	return provider, nil
}

func (b *batchRun) run(cmd *cobra.Command, path string) error {
	ctx := cmd.Context()
	if b.api == "" || b.out == "" && !b.dryRun {
		return usagef("batch needs --api NAME and --out FILE (see worker batch --help)")
	}
	if err := b.check(cmd); err != nil {
		return err
	}
	api, c, err := b.describe(cmd)
	if err != nil {
		return err
	}
	if err := b.applySave(api); err != nil {
		return err
	}
	if b.dedupe && api.Save != nil {
		return usagef("--dedupe does not go with saving files, since each row is to have a file of its own")
	}
	provider, err := b.provider(api)
	if err != nil {
		return err
	}
	if provider != nil {
		debug.SetGCPercent(viaGCPercent)
	}
	source := input.Source{Path: path, ReadsFiles: true, Secret: c.Files()}
	if api.Save != nil {
		source.Save = &api.Save.To
	}
	job, err := b.job(ctx, source, b.configPath())
	if err != nil {
		return err
	}
	defer job.Input.Close()
	job.API, job.Via, job.Cancel = api, provider, b.cancel
	if b.dryRun {
		job.Limiter, err = throttle.NewLocal(api.Policy)
		if err != nil {
			return err
		}
		if b.redisURL() == "" && provider == nil {
			noteTopRate([]*httptask.API{api})
		}
		return dryRun(ctx, job)
	}

	if err := service.OpenFiles(api); err != nil {
		return usageError{err}
	}
	if err := service.CheckFiles(ctx, api); err != nil {
		return usageError{err}
	}
	if base := strings.TrimSuffix(api.Dialect.BasePath, "/"); base != "" && strings.HasPrefix(job.Input.FirstURL, base+"/") {
		notef("The base URL ends in %[1]s and the rows' url begins with it, so the calls go to %[1]s%[1]s/…", base)
	}
	// On a terminal the bar says what the run waits for, and warnings of retries would scroll over it.
	least := map[bool]zapcore.Level{false: zapcore.WarnLevel, true: zapcore.ErrorLevel}[onTerminal()]
	job.Local = &batch.Local{Concurrency: cmp.Or(int(b.concurrency), c.Concurrency), Logger: newLogger(max(c.LogLevel, least), 3)}
	job.Redis, job.Local.Embedded, err = b.connectOrEmbed(ctx, []*httptask.API{api})
	if err != nil {
		return err
	}
	job.Limiter, err = b.limiter(ctx, job)
	if err != nil {
		return err
	}
	go c.Watch(ctx, job.Local.Logger)
	if provider == nil {
		defer context.AfterFunc(ctx, func() { notef("\nLetting the calls in flight finish. Ctrl-C again stops at once.") })()
	}
	return b.runJob(ctx, job)
}

// limiter takes the fleet's limits if neither a config nor a flag gives any.
func (b *batchRun) limiter(ctx context.Context, job batch.Job) (*throttle.Limiter, error) {
	if b.configPath() == "" && len(job.API.Policy.Limits) == 0 {
		if spec, err := registry.Lookup(ctx, job.Redis, b.api); err != nil {
			return nil, err
		} else if spec != nil {
			return line.Into(new(throttle.Limiter), line.New(job.Redis, *spec)), nil
		}
	}
	return throttle.New(job.Redis, job.API.Policy)
}
