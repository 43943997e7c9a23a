package broker

import (
	"context"
	_ "embed"
	"errors"
	"strings"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

var (
	//go:embed wake.lua
	wakeSource string
	wakeScript = redis.NewScript(wakeSource)
	//go:embed explain.lua
	explainSource string
	explainScript = redis.NewScript(explainSource)
	//go:embed types.lua
	typesSource string
	typesScript = redis.NewScript(typesSource)
)

// LineHeader marks a task that is scheduled only in order to wait in line.
const LineHeader = "sluice-v1-line"

// Woken sorts tasks by what Wake found.
type Woken struct {
	Moved int
	// Running tasks may be about to be deferred. Gone ones are finished or deleted.
	Running, Gone []Ref
}

// Wake moves tasks that wait in retry or scheduled to the front of their
// queues. It never runs a finished task again.
func Wake(ctx context.Context, rdb redis.UniversalClient, tasks []Ref) (Woken, error) {
	var woken Woken
	byQueue := map[string][]Ref{}
	for _, t := range tasks {
		byQueue[t.Queue] = append(byQueue[t.Queue], t)
	}
	for queue, tasks := range byQueue {
		keys, args := []string{queueKey(queue, "pending"), queueKey(queue, "retry"), queueKey(queue, "scheduled")}, []any{time.Now().UnixNano(), LineHeader}
		for _, t := range tasks {
			keys, args = append(keys, taskKey(t)), append(args, t.ID)
		}
		results, err := wakeScript.Run(ctx, rdb, keys, args...).Int64Slice()
		if err != nil {
			return woken, err
		}
		for i, result := range results {
			switch result {
			case 1:
				woken.Moved++
			case 2:
				woken.Running = append(woken.Running, tasks[i])
			case 4:
				woken.Gone = append(woken.Gone, tasks[i])
			}
		}
	}
	return woken, nil
}

// Fail archives a waiting task with a reason. It leaves any other alone.
func Fail(ctx context.Context, rdb redis.UniversalClient, t Ref, reason string) error {
	waiting, err := explainScript.Run(ctx, rdb, []string{taskKey(t)}, errorField(reason)).Bool()
	if err != nil || !waiting {
		return err
	}
	return asynq.NewInspectorFromRedisClient(rdb).ArchiveTask(t.Queue, t.ID)
}

// Pending counts the tasks that are ready to run in a queue.
func Pending(ctx context.Context, rdb redis.UniversalClient, queue string) (int64, error) {
	return rdb.LLen(ctx, queueKey(queue, "pending")).Result()
}

// Failed counts a queue's archived tasks by type. asynq keeps at most 10,000.
func Failed(ctx context.Context, rdb redis.UniversalClient, queue string) (map[string]int64, error) {
	const page = 200
	counts := map[string]int64{}
	for first := 0; ; first += page {
		starts, err := typesScript.Run(ctx, rdb, []string{queueKey(queue, "archived")}, queueKey(queue, "t:"), first, first+page-1).StringSlice()
		for _, start := range starts {
			counts[readType([]byte(start))]++
		}
		if err != nil || len(starts) < page {
			return counts, err
		}
	}
}

// Phase is how far a task has come.
type Phase int

// The phases.
const (
	Missing Phase = iota
	Unfinished
	Finished // completed or archived
)

// Phases reads the phase of many tasks in one round trip, without their payloads.
func Phases(ctx context.Context, rdb redis.UniversalClient, tasks []Ref) ([]Phase, error) {
	states := make([]*redis.StringCmd, len(tasks))
	pipe := rdb.Pipeline()
	for i, t := range tasks {
		states[i] = pipe.HGet(ctx, taskKey(t), "state")
	}
	if _, err := pipe.Exec(ctx); err != nil && !errors.Is(err, redis.Nil) {
		return nil, err
	}
	phases := make([]Phase, len(tasks))
	for i, cmd := range states {
		switch state, err := cmd.Result(); {
		case errors.Is(err, redis.Nil):
		case err != nil:
			return nil, err
		case state == "completed" || state == "archived":
			phases[i] = Finished
		default:
			phases[i] = Unfinished
		}
	}
	return phases, nil
}

// Waiting lists the tasks of a queue that have yet to run, and whose IDs begin
// with a prefix that has no glob characters.
func Waiting(ctx context.Context, rdb redis.UniversalClient, queue, prefix string) ([]Ref, error) {
	var tasks []Ref
	for _, set := range []string{"scheduled", "retry"} {
		for cursor, first := uint64(0), true; first || cursor != 0; first = false {
			pairs, next, err := rdb.ZScan(ctx, queueKey(queue, set), cursor, prefix+"*", 1000).Result()
			if cursor = next; err != nil {
				return nil, err
			}
			for i := 0; i < len(pairs); i += 2 {
				tasks = append(tasks, Ref{Queue: queue, ID: pairs[i]})
			}
		}
	}
	for start := int64(0); ; start += 1000 {
		ids, err := rdb.LRange(ctx, queueKey(queue, "pending"), start, start+999).Result()
		if err != nil || len(ids) == 0 {
			return tasks, err
		}
		for _, id := range ids {
			if strings.HasPrefix(id, prefix) {
				tasks = append(tasks, Ref{Queue: queue, ID: id})
			}
		}
	}
}

// DropQueue deletes a queue that no worker serves, with the tasks that a dead
// worker left running.
func DropQueue(ctx context.Context, rdb redis.UniversalClient, queue string) error {
	ids, err := rdb.LRange(ctx, queueKey(queue, "active"), 0, -1).Result()
	if err != nil {
		return err
	}
	keys := []string{queueKey(queue, "active"), queueKey(queue, "processed"), queueKey(queue, "failed")}
	for _, id := range ids {
		keys = append(keys, taskKey(Ref{Queue: queue, ID: id}))
	}
	if err := rdb.Del(ctx, keys...).Err(); err != nil {
		return err
	}
	if err := asynq.NewInspectorFromRedisClient(rdb).DeleteQueue(queue, true); !errors.Is(err, asynq.ErrQueueNotFound) {
		return err
	}
	return nil
}
