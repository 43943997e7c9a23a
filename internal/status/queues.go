package status

import (
	"cmp"
	"context"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/httptask"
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

	census broker.Census
}

// Archives has each queue's failed tasks by type.
type Archives map[string]map[string]int64

// ReadArchives reads the type of every failed task, which costs more than all the rest.
func ReadArchives(ctx context.Context, rdb redis.UniversalClient) (Archives, error) {
	names, err := broker.Queues(ctx, rdb)
	all := Archives{}
	for i := 0; i < len(names) && err == nil; i++ {
		all[names[i]], err = broker.Failed(ctx, rdb, names[i])
	}
	return all, err
}

func readQueues(ctx context.Context, rdb redis.UniversalClient, archives Archives) ([]Queue, error) {
	names, err := broker.Queues(ctx, rdb)
	queues := make([]Queue, len(names))
	for i := 0; i < len(names) && err == nil; i++ {
		queues[i], err = readQueue(ctx, rdb, names[i])
		if archives[names[i]] != nil {
			queues[i].Failed = archives[names[i]]
		}
	}
	return queues, err
}

func readQueue(ctx context.Context, rdb redis.UniversalClient, name string) (Queue, error) {
	c, err := broker.TakeCensus(ctx, rdb, name)
	q := Queue{Name: name, Pending: c.Pending.Count, Running: c.Active.Count, Failed: map[string]int64{}, Unserved: []string{}, census: c}
	if err != nil || q.Pending == 0 {
		return q, err
	}
	served, err := registry.ServedIn(ctx, rdb, name)
	for _, task := range c.Pending.Sample {
		if !served.Has(task.Type) && !slices.Contains(q.Unserved, task.Type) {
			q.Unserved = append(q.Unserved, task.Type)
		}
	}
	return q, err
}

// routes has the policy of each task type that workers have named.
type routes map[string]string

func (r routes) policyOf(taskType string) string {
	return cmp.Or(r[taskType], strings.TrimPrefix(taskType, httptask.TypePrefix))
}

// share is a policy's part of n tasks, by a sample of them.
func (r routes) share(policy string, n int64, sample []broker.TaskSummary) int64 {
	var own float64
	for _, task := range sample {
		if r.policyOf(task.Type) == policy {
			own++
		}
	}
	return int64(math.Round(float64(n) * own / float64(max(len(sample), 1))))
}

// count adds to a policy its tasks in a queue.
func (r routes) count(p *Policy, q Queue) {
	p.Pending += r.share(p.Name, q.Pending, q.census.Pending.Sample)
	p.Running += r.share(p.Name, q.Running, q.census.Active.Sample)
	p.Retrying += r.share(p.Name, q.Retrying, q.census.Later.Sample)
	p.unserved = p.unserved || slices.ContainsFunc(q.Unserved, func(taskType string) bool { return r.policyOf(taskType) == p.Name })
	for taskType, n := range q.Failed {
		if r.policyOf(taskType) == p.Name {
			p.Failed += n
		}
	}
	for _, task := range q.census.Failed.Sample {
		if r.policyOf(task.Type) != p.Name {
			continue
		}
		reason := Reason(task.Error)
		if i := slices.IndexFunc(p.Failures, func(f Failure) bool { return f.Reason == reason }); i >= 0 {
			p.Failures[i].Count++
		} else {
			p.Failures = append(p.Failures, Failure{reason, 1})
		}
	}
	slices.SortStableFunc(p.Failures, func(a, b Failure) int { return b.Count - a.Count })
}

// Failure is how many of the latest failed tasks had one reason.
type Failure struct {
	Reason string `json:"reason"`
	Count  int    `json:"count"`
}

var (
	httpStatus = regexp.MustCompile(`HTTP \d{3}`)
	// particular matches what differs from task to task: quoted text, JSON, IDs and long numbers.
	particular = regexp.MustCompile(`(?s)"[^"]*"?|[{<].*|\b[0-9a-f-]*\d{4}[0-9a-f-]*| \(policy .*|; it has room again.*`)
)

// Reason is an error without what it quotes of a payload or a reply, so that it can be shown and grouped.
func Reason(text string) string {
	if at := httpStatus.FindStringIndex(text); at != nil {
		text = text[:at[1]]
	}
	text = particular.ReplaceAllStringFunc(text, func(found string) string {
		if found[0] == ' ' || found[0] == ';' {
			return ""
		}
		return "…"
	})
	return cmp.Or(strings.ToValidUTF8(text[:min(len(text), 160)], ""), "no reason was recorded")
}
