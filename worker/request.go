package worker

import (
	"encoding/json"
	"fmt"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/throttle"
)

type storedRequest struct {
	Tenant   string            `json:"tenant,omitempty"`
	Keys     map[string]string `json:"keys,omitempty"`
	Cost     throttle.Cost     `json:"cost,omitempty"`
	Priority int               `json:"priority,omitempty"`
	Affinity string            `json:"affinity,omitempty"`
	Member   string            `json:"member,omitempty"`
}

// RequestOf returns the request that a task was enqueued with, which is the
// zero one if it has none.
func RequestOf(task *asynq.Task) (throttle.Request, error) {
	var stored storedRequest
	if text, ok := task.Headers()[broker.RequestHeader]; ok {
		if err := json.Unmarshal([]byte(text), &stored); err != nil {
			return throttle.Request{}, fmt.Errorf("the header %s: %w", broker.RequestHeader, err)
		}
	}
	return throttle.Request(stored), nil
}

// Describer is a handler that works out each task's tenant, keys, cost and
// priority itself, such as from its payload. For any other, [RequestOf] does.
// An error fails the task at once.
type Describer interface {
	Describe(*asynq.Task) (throttle.Request, error)
}

// Described returns h as a [Describer].
func Described(h asynq.Handler, describe func(*asynq.Task) (throttle.Request, error)) asynq.Handler {
	return described{h, describe}
}

type described struct {
	asynq.Handler
	describe func(*asynq.Task) (throttle.Request, error)
}

func (d described) Describe(task *asynq.Task) (throttle.Request, error) { return d.describe(task) }
