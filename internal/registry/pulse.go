package registry

import (
	"context"
	"encoding/json"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/script"
)

const (
	// PulseEvery is how often a busy worker says what its calls use, and pulseFor how long that is believed.
	PulseEvery = 2 * time.Second
	pulseFor   = 3 * PulseEvery
)

type stamped struct {
	limit.Pulse
	At time.Time `json:"at"`
}

// pulsesKey names a hash of worker to its pulse.
func pulsesKey(policy string) string { return script.LinePrefix(policy) + "pulses" }

// SendPulse stores a worker's pulse.
func SendPulse(ctx context.Context, rdb redis.UniversalClient, policy, worker string, p limit.Pulse) error {
	now, err := rdb.Time(ctx).Result()
	if err != nil {
		return err
	}
	data, err := json.Marshal(stamped{p, now})
	if err != nil {
		return err
	}
	_, err = rdb.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.HSet(ctx, pulsesKey(policy), worker, data)
		pipe.Expire(ctx, pulsesKey(policy), pulseFor)
		return nil
	})
	return err
}

// FleetPulse sums a policy's pulses, and deletes those of workers that have stopped or gone idle.
func FleetPulse(ctx context.Context, rdb redis.UniversalClient, policy string) (limit.Pulse, error) {
	all, err := rdb.HGetAll(ctx, pulsesKey(policy)).Result()
	if len(all) == 0 {
		return limit.Pulse{}, err
	}
	now, err := rdb.Time(ctx).Result()
	var fresh []limit.Pulse
	for worker, data := range all {
		var p stamped
		if json.Unmarshal([]byte(data), &p) == nil && now.Sub(p.At) < pulseFor {
			fresh = append(fresh, p.Pulse)
		} else {
			rdb.HDel(ctx, pulsesKey(policy), worker) // or else the next reader does
		}
	}
	return limit.SumPulses(fresh), err
}

// routesKey names a hash of task type to its policy.
const routesKey = script.KeyPrefix2 + "routes"

// PublishRoutes says which policy each task type is under.
func PublishRoutes(ctx context.Context, rdb redis.UniversalClient, routes map[string]string) error {
	if len(routes) == 0 {
		return nil
	}
	_, err := rdb.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.HSet(ctx, routesKey, routes)
		pipe.Expire(ctx, routesKey, PublishedFor)
		return nil
	})
	return err
}

// Routes reads them.
func Routes(ctx context.Context, rdb redis.UniversalClient) (map[string]string, error) {
	return rdb.HGetAll(ctx, routesKey).Result()
}
