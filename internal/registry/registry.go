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

const (
	policiesKey = script.KeyPrefix + "policies"
	linesKey    = script.KeyPrefix + "lines"
)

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

// AnnounceLine tells idle workers that a policy has a line, so that they need
// not ask of each policy. It must be repeated while the line lasts.
func AnnounceLine(ctx context.Context, rdb redis.UniversalClient, policy string) error {
	_, err := rdb.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.SAdd(ctx, linesKey, policy)
		pipe.Expire(ctx, linesKey, time.Minute)
		return nil
	})
	return err
}

// WithdrawLine says that a policy's line is empty.
func WithdrawLine(ctx context.Context, rdb redis.UniversalClient, policy string) error {
	return rdb.SRem(ctx, linesKey, policy).Err()
}

// Lines returns the policies that are announced to have a line.
func Lines(ctx context.Context, rdb redis.UniversalClient) ([]string, error) {
	return rdb.SMembers(ctx, linesKey).Result()
}
