package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/inventory"
	"github.com/sluice/sluice/internal/taskid"
)

// Batch is the output of worker status BATCH --json. It has only the rows that Redis still keeps.
type Batch struct {
	Batch   string `json:"batch"`
	Waiting int    `json:"waiting"`
	Running int    `json:"running"`
	Failed  int    `json:"failed"`
	// Rows has one of the first rows that wait, one of the last, and the latest to fail.
	Rows []Task `json:"rows"`
}

// Lines describes the batch to a person.
func (b Batch) Lines() []string {
	lines := []string{fmt.Sprintf("batch %s: %d waiting, %d running, %d failed", b.Batch, b.Waiting, b.Running, b.Failed)}
	for _, row := range b.Rows {
		row.Batch = ""
		lines = append(lines, row.Lines()...)
	}
	return lines
}

// Found is a task or a batch.
type Found struct {
	Task  *Task
	Batch *Batch
}

// Lines describes it to a person.
func (f Found) Lines() []string {
	if f.Task != nil {
		return f.Task.Lines()
	}
	return f.Batch.Lines()
}

// LookUp finds a task by its ID, a batch by its ID, or a task by its custom_id, in that order.
// It reads the IDs of all tasks, and then at most so many bytes of the tasks themselves.
func (d Desk) LookUp(ctx context.Context, name string, allowance inventory.Allowance) (Found, error) {
	info, err := Find(d.Redis, name)
	if err == nil {
		task, err := d.ReadTask(ctx, info)
		return Found{Task: &task}, err
	}
	if !errors.Is(err, ErrNotFound) {
		return Found{}, err
	}
	ofBatch, named, err := d.searchIDs(ctx, name)
	if err == nil && len(ofBatch) > 0 {
		batch, err := d.readBatch(ctx, name, ofBatch)
		return Found{Batch: &batch}, err
	}
	if err == nil && len(named) == 0 {
		named, err = d.searchPayloads(ctx, name, allowance)
	}
	if err != nil {
		return Found{}, err
	}
	// The search has put the tasks that have yet to end first.
	tasks, err := d.readTasks(ctx, named[:min(len(named), 1)])
	if len(tasks) == 0 {
		return Found{}, cmp.Or(err, fmt.Errorf("there is no task, custom_id or batch %q: %w", name, ErrNotFound))
	}
	tasks[0].Others = len(named) - 1
	return Found{Task: &tasks[0]}, err
}

// searchIDs finds the rows of a batch, and the rows whose IDs show their custom_id.
func (d Desk) searchIDs(ctx context.Context, name string) (ofBatch, named []broker.Entry, err error) {
	rowName, seen := taskid.RowName(name), map[broker.Ref]bool{}
	err = inventory.Walk(ctx, d.Redis, broker.AllStates, func(entries []broker.Entry) error {
		for _, entry := range entries {
			switch batch := taskid.BatchOf(entry.ID); {
			case batch == "" || seen[entry.Ref]:
			case batch == name:
				ofBatch, seen[entry.Ref] = append(ofBatch, entry), true
			case strings.HasSuffix(entry.ID, rowName):
				named, seen[entry.Ref] = append(named, entry), true
			}
		}
		return nil
	})
	return ofBatch, named, err
}

// ErrTooMany matches the error of a search that has not seen every task.
var ErrTooMany = errors.New("the others are too many to search; give the task's ID")

func (d Desk) searchPayloads(ctx context.Context, customID string, allowance inventory.Allowance) (named []broker.Entry, err error) {
	read := 0
	err = inventory.Walk(ctx, d.Redis, broker.AllStates, func(entries []broker.Entry) error {
		items, err := allowance.Read(ctx, d.Redis, entries)
		read += len(items)
		for _, item := range items {
			if item.CustomID == customID && customID != "" {
				named = append(named, item.Entry)
			}
		}
		if err == nil && allowance <= 0 {
			return fmt.Errorf("%q is no task's or batch's ID, nor the custom_id of the first %d tasks: %w", customID, read, ErrTooMany)
		}
		return err
	})
	if len(named) > 0 {
		return named, nil
	}
	return nil, err
}

func (d Desk) readBatch(ctx context.Context, id string, rows []broker.Entry) (b Batch, err error) {
	b.Batch = id
	var waiting, failed []broker.Entry
	for _, row := range rows {
		switch row.State {
		case broker.StateActive:
			b.Running++
		case broker.StateArchived:
			failed = append(failed, row)
		case broker.StateCompleted:
		default:
			waiting = append(waiting, row)
		}
	}
	b.Waiting, b.Failed = len(waiting), len(failed)
	byTime := func(a, b broker.Entry) int { return cmp.Or(cmp.Compare(a.At, b.At), cmp.Compare(a.ID, b.ID)) }
	var shown []broker.Entry
	if len(waiting) > 0 {
		shown = slices.Compact([]broker.Entry{slices.MinFunc(waiting, byTime), slices.MaxFunc(waiting, byTime)})
	}
	if len(failed) > 0 {
		shown = append(shown, slices.MaxFunc(failed, byTime))
	}
	b.Rows, err = d.readTasks(ctx, shown)
	return b, err
}

// readTasks leaves out those that are gone by now.
func (d Desk) readTasks(ctx context.Context, entries []broker.Entry) ([]Task, error) {
	tasks := []Task{}
	for _, entry := range entries {
		info, err := broker.Info(ctx, d.Redis, entry.Ref)
		if errors.Is(err, asynq.ErrTaskNotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		task, err := d.ReadTask(ctx, info)
		if err != nil {
			return nil, err
		}
		tasks = append(tasks, task)
	}
	return tasks, nil
}
