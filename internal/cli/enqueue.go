package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hibiken/asynq"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/batch"
	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/internal/status"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

type enqueueRun struct {
	settings
	fileFlags
	taskType, payload, queue string
	wait, cancel             bool
	retention                time.Duration
}

// Enqueue runs the command enqueue, and returns its exit status.
func Enqueue() int {
	e := &enqueueRun{}
	root := &cobra.Command{
		Use:   "enqueue {--type TYPE --payload JSON | FILE --api NAME}",
		Short: "Send tasks to a fleet of workers",
		Long: `Sends one task, or a task for each row of FILE ("-" for standard input), to the
workers on a Redis. FILE is as for worker batch. With --out it waits for the
results, and running the same command again resumes.

Exit status: 0 for success, 1 if any work failed, 2 for a wrong call or config.`,
		Example: `  enqueue --type http:openai --payload '{"url": "/v1/models"}' --wait
  enqueue requests.jsonl --api openai
  enqueue requests.jsonl --api openai --out results.jsonl`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return e.run(cmd, args) },
	}
	e.settings.bind(root)
	e.fileFlags.bind(root)
	flags := root.Flags()
	flags.StringVar(&e.taskType, "type", "", "the `TYPE` of one task, such as http:openai")
	flags.StringVar(&e.payload, "payload", "", "that task's `JSON`")
	flags.BoolVar(&e.wait, "wait", false, "wait for that task, and print its result instead of its ID")
	flags.StringVar(&e.queue, "queue", "", "the asynq queue's `NAME` (default: the API's)")
	flags.DurationVar(&e.retention, "retention", 0, "how long Redis keeps a result (default: 1h for one task, not at all for a FILE)")
	flags.BoolVar(&e.cancel, "cancel", false, "cancel the waiting tasks and the jobs of the batch that writes --out")
	for _, name := range []string{"api", "out", "url", "template", "dry-run", "retry-failed", "cancel", "table", "extract", "encoding", "first", "max-spend", "form",
		"schema", "require", "columns", "sheet", "redo-changed", "dedupe", "pack"} {
		root.MarkFlagsMutuallyExclusive("type", name)
	}
	_ = errors.Join(flags.MarkHidden("save"), flags.MarkHidden("save-from"), flags.MarkHidden("via")) // they are bound, to say why they are refused
	return execute(root)
}

func (e *enqueueRun) run(cmd *cobra.Command, args []string) error {
	switch file := len(args) == 1; {
	case e.save != "" || e.saveFrom != "":
		return usagef("--save and --save-from are for worker batch; a fleet's workers write files where save in their config says")
	case e.via != "":
		return usagef("--via batch-api is for worker batch, with OpenAI, Azure OpenAI or Anthropic; with --redis, that books its spend with the fleet's")
	case (e.cancel || e.retryFailed) && e.out == "":
		return usagef("--cancel and --retry-failed need the batch's --out")
	case e.cancel:
		return e.manage(e.cancelBatch)(cmd, args)
	case file && (e.api == "" || e.wait || e.payload != ""):
		return usagef("a FILE needs --api NAME, and --out FILE to wait for its results (see enqueue --help)")
	case file:
		if err := e.check(cmd); err != nil {
			return err
		}
		return e.manage(e.sendFile)(cmd, args)
	case e.taskType == "" || e.payload == "":
		return usagef("give --type and --payload, or a FILE and --api (see enqueue --help)")
	}
	if _, err := httptask.Parse([]byte(e.payload)); err != nil && strings.HasPrefix(e.taskType, httptask.TypePrefix) {
		return usagef("--payload: %w", err)
	}
	return e.manage(e.sendOne)(cmd, args)
}

