// Package batch turns a file of requests into a file of results, and resumes
// where an earlier run stopped. The calls are made by this process or by a
// fleet; the feeding and the collecting are the same for both. Packages input, results and table read and write its files.
package batch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/answer"
	"github.com/sluice/sluice/internal/batch/batchapi"
	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/batch/parts"
	"github.com/sluice/sluice/internal/batch/table"
	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/taskid"
	"github.com/sluice/sluice/throttle"
)

// Job is an input and the API that it goes to.
type Job struct {
	Input    *input.Input
	Redis    redis.UniversalClient
	API      *httptask.API
	Limiter  *throttle.Limiter
	MaxRetry int

	// Out is the results file.
	Out string
	// RetryFailed runs again the rows that have failed, and RedoChanged those that have changed since their answers.
	RetryFailed, RedoChanged bool
	Checks                   answer.Checks
	// Dedupe sends equal requests once. Pack is how many rows may share an embeddings call.
	Dedupe bool
	Pack   int
	// Table is nil for none. MaxSpend is in billionths, and 0 for none.
	Table    *table.Table
	MaxSpend int64
	// Local is set if this process makes the calls, and not a fleet.
	Local *Local
	// Via is set if the rows go through the provider's batch API. With Cancel, the run only cancels and collects the parts that are there.
	Via    batchapi.Provider
	Cancel bool

	// Progress takes the progress bar, or plain lines if it is no terminal. Columns is then nil, and else gives its width.
	Progress io.Writer
	Columns  func() int

	// notes has what earlier runs have left of the rows. It is nil for Send.
	notes *notes
	// originalOf has the sum of each duplicate's original, by the duplicate's own sum.
	originalOf map[input.Digest]input.Digest
	// ledger has the parts at the provider's batch API, and atProvider the sums of the rows that awaited those when the run began.
	ledger     *parts.Ledger
	atProvider map[input.Digest]bool
}

// row is one that is being sent.
type row struct {
	input.Row
	// asked is what it asks of the limiter.
	asked limit.Request
	// reserved is the room that is kept for it under a MaxSpend.
	reserved int64
	// isChecked is set if its answer may miss, so that it must be kept whole to be sent again.
	isChecked bool
	// members is nil unless it is a pack.
	members []member
}

// size is about what the row takes, in Redis and in memory.
func (r *row) size() int { return len(r.Payload.Body) + len(r.Metadata) + len(r.members)*memberSize }

// rows is how many of the input's it stands for.
func (r *row) rows() int { return max(len(r.members), 1) }

// each returns those rows.
func (r *row) each() []*row {
	if r.members == nil {
		return []*row{r}
	}
	rows := make([]*row, len(r.members))
	for i, m := range r.members {
		rows[i] = m.row
	}
	return rows
}

// savesEveryRow reports whether rows other than jobs write files.
func (j *Job) savesEveryRow() bool {
	return j.API.Save != nil && (j.API.Job == nil || j.API.Save.OfEveryTask)
}

// unanswered visits this run's rows that have no line in the output yet, and need a call for it.
func (j *Job) unanswered(ctx context.Context, visit func(*row) error) error {
	return j.Input.Unanswered(ctx, func(r *input.Row) error {
		if j.isDuplicate(r) || j.atProvider[r.Sum] {
			return nil
		}
		return visit(&row{Row: *r})
	})
}

// Local is the worker of a batch that runs in one process.
type Local struct {
	Concurrency int
	Logger      *zap.Logger
	// Embedded is set if Redis ends with the process, so that its limits must be saved.
	Embedded bool
}

// maxJobsOut is how many rows may be out where no limit says how many jobs can run.
const maxJobsOut = 10_000

// jobsAtOnce is how many of its rows could be at the provider together, holding no handler.
func (j *Job) jobsAtOnce() (most int) {
	for _, l := range line.Of(j.Limiter).Spec().Limits {
		if l.Kind == limit.KindSlots {
			most += int(min(l.Burst, maxJobsOut))
		}
	}
	if most == 0 && j.API.Job != nil {
		return maxJobsOut
	}
	return min(most, maxJobsOut)
}

func (j *Job) producer() *dispatch.Producer {
	p := dispatch.NewProducer(j.Redis)
	if j.Local != nil {
		p.Know(*line.Of(j.Limiter).Spec())
	}
	return p
}

func (j *Job) enqueue(ctx context.Context, p *dispatch.Producer, r *row, headers map[string]string, opts ...asynq.Option) error {
	task := asynq.NewTaskWithHeaders(httptask.TypePrefix+j.Limiter.Name(), r.Payload.Encode(), headers)
	policy := j.Limiter.Name()
	if broker.IsOut([]byte(headers[broker.NoteHeader])) {
		policy = "" // it has had its turn, and its worker puts it among the polls
	}
	_, err := p.Enqueue(ctx, task, policy, r.asked, append(opts, asynq.Timeout(j.API.TaskTimeout())))
	if errors.Is(err, asynq.ErrTaskIDConflict) {
		return nil // it is there from an earlier run or try
	}
	return err
}

// Send enqueues every row for a fleet, and waits for no result. It reports bad
// rows to Progress, and returns the batch's ID.
func Send(ctx context.Context, j Job, retention time.Duration) (string, Summary, error) {
	id, sum := newID(), Summary{Rows: j.Input.Rows()}
	producer := j.producer()
	err := j.unanswered(ctx, func(r *row) error {
		fault := r.Fault
		if fault == nil {
			r.asked = j.request(&r.Row)
			fault = j.enqueue(ctx, producer, r, nil, asynq.Queue(j.API.Queue), asynq.TaskID(taskid.Prefix(id)+taskid.RowName(r.Payload.CustomID)), asynq.Retention(retention), asynq.MaxRetry(j.MaxRetry))
		}
		switch {
		case fault == nil:
			sum.Succeeded++
		case r.Fault != nil || errors.Is(fault, throttle.ErrQueueFull):
			sum.Failed++
			_, _ = fmt.Fprintf(j.Progress, "%s: %s: %v\n", j.Input.Name, r.Place(), fault)
		default:
			return fmt.Errorf("stopped at %s of %s: %w", r.Place(), j.Input.Name, fault)
		}
		return nil
	})
	return id, sum, err
}
