package broker

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// sampled is how many tasks of each state a census looks at.
const sampled = 100

// TaskSummary is a task's type, and the start of its last error.
type TaskSummary struct{ Type, Error string }

// TaskCount is the tasks of one state: how many, and some of them.
type TaskCount struct {
	Count  int64
	Sample []TaskSummary
}

// Census is a queue's tasks by state. Later is the tasks that are scheduled or wait to
// retry, which includes every task that stands in a line. The sample of Failed is the latest.
type Census struct{ Pending, Active, Later, Failed TaskCount }

// TakeCensus costs the same however long the queue is.
func TakeCensus(ctx context.Context, rdb redis.UniversalClient, queue string) (c Census, err error) {
	for _, part := range []struct {
		tasks       *TaskCount
		name, read  string
		first, last int
	}{
		{&c.Pending, "pending", "LRANGE", -sampled, -1}, {&c.Active, "active", "LRANGE", -sampled, -1},
		{&c.Later, "retry", "ZRANGE", 0, sampled - 1}, {&c.Later, "scheduled", "ZRANGE", 0, sampled - 1},
		{&c.Failed, "archived", "ZRANGE", -sampled, -1},
	} {
		key, count := queueKey(queue, part.name), rdb.ZCard
		if part.read == "LRANGE" {
			count = rdb.LLen
		}
		n, err := count(ctx, key).Result()
		var texts []string
		part.tasks.Count += n
		if n > 0 && part.tasks.Sample == nil {
			texts, err = summariesScript.Run(ctx, rdb, []string{key}, queueKey(queue, "t:"), part.read, part.first, part.last).StringSlice()
		}
		if err != nil {
			return c, err
		}
		for ; len(texts) > 0; texts = texts[2:] {
			part.tasks.Sample = append(part.tasks.Sample, TaskSummary{texts[0], texts[1]})
		}
	}
	return c, nil
}
