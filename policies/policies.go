// Package policies gives a Go program the limits and dialects that the command worker has, so
// that they are written once.
package policies

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
)

// Load reads one API's policy from a YAML config. It leaves out base_url,
// headers and credentials, so their variables need not be set.
func Load(path, api string) (throttle.Policy, error) {
	found, err := load(path, api, config.ToManage)
	if err != nil {
		return throttle.Policy{}, err
	}
	return found.Policy, nil
}

// LoadDialect reads one API's dialect from a YAML config, with its rules and routes, for an [upstream.Transport].
// It leaves out what Load does, but for the base_url of an API that has routes.
func LoadDialect(path, api string) (upstream.Dialect, error) {
	found, err := load(path, api, config.ToDescribe)
	if err != nil {
		return upstream.Dialect{}, err
	}
	return found.Dialect, nil
}

func load(path, api string, purpose config.Purpose) (*httptask.API, error) {
	c, err := config.Load(path, purpose)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, found := range c.APIs {
		if found.Policy.Name == api {
			return found, nil
		}
		names = append(names, found.Policy.Name)
	}
	return nil, fmt.Errorf("%s: no API is called %q; there are: %s", path, api, strings.Join(names, ", "))
}

// ErrNotPublished means that no worker with the policy has run on this Redis in the last 30 days.
var ErrNotPublished = errors.New("sluice: no worker has published the policy")

// Published returns a limiter for a policy as the fleet's workers have it now.
// It follows overrides, but not a later change to their config.
func Published(ctx context.Context, rdb redis.UniversalClient, name string) (*throttle.Limiter, error) {
	spec, err := registry.Lookup(ctx, rdb, name)
	if err != nil {
		return nil, fmt.Errorf("sluice: reading the policy %q: %w", name, err)
	} else if spec == nil {
		return nil, fmt.Errorf("%w %q", ErrNotPublished, name)
	}
	return line.Into(new(throttle.Limiter), line.New(rdb, *spec)), nil
}
