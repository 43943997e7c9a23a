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

// Group is the output of worker status --json for a batch or a tenant. It has only the tasks that are in Redis.
type Group struct {
	Batch   string `json:"batch,omitempty"`
	Tenant  string `json:"tenant,omitempty"`
	Waiting int    `json:"waiting"`
	Running int    `json:"running"`
	Failed  int    `json:"failed"`
	Done    int    `json:"done"`
	// Partial is set if there were too many tasks to read them all.
	Partial bool `json:"partial,omitempty"`
	// Tasks has one of the first that wait, one of the last, and the latest to fail.
	Tasks []Task `json:"tasks"`
}

// Lines describes the group to a person.
func (g Group) Lines() []string {
	name, leftOut := "batch "+g.Batch, "rows that enqueue --out has collected, or has yet to send"
	if g.Batch == "" {
		name, leftOut = "tenant "+Printable(g.Tenant), "tasks that are no longer kept, and rows that a batch has yet to send"
	}
	lines := []string{
		fmt.Sprintf("%s: %s%d waiting, %d running, %d failed, %d done", name, atLeast(!g.Partial), g.Waiting, g.Running, g.Failed, g.Done),
		"  this leaves out " + leftOut,
	}
	for _, task := range g.Tasks {
		if g.Batch != "" {
			task.Batch = ""
		}
		lines = append(lines, task.Lines()...)
	}
	return lines
}

// Found is a task or a group.
type Found struct {
	Task  *Task
	Group *Group
}

// Lines describes it to a person.
func (f Found) Lines() []string {
	if f.Task != nil {
		return f.Task.Lines()
	}
	return f.Group.Lines()
}

// listedOthers is how many further tasks with one custom_id are named.
const listedOthers = 10

// LookUp finds a task by its ID, a batch by its ID, a task by its custom_id, or a tenant's tasks, in that order.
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
		return d.readGroup(ctx, Group{Batch: name}, ofBatch)
	}
	var ofTenant []broker.Entry
	if err == nil && len(named) == 0 {
		named, ofTenant, err = d.searchPayloads(ctx, name, allowance)
	}
	if len(named) == 0 && len(ofTenant) > 0 && (err == nil || errors.Is(err, ErrTooMany)) {
		return d.readGroup(ctx, Group{Tenant: name, Partial: err != nil}, ofTenant)
	}
	if err != nil {
		return Found{}, err
	}
	// The search has put the tasks that have yet to end first.
	tasks, err := d.readTasks(ctx, named[:min(len(named), 1)])
	if len(tasks) == 0 {
		return Found{}, cmp.Or(err, fmt.Errorf("there is no task, custom_id, batch or tenant %q: %w", name, ErrNotFound))
	}
	tasks[0].Others = len(named) - 1
	for _, other := range named[1:min(len(named), 1+listedOthers)] {
		tasks[0].OtherIDs = append(tasks[0].OtherIDs, other.ID)
	}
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

// searchPayloads finds the tasks that have a name as their custom_id, and those that have it as their tenant.
func (d Desk) searchPayloads(ctx context.Context, name string, allowance inventory.Allowance) (named, ofTenant []broker.Entry, err error) {
	read, seen := 0, map[broker.Ref]bool{}
	err = inventory.Walk(ctx, d.Redis, broker.AllStates, func(entries []broker.Entry) error {
		items, err := allowance.Read(ctx, d.Redis, entries)
		read += len(items)
		for _, item := range items {
			switch {
			case name == "" || seen[item.Ref]:
			case item.CustomID == name:
				named, seen[item.Ref] = append(named, item.Entry), true
			case item.Tenant == name:
				ofTenant, seen[item.Ref] = append(ofTenant, item.Entry), true
			}
		}
		if err == nil && allowance <= 0 {
			return fmt.Errorf("%q is no task's or batch's ID, nor the custom_id or tenant of the first %d tasks: %w", name, read, ErrTooMany)
		}
		return err
	})
	if len(named) > 0 {
		return named, nil, nil
	}
	return nil, ofTenant, err
}

func (d Desk) readGroup(ctx context.Context, g Group, entries []broker.Entry) (_ Found, err error) {
	var waiting, failed []broker.Entry
	for _, entry := range entries {
		switch entry.State {
		case broker.StateActive:
			g.Running++
		case broker.StateArchived:
			failed = append(failed, entry)
		case broker.StateCompleted:
			g.Done++
		default:
			waiting = append(waiting, entry)
		}
	}
	g.Waiting, g.Failed = len(waiting), len(failed)
	byTime := func(a, b broker.Entry) int { return cmp.Or(cmp.Compare(a.At, b.At), cmp.Compare(a.ID, b.ID)) }
	var shown []broker.Entry
	if len(waiting) > 0 {
		shown = slices.Compact([]broker.Entry{slices.MinFunc(waiting, byTime), slices.MaxFunc(waiting, byTime)})
	}
	if len(failed) > 0 {
		shown = append(shown, slices.MaxFunc(failed, byTime))
	}
	g.Tasks, err = d.readTasks(ctx, shown)
	return Found{Group: &g}, err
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
