package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/embedded"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/redisurl"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/status"
	"github.com/sluice/sluice/throttle"
)

// settings are the flags that every command takes.
type settings struct {
	config, redis string
	flags         *pflag.FlagSet
}

func (s *settings) bind(root *cobra.Command) {
	s.flags = root.PersistentFlags()
	// The variables are no flag defaults, which --help would print, password and all.
	root.PersistentFlags().StringVar(&s.config, "config", "", "the YAML config `FILE` (or SLUICE_CONFIG)")
	root.PersistentFlags().StringVar(&s.redis, "redis", "", "a redis://, rediss://, redis+cluster:// or redis+sentinel:// `URL` (or SLUICE_REDIS)")
}

func (s *settings) configPath() string { return cmp.Or(s.config, os.Getenv("SLUICE_CONFIG")) }

func (s *settings) redisURL() string { return cmp.Or(s.redis, os.Getenv("SLUICE_REDIS")) }

func (s *settings) load(purpose config.Purpose) (*config.Config, error) {
	if s.configPath() == "" {
		return nil, usagef("no config is named: give --config FILE or set SLUICE_CONFIG")
	}
	return config.Load(s.configPath(), purpose)
}

// connect returns a client of a Redis that has answered. It lasts as long as the process.
func (s *settings) connect(ctx context.Context) (redis.UniversalClient, error) {
	if s.redisURL() == "" {
		return nil, usagef("no Redis is named: give --redis URL or set SLUICE_REDIS; a worker on the embedded Redis prints its URL")
	}
	rdb, address, err := redisurl.Open(s.redisURL())
	if err != nil {
		return nil, usagef("--redis: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if err := rdb.Ping(ctx).Err(); err != nil {
		return nil, fmt.Errorf("cannot reach Redis at %s: %s", address, strings.Join(strings.Fields(err.Error()), " "))
	}
	return rdb, nil
}

// emptyRedis names a setting that was meant to name a Redis and is empty, as when a secret is missing.
func (s *settings) emptyRedis() string {
	_, set := os.LookupEnv("SLUICE_REDIS")
	switch {
	case s.redisURL() != "":
	case s.flags.Changed("redis"):
		return "--redis"
	case set:
		return "SLUICE_REDIS"
	}
	return ""
}

// connectOrEmbed starts an embedded Redis if none is named, and then reports so.
func (s *settings) connectOrEmbed(ctx context.Context, apis []*httptask.API) (rdb redis.UniversalClient, isEmbedded bool, err error) {
	isEmbedded = s.redisURL() == ""
	if isEmbedded {
		if empty := s.emptyRedis(); empty != "" {
			notef("Warning: %s is empty, so this process has a quota of its own, and shares none with any other. Name the fleet's Redis, or leave %[1]s out.", empty)
		}
		server, err := embedded.Start()
		if err != nil {
			return nil, false, fmt.Errorf("starting the embedded Redis: %w", err)
		}
		s.redis = server.URL
		noteTopRate(apis)
	}
	rdb, err = s.connect(ctx)
	return rdb, isEmbedded, err
}

func noteTopRate(apis []*httptask.API) {
	var total float64
	for _, api := range apis {
		var rates []float64
		for _, l := range api.Policy.Limits {
			if l.Rate.N > 0 && l.Per == "" && l.Route == "" && cmp.Or(l.Unit, limit.UnitRequests) == limit.UnitRequests {
				rates = append(rates, float64(l.Rate.N)/l.Rate.Period.Seconds())
			}
		}
		if len(rates) > 0 {
			total += slices.Min(rates)
		}
	}
	if total > embedded.TopRate {
		notef("The limits allow %.0f calls a second, and the embedded Redis carries about %d. To use them all, name a real one with --redis.", total, embedded.TopRate)
	}
}

// fleet is a running fleet, as a command that manages it sees it.
type fleet struct {
	rdb redis.UniversalClient
	// config is nil if none is named.
	config *config.Config
	// limiters has the config's policies, and any other that a worker has published.
	limiters []*line.Line
}

func (s *settings) fleet(ctx context.Context) (f *fleet, err error) {
	f = &fleet{}
	if s.configPath() != "" {
		f.config, err = s.load(config.ToManage)
		if err != nil {
			return nil, err
		}
	}
	f.rdb, err = s.connect(ctx)
	if err != nil {
		return nil, err
	}
	if f.config != nil {
		for _, api := range f.config.APIs {
			limiter, err := throttle.New(f.rdb, api.Policy)
			if err != nil {
				return nil, err
			}
			f.limiters = append(f.limiters, line.Of(limiter))
		}
	}
	f.limiters, err = status.WithPublished(ctx, f.rdb, f.limiters)
	return f, err
}

func (f *fleet) limiter(name string) (*throttle.Limiter, error) {
	var names []string
	for _, limiter := range f.limiters {
		if limiter.Spec().Name == name {
			return line.Into(new(throttle.Limiter), limiter), nil
		}
		names = append(names, limiter.Spec().Name)
	}
	if len(names) == 0 {
		return nil, usagef("no API is called %q: no worker has run on this Redis, and no --config is given", name)
	}
	return nil, usagef("no API is called %q; there are: %s", name, strings.Join(names, ", "))
}

// everKnown names the fleet's policies in order, with those that no worker has served for long.
func (f *fleet) everKnown(ctx context.Context) ([]string, error) {
	names, err := registry.Names(ctx, f.rdb)
	for _, limiter := range f.limiters {
		names = append(names, limiter.Spec().Name)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// manage runs a command against a fleet.
func (s *settings) manage(do func(ctx context.Context, f *fleet, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		f, err := s.fleet(cmd.Context())
		if err != nil {
			return err
		}
		return do(cmd.Context(), f, args)
	}
}
