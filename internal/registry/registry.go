// Package registry is what workers publish in Redis, for producers and operators.
package registry

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/script"
)

// PublishedFor is how long a policy is known after its last worker stopped.
const PublishedFor = 30 * 24 * time.Hour

const policiesKey = script.KeyPrefix + "policies"

type published struct {
	limit.Spec
	At time.Time `json:"published_at"`
}

// Publish stores policies where producers and operators can read them.
func Publish(ctx context.Context, rdb redis.UniversalClient, specs []*limit.Spec) error {
	if len(specs) == 0 {
		return nil
	}
	fields := make(map[string]string, len(specs))
	for _, spec := range specs {
		data, err := json.Marshal(published{*spec, time.Now()})
		if err != nil {
			return err
		}
		fields[spec.Name] = string(data)
	}
	_, err := rdb.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.HSet(ctx, policiesKey, fields)
		pipe.Expire(ctx, policiesKey, PublishedFor)
		return nil
	})
	return err
}

func decodePublished(name, data string) (*limit.Spec, error) {
	var p published
	if err := json.Unmarshal([]byte(data), &p); err != nil {
		return nil, fmt.Errorf("the policy %q in Redis: %w", name, err)
	}
	if time.Since(p.At) > PublishedFor {
		return nil, nil
	}
	return &p.Spec, nil
}

// Lookup returns a published policy, or nil.
func Lookup(ctx context.Context, rdb redis.UniversalClient, name string) (*limit.Spec, error) {
	data, err := rdb.HGet(ctx, policiesKey, name).Result()
	if errors.Is(err, redis.Nil) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return decodePublished(name, data)
}

// Published returns every published policy, by name.
func Published(ctx context.Context, rdb redis.UniversalClient) ([]limit.Spec, error) {
	all, err := rdb.HGetAll(ctx, policiesKey).Result()
	if err != nil {
		return nil, err
	}
	var specs []limit.Spec
	for name, data := range all {
		spec, err := decodePublished(name, data)
		if err != nil {
			return nil, err
		}
		if spec != nil {
			specs = append(specs, *spec)
		}
	}
	slices.SortFunc(specs, func(a, b limit.Spec) int { return cmp.Compare(a.Name, b.Name) })
	return specs, nil
}

// Names lists the policies that have been published, however long ago, while any worker has kept publishing.
func Names(ctx context.Context, rdb redis.UniversalClient) ([]string, error) {
	return rdb.HKeys(ctx, policiesKey).Result()
}

// AnnouncedFor is how long an announcement can be heard.
const AnnouncedFor = 5 * time.Second

// LinesKey names a queue's announcements: a hash of policy to a mark that is new
// each time. It is in the queue's slot, so that one command looks at both.
func LinesKey(queue string) string { return script.KeyPrefix2 + "queue:{" + queue + "}:lines" }

// Announce tells a queue's idle workers that tasks have begun to wait in a policy's line.
func Announce(ctx context.Context, rdb redis.UniversalClient, queue, policy, mark string) error {
	_, err := rdb.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.HSet(ctx, LinesKey(queue), policy, mark)
		pipe.Expire(ctx, LinesKey(queue), AnnouncedFor)
		return nil
	})
	return err
}
