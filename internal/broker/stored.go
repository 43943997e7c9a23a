package broker

import (
	"context"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

// tenantField is TENANT in lua/lease.lua.
const tenantField = "sluice-v3-tenant"

// NoteTenant has the task keep its tenant if this attempt fails. Only its handler may know that.
func (a *Attempt) NoteTenant(tenant string) {
	a.conn.mu.Lock()
	defer a.conn.mu.Unlock()
	a.tenant = tenant
}

// Stored is a task as Redis has it.
type Stored struct {
	// Task is nil for a task that is gone.
	Task      *asynq.Task
	LastError string
	// Tenant is that of its last failed attempt, or "".
	Tenant string
}

// Sizes returns the bytes that ReadStored would read of each task.
func Sizes(ctx context.Context, rdb redis.UniversalClient, tasks []Entry) ([]int64, error) {
	trip, cmds := rdb.Pipeline(), make([]*redis.IntCmd, len(tasks))
	for i, t := range tasks {
		cmds[i] = trip.HStrLen(ctx, taskKey(t.Ref), "msg")
	}
	_, err := trip.Exec(ctx)
	sizes := make([]int64, len(tasks))
	for i, cmd := range cmds {
		sizes[i] = cmd.Val()
	}
	return sizes, err
}

// ReadStored reads tasks whole, in one round trip.
func ReadStored(ctx context.Context, rdb redis.UniversalClient, tasks []Entry) ([]Stored, error) {
	trip, cmds := rdb.Pipeline(), make([]*redis.SliceCmd, len(tasks))
	for i, t := range tasks {
		cmds[i] = trip.HMGet(ctx, taskKey(t.Ref), "msg", tenantField)
	}
	if _, err := trip.Exec(ctx); err != nil {
		return nil, err
	}
	all := make([]Stored, len(tasks))
	for i, cmd := range cmds {
		if message, exists := cmd.Val()[0].(string); exists {
			all[i].Task, all[i].LastError = decode([]byte(message))
			all[i].Tenant, _ = cmd.Val()[1].(string)
		}
	}
	return all, nil
}
