package simulation

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/internal/virtual"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

const taskType = "call"

// fleet is the processes of one policy. Its tasks are numbered, and have no retries, so one that is charged an attempt fails.
type fleet struct {
	*virtual.World
	t      *testing.T
	policy throttle.Policy
	// handle runs a task that has been admitted.
	handle func(ctx context.Context, a attempt) error
	// workersStarted counts the workers, those that have died too.
	workersStarted int
}

// workerSpec is how a worker is set up.
type workerSpec struct {
	handlers int
	queues   []string
}

// attempt is one run of a task's handler.
type attempt struct {
	task    int
	process *virtual.Process
	// worker is the index of the worker's spec. pulled is when the task was given a handler.
	worker int
	pulled time.Duration
}

// sleep waits in the attempt's process, as a call to the API does.
func (a attempt) sleep(ctx context.Context, d time.Duration) error {
	return sched.Of(a.process).Sleep(ctx, d)
}

type pulledKey struct{}

func (f *fleet) newLimiter(p *virtual.Process) *throttle.Limiter {
	limiter, err := throttle.New(p, f.policy)
	if err != nil {
		f.t.Fatal(err)
	}
	return limiter
}

func (f *fleet) startWorker(index int, spec workerSpec) *virtual.Process {
	f.workersStarted++
	process := f.NewProcess(fmt.Sprint("worker", f.workersStarted))
	queues := map[string]int{}
	for _, queue := range spec.queues {
		queues[queue] = 1
	}
	server := worker.NewServer(process, worker.Config{Options: worker.Options{Logger: zap.NewNop()}, Concurrency: spec.handlers, Queues: queues})
	server.Handle(taskType, f.newLimiter(process), asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		if f.Ended() {
			return context.Canceled
		}
		id, _ := asynq.GetTaskID(ctx)
		task, _ := strconv.Atoi(id) // enqueue wrote it
		return f.handle(ctx, attempt{task, process, index, ctx.Value(pulledKey{}).(time.Duration)})
	}))
	process.RunServer(server)
	server.Use(func(next asynq.Handler) asynq.Handler {
		return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			return next.ProcessTask(context.WithValue(ctx, pulledKey{}, f.Now()), task)
		})
	})
	return process
}

// producer is a process that enqueues tasks, one at a time.
type producer struct {
	*virtual.Process
	client *worker.Client
}

func (f *fleet) newProducer() producer {
	process := f.NewProcess("producer")
	return producer{process, worker.NewClient(process, worker.ClientOptions{})}
}

// enqueue tries until Redis has the task. With no policy, the task comes to a worker first, as a plain asynq client's does.
func (p producer) enqueue(task int, queue, policy string, r throttle.Request) {
	for {
		_, err := p.client.Enqueue(p.Context(), worker.Task{Type: taskType, Policy: policy, Request: r},
			asynq.TaskID(strconv.Itoa(task)), asynq.Queue(queue), asynq.MaxRetry(0))
		if err == nil || errors.Is(err, asynq.ErrTaskIDConflict) || p.Sleep(100*ms) != nil {
			return
		}
	}
}

// info reads a task from Redis, or is nil if there is none.
func (f *fleet) info(task int, queue string) *asynq.TaskInfo {
	info, _ := asynq.NewInspectorFromRedisClient(f.Redis.Client).GetTaskInfo(queue, strconv.Itoa(task))
	return info
}

// finished counts the tasks of some queues that have succeeded or failed for good.
func (f *fleet) finished(queues ...string) (n int) {
	for _, queue := range queues {
		for _, state := range []string{"completed", "archived"} {
			n += int(f.Redis.Client.ZCard(f.t.Context(), "asynq:{"+queue+"}:"+state).Val())
		}
	}
	return n
}

// runUntil looks at a condition only now and then, since it may cost calls to Redis.
func (f *fleet) runUntil(within time.Duration, holds func() bool) {
	for deadline := f.Now() + within; !holds() && f.Now() < deadline; {
		f.RunFor(100 * ms)
	}
}

// runRows has two workers serve tasks that all come at the start. It returns which of them failed.
func (f *fleet) runRows(requests []throttle.Request) (failed []bool) {
	const queue = "a"
	for range 2 {
		f.startWorker(0, workerSpec{handlers: 32, queues: []string{queue}})
	}
	f.RunFor(0)
	producer := f.newProducer()
	producer.Go(func() {
		for row, r := range requests {
			producer.enqueue(row, queue, f.policy.Name, r)
		}
	})
	f.runUntil(5*time.Minute, func() bool { return f.finished(queue) == len(requests) })
	for row := range requests {
		failed = append(failed, f.info(row, queue).State == asynq.TaskStateArchived)
	}
	return failed
}
