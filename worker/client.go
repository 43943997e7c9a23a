package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/throttle"
)

// Task is what a [Client] enqueues.
type Task struct {
	Type    string
	Payload []byte
	Headers map[string]string

	// Policy names the policy that paces this type, and is optional. With it, the
	// task goes straight into the line: it is dequeued only once, and a flood of tasks never stands in front of another tenant's.
	Policy string
	// Request is what the task asks of the limiter; see [RequestOf].
	Request throttle.Request
}

// ClientOptions are a [Client]'s settings.
type ClientOptions struct {
	// Retention is how long a finished task and its result are kept, unless the
	// task has asynq.Retention. The default is an hour; if negative, nothing is kept.
	Retention time.Duration
}

// Client enqueues tasks and waits for their results. It is safe for concurrent
// use, and needs no closing.
type Client struct {
	rdb       redis.UniversalClient
	retention time.Duration
	producer  *dispatch.Producer
	watch     *broker.Watch
}

// NewClient returns a client. It does not contact Redis.
func NewClient(rdb redis.UniversalClient, o ClientOptions) *Client {
	return &Client{rdb: rdb, retention: max(cmp.Or(o.Retention, time.Hour), 0), producer: dispatch.NewProducer(rdb), watch: broker.NewWatch(rdb)}
}

// Enqueue takes asynq's options, and returns asynq's errors. It returns
// [throttle.ErrQueueFull] if the policy has a leaky bucket with no room.
func (c *Client) Enqueue(ctx context.Context, t Task, opts ...asynq.Option) (*asynq.TaskInfo, error) {
	if err := limit.Request(t.Request).Validate(); err != nil {
		return nil, fmt.Errorf("sluice: %w", err)
	}
	stored, err := json.Marshal(storedRequest(t.Request))
	if err != nil {
		return nil, err
	}
	headers := map[string]string{}
	maps.Copy(headers, t.Headers)
	if string(stored) != "{}" {
		headers[broker.RequestHeader] = string(stored)
	}
	opts = append([]asynq.Option{asynq.Retention(c.retention)}, opts...)
	return c.producer.Enqueue(ctx, asynq.NewTaskWithHeaders(t.Type, t.Payload, headers), t.Policy, limit.Request(t.Request), opts)
}

// TaskError is the end of a task that failed for good.
type TaskError struct {
	ID string
	// Message is the text of the handler's last error.
	Message string
}

func (e *TaskError) Error() string { return fmt.Sprintf("task %s failed: %s", e.ID, e.Message) }

// Wait blocks until a task has finished, and returns its result. If the task
// failed, it returns any result with a [*TaskError]. If it is unknown, deleted
// or past its retention, the error matches asynq.ErrTaskNotFound. Wait outlasts
// an outage of Redis.
func (c *Client) Wait(ctx context.Context, queue, id string) ([]byte, error) {
	ref := refOf(queue, id)
	for pause := 5 * time.Millisecond; ; pause = min(pause*3/2, broker.WatchEvery) {
		phases, err := broker.Phases(ctx, c.rdb, []broker.Ref{ref})
		switch {
		case script.IsPermanent(err):
			return nil, fmt.Errorf("%w: %w", throttle.ErrUnavailable, err)
		case err != nil:
		case phases[0] == broker.Missing:
			return nil, fmt.Errorf("task %s: %w", id, asynq.ErrTaskNotFound)
		case phases[0] == broker.Finished:
			info, err := broker.Info(ctx, c.rdb, ref)
			if err == nil && info.State == asynq.TaskStateArchived {
				return info.Result, &TaskError{id, info.LastErr}
			}
			if err == nil && info.State == asynq.TaskStateCompleted {
				return info.Result, nil
			}
		}
		if pause == broker.WatchEvery || c.watch.Waiting() >= manyWaits {
			err = c.watch.Await(ctx, ref)
		} else {
			err = sched.Of(c.rdb).Sleep(ctx, pause)
		}
		if err != nil {
			return nil, err
		}
	}
}

// A wait first looks at its task alone, since a quick task's result should come quickly. Beside manyWaits long ones, it does not.
const manyWaits = 100
