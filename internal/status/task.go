package status

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/remote"
)

// Task is the output of worker status ID --json.
type Task struct {
	ID    string `json:"id"`
	Type  string `json:"type"`
	Queue string `json:"queue"`
	// State is waiting for a task in line, at_provider for one between its job's polls, failed for one that is archived, and else asynq's.
	State     string `json:"state"`
	WaitingOn string `json:"waiting_on,omitempty"`
	Policy    string `json:"policy,omitempty"`
	Ahead     int64  `json:"ahead"`
	// RunsIn is an estimate, and null where there can be none.
	RunsIn    *float64 `json:"runs_in_seconds"`
	Waited    float64  `json:"waited_seconds"`
	Deferrals int64    `json:"deferrals"`
	Retried   int      `json:"retried"`
	LastError string   `json:"last_error,omitempty"`
}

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
	return nil, fmt.Errorf("there is no task %q: it has finished and was not kept, or never existed", id)
}

// Unserved reports whether no running worker serves a queue.
func Unserved(rdb redis.UniversalClient, queue string) bool {
	servers, err := asynq.NewInspectorFromRedisClient(rdb).Servers()
	return err == nil && !slices.ContainsFunc(servers, func(s *asynq.ServerInfo) bool { return s.Queues[queue] > 0 })
}

// ReadTask says why a task waits, and about when it will run.
func ReadTask(ctx context.Context, limiters []*line.Line, info *asynq.TaskInfo) (Task, error) {
	t := Task{ID: info.ID, Type: info.Type, Queue: info.Queue, State: info.State.String(), Retried: info.Retried}
	if len(limiters) > 0 && (info.State == asynq.TaskStateRetry || info.State == asynq.TaskStatePending) {
		data, err := broker.ReadNote(ctx, limiters[0].Runner().Redis(), broker.Ref{Queue: info.Queue, ID: info.ID})
		if note, _ := remote.ParseNote(data); err != nil || note.Stage == remote.Running {
			t.State, t.Waited, t.WaitingOn = "at_provider", time.Since(note.Submitted).Seconds(), jobWords(note)
			return t, err
		}
	}
	switch info.State {
	case asynq.TaskStateArchived:
		t.State, t.LastError = "failed", info.LastErr
		return t, nil
	case asynq.TaskStatePending:
		t.WaitingOn = "a free worker"
		return t, nil
	case asynq.TaskStateRetry, asynq.TaskStateScheduled:
	default:
		return t, nil
	}
	for _, limiter := range limiters {
		place, err := limiter.Locate(ctx, line.TaskRef{Queue: info.Queue, ID: info.ID})
		if err != nil {
			return t, err
		} else if place == nil {
			continue
		}
		t.State, t.Policy, t.WaitingOn = "waiting", limiter.Spec().Name, Cause(place.Limit)
		t.Ahead, t.Waited, t.Deferrals = place.Ahead, place.Waited.Seconds(), place.Deferrals
		state, err := limiter.Status(ctx, limit.Request{})
		if err != nil {
			return t, err
		}
		if state.Paused || state.Stopped() != nil || place.Limit == limit.Cooldown && Stoppage(state) != "" {
			t.WaitingOn = Stoppage(state)
		}
		if !state.Paused && state.Stopped() == nil && place.Limit != limit.TenantPaused {
			t.RunsIn = new(place.Wait.Seconds())
		}
		return t, nil
	}
	t.WaitingOn, t.RunsIn, t.LastError = "its scheduled time", new(max(time.Until(info.NextProcessAt), 0).Seconds()), info.LastErr
	return t, nil
}

func jobWords(note remote.Note) string {
	text := "its job, which has run for " + Duration(time.Since(note.Submitted).Seconds())
	switch {
	case note.Cancelled:
		return text + ", and keeps its slot until it stops; the task is cancelled"
	case note.Failures > 0:
		return fmt.Sprintf("%s; its last %d polls have failed", text, note.Failures)
	}
	return text
}

func (t Task) String() string {
	text := fmt.Sprintf("%s (%s, queue %s): %s\n", Printable(t.ID), Printable(t.Type), Printable(t.Queue), t.State)
	if t.WaitingOn != "" {
		text += "  waiting on " + t.WaitingOn + "\n"
	}
	if t.Policy != "" {
		text += fmt.Sprintf("  in the line of %s for %s, behind about %d\n", t.Policy, Duration(t.Waited), t.Ahead)
	}
	if t.RunsIn != nil {
		text += "  runs in about " + Duration(*t.RunsIn) + "\n"
	}
	if t.LastError != "" {
		text += fmt.Sprintf("  last error, after %d retries: %s\n", t.Retried, Printable(t.LastError))
	}
	return text
}
