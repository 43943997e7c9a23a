package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/inventory"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/remote"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/taskid"
)

// Task is the output of worker status ID --json.
type Task struct {
	ID       string `json:"id"`
	Type     string `json:"type"`
	Queue    string `json:"queue"`
	Tenant   string `json:"tenant,omitempty"`
	CustomID string `json:"custom_id,omitempty"`
	Batch    string `json:"batch,omitempty"`
	// State is waiting for a task in line, at_provider for one between its job's polls, failed for one that is archived, and else asynq's.
	State     string `json:"state"`
	WaitingOn string `json:"waiting_on,omitempty"`
	Policy    string `json:"policy,omitempty"`
	// Ahead is 0 for a task that is held up, since no others are in its way.
	Ahead int64 `json:"ahead"`
	// RunsIn is an estimate, and null where there can be none.
	RunsIn    *float64 `json:"runs_in_seconds"`
	Waited    float64  `json:"waited_seconds"`
	Deferrals int64    `json:"deferrals"`
	Retried   int      `json:"retried"`
	LastError string   `json:"last_error,omitempty"`
	// Others counts the further tasks that have the custom_id by which this one was found. OtherIDs names the first few.
	Others   int      `json:"others,omitempty"`
	OtherIDs []string `json:"other_ids,omitempty"`
}

// ErrNotFound matches the error for a task that Redis does not have.
var ErrNotFound = errors.New("it has finished or was cancelled and is not kept, or it has not been sent")

// Find looks for a task in every queue.
func Find(rdb redis.UniversalClient, id string) (*asynq.TaskInfo, error) {
	inspector := asynq.NewInspectorFromRedisClient(rdb)
	queues, err := broker.Queues(context.Background(), rdb)
	if err != nil {
		return nil, err
	}
	for _, queue := range queues {
		if info, err := inspector.GetTaskInfo(queue, id); !errors.Is(err, asynq.ErrTaskNotFound) {
			return info, err
		}
	}
	return nil, fmt.Errorf("there is no task %q: %w", id, ErrNotFound)
}

// Unserved reports whether no running worker serves a queue.
func Unserved(rdb redis.UniversalClient, queue string) bool {
	servers, err := asynq.NewInspectorFromRedisClient(rdb).Servers()
	return err == nil && !slices.ContainsFunc(servers, func(s *asynq.ServerInfo) bool { return s.Queues[queue] > 0 })
}

// Desk answers questions about tasks. Limiters has the fleet's policies.
type Desk struct {
	Redis    redis.UniversalClient
	Limiters []*line.Line
}

// ReadTask says why a task waits, and about when it will run.
func (d Desk) ReadTask(ctx context.Context, info *asynq.TaskInfo) (Task, error) {
	ref, allowance := broker.Ref{Queue: info.Queue, ID: info.ID}, inventory.Unbounded
	t := Task{ID: info.ID, Type: info.Type, Queue: info.Queue, Batch: taskid.BatchOf(info.ID), State: info.State.String(), Retried: info.Retried}
	items, err := allowance.Read(ctx, d.Redis, []broker.Entry{{Ref: ref}})
	for _, item := range items {
		t.Tenant, t.CustomID, t.LastError = item.Tenant, item.CustomID, item.LastError
	}
	switch info.State {
	case asynq.TaskStateArchived:
		t.State, t.LastError = "failed", info.LastErr
	case asynq.TaskStatePending, asynq.TaskStateRetry, asynq.TaskStateScheduled:
		err = cmp.Or(err, d.explainWait(ctx, &t, info), d.explainLackOfWorkers(ctx, &t))
	default:
		t.LastError = ""
	}
	return t, err
}

func (d Desk) explainWait(ctx context.Context, t *Task, info *asynq.TaskInfo) error {
	ref := broker.Ref{Queue: t.Queue, ID: t.ID}
	data, err := broker.ReadNote(ctx, d.Redis, ref)
	if err != nil {
		return err
	}
	if note, _ := remote.ParseNote(data); note.Stage == remote.Running {
		cancelled, err := broker.IsCancelled(ctx, d.Redis, ref)
		t.State, t.Waited, t.WaitingOn = atProvider, time.Since(note.Submitted).Seconds(), jobWords(note, cancelled)
		return err
	}
	for _, limiter := range d.Limiters {
		place, err := limiter.Locate(ctx, ref)
		if err != nil {
			return err
		}
		if place != nil {
			t.standAt(limiter.Spec(), place)
			return t.explainStoppage(ctx, limiter)
		}
	}
	t.WaitingOn = "a free worker"
	if info.State != asynq.TaskStatePending {
		t.WaitingOn, t.RunsIn = "its scheduled time", new(max(time.Until(info.NextProcessAt), 0).Seconds())
	}
	routes, err := inventory.ReadRoutes(ctx, d.Redis)
	if i := slices.IndexFunc(d.Limiters, func(l *line.Line) bool { return l.Spec().Name == routes.PolicyOf(t.Type) }); i >= 0 {
		return t.explainStoppage(ctx, d.Limiters[i])
	}
	return err
}

