// Package inventory says whose and of which API the tasks in asynq's queues are. asynq keeps
// that in one field with each task's payload, so every reading here is bounded in bytes.
package inventory

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/registry"
)

// Item is a task without its payload.
type Item struct {
	broker.Entry
	Type, Tenant, CustomID string
	// LastError is empty for a task that is only deferred.
	LastError string
	// InLine is set for a task that is in StateScheduled or StateRetry only to wait in a line.
	InLine bool
}

func itemOf(entry broker.Entry, stored broker.Stored) Item {
	task := stored.Task
	item := Item{Entry: entry, Type: task.Type(), LastError: stored.LastError}
	var ofPayload string
	if strings.HasPrefix(item.Type, httptask.TypePrefix) {
		fields := gjson.GetManyBytes(task.Payload(), "tenant", "custom_id")
		ofPayload, item.CustomID = fields[0].Str, fields[1].Str
	}
	request := gjson.Parse(task.Headers()[broker.RequestHeader])
	item.Tenant = cmp.Or(stored.Tenant, ofPayload, request.Get("tenant").Str, request.Get("keys.tenant").Str)
	_, joined := task.Headers()[broker.LineHeader]
	if strings.HasPrefix(item.LastError, dispatch.DeferredBy) && entry.State != broker.StateArchived {
		item.LastError, item.InLine = "", entry.State == broker.StateRetry
	}
	item.InLine = item.InLine || joined && entry.State == broker.StateScheduled
	return item
}

// Allowance is how many more bytes of tasks may be read. The task that uses it up is still read whole.
type Allowance int64

// Unbounded is for a command that must see every task.
const Unbounded Allowance = 1 << 62

// One round trip reads at most tripTasks, and stops at the task that takes it past tripBytes.
const tripTasks, tripBytes = 500, 4 << 20

// Read reads tasks in order, until the allowance is used up. It leaves out those that are gone.
func (a *Allowance) Read(ctx context.Context, rdb redis.UniversalClient, entries []broker.Entry) (items []Item, err error) {
	for page := range slices.Chunk(entries, tripTasks) {
		if *a <= 0 {
			break
		}
		sizes, err := broker.Sizes(ctx, rdb, page)
		if err != nil {
			return nil, err
		}
		for len(page) > 0 && *a > 0 {
			n := a.spend(sizes)
			stored, err := broker.ReadStored(ctx, rdb, page[:n])
			if err != nil {
				return nil, err
			}
			for i := range stored {
				if stored[i].Task != nil {
					items = append(items, itemOf(page[i], stored[i]))
				}
			}
			page, sizes = page[n:], sizes[n:]
		}
	}
	return items, nil
}

// spend returns how many tasks of these sizes the next round trip reads.
func (a *Allowance) spend(sizes []int64) (n int) {
	for bytes := int64(0); n < len(sizes) && bytes < tripBytes && *a > 0; n++ {
		bytes, *a = bytes+sizes[n], *a-Allowance(sizes[n])
	}
	return n
}

// Walk passes the tasks of every queue that are in some states to f, a page at a time.
func Walk(ctx context.Context, rdb redis.UniversalClient, states []broker.State, f func([]broker.Entry) error) error {
	queues, err := broker.Queues(ctx, rdb)
	if err != nil {
		return err
	}
	for _, state := range states {
		for _, queue := range queues {
			if err := broker.Each(ctx, rdb, queue, state, f); err != nil {
				return err
			}
		}
	}
	return nil
}

// Routes has the policy of each task type that workers have named.
type Routes map[string]string

// ReadRoutes reads them.
func ReadRoutes(ctx context.Context, rdb redis.UniversalClient) (Routes, error) {
	return registry.Routes(ctx, rdb)
}

// PolicyOf returns the policy that paces a type, as far as is known.
func (r Routes) PolicyOf(taskType string) string {
	return cmp.Or(r[taskType], strings.TrimPrefix(taskType, httptask.TypePrefix))
}

// Filter picks tasks. A field that is empty picks any.
type Filter struct{ Policy, Tenant string }

// Each passes the tasks in some states that the filter picks to f, a page at a time. It reads every task in those states.
func (filter Filter) Each(ctx context.Context, rdb redis.UniversalClient, states []broker.State, f func([]Item) error) error {
	routes, err := ReadRoutes(ctx, rdb)
	if err != nil {
		return err
	}
	allowance := Unbounded
	return Walk(ctx, rdb, states, func(entries []broker.Entry) error {
		items, err := allowance.Read(ctx, rdb, entries)
		if err != nil {
			return err
		}
		return f(slices.DeleteFunc(items, func(item Item) bool {
			return filter.Policy != "" && routes.PolicyOf(item.Type) != filter.Policy || filter.Tenant != "" && item.Tenant != filter.Tenant
		}))
	})
}