// target finds what is known of an API: from the config, or else from what its workers published.
func (e *enqueueRun) target(ctx context.Context, f *fleet, name string) (*httptask.API, *throttle.Limiter, error) {
	limiter, err := f.limiter(name)
	if len(f.limiters) == 0 {
		notef("No worker has run on this Redis yet. The tasks will wait for one.")
		limiter, err = throttle.New(f.rdb, throttle.Policy{Name: name})
	}
	if err != nil {
		return nil, nil, err
	}
	api := config.NewAPI(name)
	if err := config.Recall(ctx, f.rdb, api); err != nil {
		return nil, nil, err
	}
	if f.config != nil {
		configured, _ := f.config.API(name)
		if configured != nil {
			configured.Dialect.BasePath, api = api.Dialect.BasePath, configured
		}
	}
	api.Queue = cmp.Or(e.queue, api.Queue)
	return api, limiter, nil
}

func (e *enqueueRun) sendOne(ctx context.Context, f *fleet, _ []string) error {
	task, api := worker.Task{Type: e.taskType, Payload: []byte(e.payload)}, config.NewAPI("")
	api.Queue = cmp.Or(e.queue, api.Queue)
	if name, ok := strings.CutPrefix(e.taskType, httptask.TypePrefix); ok {
		known, limiter, err := e.target(ctx, f, name)
		if err != nil {
			return err
		}
		payload, _ := httptask.Parse(task.Payload) // run has checked it
		api, task.Policy, task.Request = known, name, known.Describe(limiter, payload)
	}
	client := worker.NewClient(f.rdb, worker.ClientOptions{Retention: max(e.retention, 0)})
	info, err := client.Enqueue(ctx, task, asynq.Queue(api.Queue), asynq.MaxRetry(int(e.maxRetry)), asynq.Timeout(api.TaskTimeout()))
	if err != nil {
		return err
	} else if !e.wait {
		return printf("%s\n", info.ID)
	}
	waiting, done := context.WithCancel(ctx)
	defer done()
	go explainWait(waiting, f, info)
	result, err := client.Wait(ctx, info.Queue, info.ID)
	if ctx.Err() != nil {
		return fmt.Errorf("%w; the task %s goes on", context.Cause(ctx), info.ID)
	}
	if len(result) > 0 && onTerminal() && result[len(result)-1] != '\n' {
		defer notef("")
	}
	return errors.Join(err, printf("%s", result))
}

// explainWait says, now and then, why a task has not run.
func explainWait(ctx context.Context, f *fleet, sent *asynq.TaskInfo) {
	for pause := 2 * time.Second; sched.Sleep(ctx, pause) == nil; pause = min(2*pause, time.Minute) {
		if status.Unserved(f.rdb, sent.Queue) {
			notef("Waiting on a worker for the queue %s.", status.Printable(sent.Queue))
		} else if info, err := status.Find(f.rdb, sent.ID); err == nil {
			if task, err := f.desk().ReadTask(ctx, info); err == nil && task.WaitingOn != "" {
				notef("Waiting on %s. %s", task.WaitingOn, status.Printable(task.LastError))
			}
		}
	}
}

func (e *enqueueRun) sendFile(ctx context.Context, f *fleet, args []string) error {
	api, limiter, err := e.target(ctx, f, e.api)
	if err != nil {
		return err
	}
	job, err := e.job(ctx, input.Source{Path: args[0]}, e.configPath())
	if err != nil {
		return err
	}
	defer job.Input.Close()
	job.Redis, job.API, job.Limiter = f.rdb, api, limiter
	if e.dryRun {
		return dryRun(ctx, job)
	} else if e.out != "" {
		return e.runJob(ctx, job)
	}
	id, sum, err := batch.Send(ctx, job, e.retention)
	notef("%d of %d rows enqueued. To cancel them: worker cancel --batch %s", sum.Succeeded, sum.Rows, id)
	if err == nil && sum.Failed > 0 {
		err = fmt.Errorf("%d rows were not enqueued", sum.Failed)
	}
	return errors.Join(err, printf("%s\n", id))
}

func (e *enqueueRun) cancelBatch(ctx context.Context, f *fleet, _ []string) error {
	id, err := batch.IDOf(e.out)
	if err != nil {
		return err
	}
	c := &canceller{fleet: f}
	return c.report(c.batch(ctx, id))
}
