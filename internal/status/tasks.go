package status

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/inventory"
)

// Tasks is a policy's tasks outside its line, in all queues.
type Tasks struct {
	// These are as for a Queue. Estimated is set if they are the policy's parts of a shared queue, by a sample.
	Pending   int64 `json:"pending"`
	Running   int64 `json:"running"`
	Retrying  int64 `json:"retrying"`
	Failed    int64 `json:"failed"`
	Estimated bool  `json:"counts_estimated"`
	// Failures groups the policy's latest failed tasks, and Retries those that will be tried again after an error.
	Failures []Failure `json:"latest_failures"`
	Retries  []Failure `json:"retry_reasons"`

	unserved bool
	queues   []string
	// failedLately counts the tasks that have failed within failedLatelyFor.
	failedLately int64
}

const (
	latestFailures  = 100
	failedLatelyFor = 15 * time.Minute
)

// Failure is how many tasks have failed for one reason.
type Failure struct {
	Reason string `json:"reason"`
	Count  int    `json:"count"`
}

// grouped counts equal reasons, and puts the most common first.
func grouped(reasons []string) []Failure {
	failures, index := []Failure{}, map[string]int{}
	for _, reason := range reasons {
		if _, isKnown := index[reason]; !isKnown {
			index[reason], failures = len(failures), append(failures, Failure{Reason: reason})
		}
		failures[index[reason]].Count++
	}
	slices.SortStableFunc(failures, func(a, b Failure) int { return b.Count - a.Count })
	return failures
}

// shares divides so many tasks among groups, as a sample of them is divided.
func shares(count int64, sample []sampled, groupOf func(sampled) string) map[string]int64 {
	parts := map[string]int64{}
	for _, task := range sample {
		parts[groupOf(task)]++
	}
	for group, n := range parts {
		parts[group] = int64(math.Round(float64(n) * float64(count) / float64(len(sample))))
	}
	return parts
}

// policysTasks is Tasks while it is being put together.
type policysTasks struct {
	Tasks
	failed       []sampled
	retryReasons []string
}

func tasksByPolicy(queues []Queue, routes inventory.Routes) map[string]*policysTasks {
	all := map[string]*policysTasks{}
	policyOf := func(task sampled) string { return routes.PolicyOf(task.Type) }
	of := func(policy string) *policysTasks {
		all[policy] = cmp.Or(all[policy], &policysTasks{})
		return all[policy]
	}
	divide := func(queue string, count int64, sample []sampled, field func(*Tasks) *int64) {
		parts := shares(count, sample, policyOf)
		for policy, n := range parts {
			tasks := &of(policy).Tasks
			*field(tasks) += n
			tasks.queues = append(tasks.queues, queue)
			tasks.Estimated = tasks.Estimated || len(parts) > 1 && int64(len(sample)) < count*9/10
		}
	}
	for _, q := range queues {
		divide(q.Name, q.Pending, q.pending, func(t *Tasks) *int64 { return &t.Pending })
		divide(q.Name, q.Running, q.running, func(t *Tasks) *int64 { return &t.Running })
		divide(q.Name, q.Retrying, q.retrying, func(t *Tasks) *int64 { return &t.Retrying })
		divide(q.Name, q.archived, q.failed, func(t *Tasks) *int64 { return &t.Failed })
		for _, taskType := range q.Unserved {
			of(routes.PolicyOf(taskType)).unserved = true
		}
		for _, task := range q.failed {
			tasks := of(policyOf(task))
			tasks.failed = append(tasks.failed, task)
		}
		for _, task := range q.retrying {
			if tasks := of(policyOf(task)); task.LastError != "" {
				tasks.retryReasons = append(tasks.retryReasons, task.LastError)
			}
		}
	}
	return all
}

// summary finishes a policy's tasks, which may be nil. inLine has the reasons of those that wait in line to be tried again.
func (t *policysTasks) summary(inLine []string) Tasks {
	t = cmp.Or(t, &policysTasks{})
	slices.SortStableFunc(t.failed, func(a, b sampled) int { return cmp.Compare(b.At, a.At) })
	var reasons []string
	for _, task := range t.failed {
		if len(reasons) < latestFailures {
			reasons = append(reasons, task.LastError)
		}
		if time.Since(time.Unix(task.At, 0)) < failedLatelyFor {
			t.failedLately++
		}
	}
	t.Failures, t.Retries = grouped(reasons), grouped(slices.Concat(inLine, t.retryReasons))
	return t.Tasks
}