const atProvider = "at_provider"

// standAt describes a task by its place in line.
func (t *Task) standAt(spec *limit.Spec, place *script.Place) {
	t.State, t.Policy, t.Waited, t.Deferrals = "waiting", spec.Name, place.Waited.Seconds(), place.Deferrals
	switch {
	case len(place.HeldUpBy) > 0:
		cause := place.HeldUpBy[0]
		t.WaitingOn = heldUpOf(spec, cause, time.Now()).words()
		if cause.Wait > 0 {
			t.RunsIn = new(max(cause.Wait, place.Wait).Seconds())
		}
	case place.Aside && place.History != "-":
		t.WaitingOn = furtherTries + Printable(reasonOfHistory(place.History))
	default:
		t.WaitingOn, t.Ahead = bindWords(place.Limit, place.Per, place.Value), place.Ahead
		if !place.Guess && !place.Counting {
			t.RunsIn = new(place.Wait.Seconds())
		}
	}
	// How far a budget reaches depends on what the calls ahead will really cost.
	if rule, _ := spec.Find(place.Limit); rule != nil && rule.Unit == limit.UnitSpend && !isNextWindow(place) {
		t.RunsIn = nil
	}
	if place.Unserved {
		t.WaitingOn, t.RunsIn = noWorker, nil
	}
}

// isNextWindow reports whether a task goes as soon as what holds it up has room again.
func isNextWindow(place *script.Place) bool {
	return len(place.HeldUpBy) > 0 && place.Wait < place.HeldUpBy[0].Wait+time.Minute
}

// explainStoppage says so if all of a policy's calls wait, whose end nobody knows.
func (t *Task) explainStoppage(ctx context.Context, limiter *line.Line) error {
	state, err := limiter.Status(ctx, limit.Request{})
	switch {
	case err != nil:
	case state.Paused || state.Stopped() != nil:
		t.WaitingOn, t.RunsIn = Stoppage(state), nil
	case t.WaitingOn == Cause(limit.Cooldown):
		t.WaitingOn = cmp.Or(Stoppage(state), t.WaitingOn)
	}
	return err
}

// explainLackOfWorkers says so if no worker would take a task.
func (d Desk) explainLackOfWorkers(ctx context.Context, t *Task) error {
	paused, err := broker.IsPaused(ctx, d.Redis, t.Queue)
	if err != nil {
		return err
	}
	served, err := registry.ServedIn(ctx, d.Redis, t.Queue)
	var lack string
	switch {
	case paused:
		lack = "its queue, which is paused"
	case Unserved(d.Redis, t.Queue):
		lack = "a worker: none serves the queue " + Printable(t.Queue)
	case len(served) > 0 && !served.Has(t.Type):
		lack = "a worker: none serves the type " + Printable(t.Type)
	default:
		return err
	}
	if t.State == atProvider {
		lack = t.WaitingOn + "; its polls wait on " + lack
	}
	t.WaitingOn, t.RunsIn = lack, nil
	return err
}

func jobWords(note remote.Note, cancelled bool) string {
	text := "its job, which has run for " + Duration(time.Since(note.Submitted).Seconds())
	switch {
	case cancelled:
		return text + ", and keeps its slot until it stops; the task is cancelled"
	case note.Failures > 0:
		return fmt.Sprintf("%s; its last %d polls have failed", text, note.Failures)
	}
	return text
}

// Lines describes the task to a person. All but the first line are indented.
func (t Task) Lines() []string {
	state := cmp.Or(map[string]string{"active": "running", atProvider: "at the provider"}[t.State], t.State)
	lines := []string{fmt.Sprintf("%s (%s, queue %s): %s", Printable(t.ID), Printable(t.Type), Printable(t.Queue), state)}
	add := func(isKnown bool, format string, args ...any) {
		if isKnown {
			lines = append(lines, "  "+fmt.Sprintf(format, args...))
		}
	}
	add(t.CustomID != "", "custom_id %s", Printable(t.CustomID))
	add(t.Tenant != "", "of the tenant %s", Printable(t.Tenant))
	add(t.Batch != "", "in the batch %s", t.Batch)
	add(t.WaitingOn != "", "waiting on %s", t.WaitingOn)
	add(t.Policy != "" && t.Ahead == 0, "in the line of %s for %s", t.Policy, Duration(t.Waited))
	add(t.Ahead > 0, "in the line of %s for %s, behind about %d", t.Policy, Duration(t.Waited), t.Ahead)
	if t.RunsIn != nil {
		add(true, "runs in about %s", Duration(*t.RunsIn))
	}
	add(t.LastError != "", "last error, after %d retries: %s", t.Retried, Printable(t.LastError))
	add(t.Others > 0, "%s with this custom_id as well: %s%s",
		Count(t.Others, "other task"), Printable(strings.Join(t.OtherIDs, ", ")), andMore(t.Others-len(t.OtherIDs)))
	return lines
}
