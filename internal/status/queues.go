package status

import (
	"cmp"
	"context"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/inventory"
	"github.com/sluice/sluice/internal/registry"
)

// Queue is one of asynq's queues. Each of its unfinished tasks is in one of the five counts.
type Queue struct {
	Name string `json:"name"`
	// Waiting tasks are in a line. Pending ones are ready for a worker, and are in no line yet.
	Waiting int64 `json:"waiting"`
	Pending int64 `json:"pending"`
	Running int64 `json:"running"`
	// AtProvider counts the tasks that wait for their jobs' next polls.
	AtProvider int64 `json:"at_provider"`
	// Retrying tasks wait for a retry, or for their scheduled time.
	Retrying int64 `json:"retrying"`
	// Failed counts the archived tasks by type.
	Failed map[string]int64 `json:"failed"`
	// Unserved has the types among its oldest pending tasks that no Sluice worker serves.
	Unserved []string `json:"unserved"`

	archived int64
	// These are samples of the tasks in each count. The failed ones have the latest first.
	pending, running, retrying, failed []sampled
}

// sampled is a task whose last error has been replaced by its Reason.
type sampled = inventory.Item

// queueReader reads one queue.
type queueReader struct {
	rdb    redis.UniversalClient
	effort Effort
	name   string
	// known has the tasks of the last reading, and seen those of this one so far.
	known, seen map[broker.Entry]sampled
	// archive is the failed tasks of the last reading.
	archive []sampled
}

func (r *Reader) readQueues(ctx context.Context, inLine, betweenPolls map[string]int64) ([]Queue, error) {
	names, err := broker.Queues(ctx, r.rdb)
	queues, readers := make([]Queue, len(names)), map[string]*queueReader{}
	for i := 0; i < len(names) && err == nil; i++ {
		name := names[i]
		readers[name] = cmp.Or(r.queues[name], &queueReader{rdb: r.rdb, effort: r.effort, name: name})
		queues[i], err = readers[name].read(ctx, inLine[name], betweenPolls[name])
	}
	r.queues = readers
	return queues, err
}

func (r *queueReader) read(ctx context.Context, inLine, betweenPolls int64) (Queue, error) {
	counts, err := broker.Census(ctx, r.rdb, r.name)
	if err != nil {
		return Queue{}, err
	}
	later, placed := counts[broker.StateScheduled]+counts[broker.StateRetry], inLine+betweenPolls
	q := Queue{
		Name: r.name, Waiting: inLine, AtProvider: betweenPolls, Running: counts[broker.StateActive], Retrying: max(later-placed, 0),
		// A task in line may be pending too, if its delay has ended before its turn.
		Pending: max(counts[broker.StatePending]-max(placed-later, 0), 0),
	}
	if r.effort.readsArchive {
		q.archived = counts[broker.StateArchived]
	}
	r.known, r.seen = r.seen, map[broker.Entry]sampled{}
	var errs [5]error
	q.pending, errs[0] = r.front(ctx, broker.StatePending, min(counts[broker.StatePending], r.effort.sample))
	q.running, errs[1] = r.front(ctx, broker.StateActive, min(q.Running, r.effort.sample))
	q.retrying, errs[2] = r.retrying(ctx, q.Retrying)
	q.failed, errs[3] = r.failed(ctx, q.archived)
	q.Failed = shares(q.archived, q.failed, func(task sampled) string { return task.Type })
	q.Unserved, errs[4] = r.unserved(ctx, q.pending)
	return q, cmp.Or(errs[:]...)
}

// describe returns those of some tasks that it knows already or can read now, in order.
func (r *queueReader) describe(ctx context.Context, entries []broker.Entry) (tasks []sampled, err error) {
	var unknown []broker.Entry
	for _, entry := range entries {
		if task, isKnown := r.known[entry]; isKnown {
			r.seen[entry] = task
		} else {
			unknown = append(unknown, entry)
		}
	}
	allowance := r.effort.bytes
	items, err := allowance.Read(ctx, r.rdb, unknown)
	for _, item := range items {
		if item.LastError != "" || item.State == broker.StateArchived {
			item.LastError = Reason(item.LastError)
		}
		r.seen[item.Entry] = item
	}
	for _, entry := range entries {
		if task, isSeen := r.seen[entry]; isSeen {
			tasks = append(tasks, task)
		}
	}
	return tasks, err
}

func (r *queueReader) front(ctx context.Context, state broker.State, n int64) ([]sampled, error) {
	if n == 0 {
		return nil, nil
	}
	entries, err := broker.Front(ctx, r.rdb, r.name, state, n)
	if err != nil {
		return nil, err
	}
	return r.describe(ctx, entries)
}

// retrying samples so many tasks that wait for a retry or for their time, and stand in no line.
func (r *queueReader) retrying(ctx context.Context, count int64) ([]sampled, error) {
	if count == 0 {
		return nil, nil
	}
	entries, err := broker.LatestRetries(ctx, r.rdb, r.name)
	if err != nil {
		return nil, err
	}
	tasks, err := r.describe(ctx, entries)
	isInLine := func(task sampled) bool { return task.InLine }
	tasks = slices.DeleteFunc(tasks, isInLine)
	// The others are scheduled, or are those of a server that is older or has no Sluice.
	for _, state := range []broker.State{broker.StateScheduled, broker.StateRetry} {
		if err != nil || int64(len(tasks)) >= min(count, r.effort.sample) {
			break
		}
		var more []sampled
		more, err = r.front(ctx, state, r.effort.sample)
		tasks = append(tasks, slices.DeleteFunc(more, func(task sampled) bool { return isInLine(task) || slices.Contains(entries, task.Entry) })...)
	}
	return tasks, err
}

// failed returns the archive's tasks. It lists them again only if their number or the latest of them has changed.
func (r *queueReader) failed(ctx context.Context, count int64) (_ []sampled, err error) {
	if count > 0 && count == int64(len(r.archive)) {
		latest, err := broker.Front(ctx, r.rdb, r.name, broker.StateArchived, 1)
		if err != nil || slices.Equal(latest, []broker.Entry{r.archive[0].Entry}) {
			return r.archive, err
		}
	}
	if r.known == nil {
		r.known = map[broker.Entry]sampled{}
	}
	for _, task := range r.archive {
		r.known[task.Entry] = task
	}
	r.archive, err = r.front(ctx, broker.StateArchived, count)
	return r.archive, err
}

func (r *queueReader) unserved(ctx context.Context, pending []sampled) ([]string, error) {
	types := []string{}
	if len(pending) == 0 {
		return types, nil
	}
	served, err := registry.ServedIn(ctx, r.rdb, r.name)
	for _, task := range pending {
		if !served.Has(task.Type) && !slices.Contains(types, task.Type) {
			types = append(types, task.Type)
		}
	}
	return types, err
}
