package dispatch

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/backoff"
	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/script"
)

const (
	// A producer asks for the length of a policy's line again after askEvery, or after askAfter tasks.
	askEvery = 100 * time.Millisecond
	askAfter = 50
	// specsLast is how long a producer trusts a policy that it has read, and absentLast that there is none.
	specsLast  = 5 * time.Second
	absentLast = 200 * time.Millisecond
)

// Producer enqueues tasks, straight into their lines. It learns each policy
// from what the workers have published.
type Producer struct {
	rdb    redis.UniversalClient
	client *asynq.Client

	mu       sync.Mutex
	policies map[string]*policy
}

// policy is what a producer last read of a policy and its line. The embedded mutex guards the fields.
type policy struct {
	sync.Mutex
	joiner     *joiner // nil while no worker has published it
	bounded    bool
	validUntil time.Time

	probe           script.Probe
	asked           time.Time
	tasksSinceAsked int
}

// NewProducer returns a producer.
func NewProducer(rdb redis.UniversalClient) *Producer {
	return &Producer{rdb: rdb, client: asynq.NewClientFromRedisClient(rdb), policies: map[string]*policy{}}
}

// Enqueue enqueues a task that the named policy paces, if any does.
func (p *Producer) Enqueue(ctx context.Context, task *asynq.Task, name string, r limit.Request, opts []asynq.Option) (*asynq.TaskInfo, error) {
	waiter, eligible := readOptions(opts)
	if name == "" || !eligible {
		return p.client.EnqueueContext(ctx, task, opts...)
	}
	waiter.Type, waiter.Request = task.Type(), r
	joiner, probe, err := p.outlook(ctx, name, waiter)
	switch {
	case err != nil:
		return nil, err
	case probe.Verdict == script.Overflow:
		return nil, overflow(probe)
	case joiner == nil:
		return p.client.EnqueueContext(ctx, task, opts...)
	}

	// A fault in the request is for its worker to report.
	if priced, err := joiner.line.Spec().Prepare(r); err == nil {
		waiter.Request = priced
	}
	// The task is stored first. If its place never follows, its delay brings it in.
	delay := fallback(backoff.Jitter{}, probe.Wait, 1, waiter.Deadline)
	headers := map[string]string{broker.LineHeader: ""}
	maps.Copy(headers, task.Headers())
	joiner.expect()
	info, err := p.client.EnqueueContext(ctx, asynq.NewTaskWithHeaders(task.Type(), task.Payload(), headers), append(opts, asynq.ProcessIn(delay))...)
	if err != nil || info.State != asynq.TaskStateScheduled {
		joiner.withdraw()
		return info, err
	}
	waiter.Ref.ID = info.ID
	probe, err = joiner.join(waiter)
	if err != nil {
		_ = broker.Wake(context.WithoutCancel(ctx), p.rdb, waiter.Ref) // a worker will give the task a place
		return info, nil
	}
	if probe.Verdict == script.Overflow {
		// The line filled up meanwhile. A task that cannot be deleted counts as enqueued.
		err = asynq.NewInspectorFromRedisClient(p.rdb).DeleteTask(info.Queue, info.ID)
		if err == nil {
			return nil, overflow(probe)
		}
	}
	return info, nil
}

func overflow(p script.Probe) error { return fmt.Errorf("%w: limit %q", limit.ErrQueueFull, p.Limit) }

// readOptions finds a task's queue and deadline. A task that is scheduled, grouped or
// unique is not eligible: to schedule it would change what the option means.
func readOptions(opts []asynq.Option) (t line.Task, eligible bool) {
	t.Ref.Queue = "default"
	for _, o := range opts {
		switch o.Type() {
		case asynq.QueueOpt:
			t.Ref.Queue, _ = o.Value().(string)
		case asynq.DeadlineOpt:
			if deadline, _ := o.Value().(time.Time); !deadline.IsZero() {
				t.Deadline = deadline.Truncate(time.Second)
			}
		case asynq.ProcessAtOpt, asynq.ProcessInOpt, asynq.GroupOpt, asynq.UniqueOpt:
			return t, false
		default:
		}
	}
	return t, true
}

// outlook returns the line that a task should go into, if any, and its wait there.
func (p *Producer) outlook(ctx context.Context, name string, t line.Task) (*joiner, script.Probe, error) {
	p.mu.Lock()
	known := p.policies[name]
	if known == nil {
		known = &policy{}
		p.policies[name] = known
	}
	p.mu.Unlock()

	known.Lock()
	defer known.Unlock()
	if err := known.refresh(ctx, p.rdb, name); err != nil || known.joiner == nil {
		return nil, script.Probe{}, err
	}
	known.tasksSinceAsked++
	if known.bounded || known.tasksSinceAsked > askAfter || time.Since(known.asked) > askEvery {
		var err error
		known.probe, err = known.joiner.line.Outlook(ctx, t)
		if err != nil {
			return nil, script.Probe{}, err
		}
		known.asked, known.tasksSinceAsked = time.Now(), 0
	}
	return known.joiner, known.probe, nil
}

func (k *policy) refresh(ctx context.Context, rdb redis.UniversalClient, name string) error {
	if time.Now().Before(k.validUntil) {
		return nil
	}
	spec, err := registry.Lookup(ctx, rdb, name)
	if err != nil {
		return err
	}
	k.joiner, k.validUntil = nil, time.Now().Add(absentLast)
	// Workers of an earlier release would not find a task in this line.
	if spec != nil && spec.Line == limit.LineVersion {
		k.use(rdb, *spec, specsLast)
	}
	return nil
}

func (k *policy) use(rdb redis.UniversalClient, spec limit.Spec, lasts time.Duration) {
	spec.Outage = limit.OutageHold
	k.joiner, k.validUntil = &joiner{line: line.New(rdb, spec)}, time.Now().Add(lasts)
	k.bounded = slices.ContainsFunc(spec.Limits, func(l limit.Limit) bool { return l.Kind == limit.KindLeaky })
}

// Know gives a producer a policy that this process is about to serve, and may not have published yet.
// It must come before the first Enqueue.
func (p *Producer) Know(spec limit.Spec) {
	p.policies[spec.Name] = &policy{}
	p.policies[spec.Name].use(p.rdb, spec, limit.Forever)
}
