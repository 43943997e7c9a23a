// Package service turns a config into a worker that runs its HTTP tasks.
package service

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// Setup is a config as it is being served.
type Setup struct {
	*config.Config
	// Limiters has each API's, in the config's order.
	Limiters []*throttle.Limiter

	// Replaced ends when a reload has put another in its place.
	Replaced context.Context

	moves   moves
	server  *worker.Server
	replace context.CancelFunc
}

// Service is a worker whose config can be replaced while it runs.
type Service struct {
	rdb     redis.UniversalClient
	options worker.Options
	current atomic.Pointer[Setup]
	next    chan *Setup
}

// New returns a service with a handler for each API. The options must have a logger.
func New(rdb redis.UniversalClient, c *config.Config, o worker.Options) (*Service, error) {
	s := &Service{rdb: rdb, options: o, next: make(chan *Setup)}
	moved, _ := recallMoves(context.Background(), rdb, c) // Run reports a Redis that does not answer
	first, err := s.setUp(c, moved)
	s.current.Store(first)
	return s, err
}

func (s *Service) setUp(c *config.Config, moved moves) (*Setup, error) {
	setup := &Setup{Config: c, moves: moved}
	setup.Replaced, setup.replace = context.WithCancel(context.Background())
	setup.server = worker.NewServer(s.rdb, worker.Config{Options: s.options, Concurrency: c.Concurrency, Queues: moved.queuesToServe(c), ShutdownTimeout: c.ShutdownTimeout})
	for _, api := range c.APIs {
		limiter, err := throttle.New(s.rdb, api.Policy)
		if err != nil {
			return nil, err
		}
		if err := OpenFiles(api); err != nil {
			return nil, err
		}
		setup.server.Handle(httptask.TypePrefix+api.Policy.Name, limiter, httptask.NewHandler(api, limiter, c.Concurrency))
		setup.Limiters = append(setup.Limiters, limiter)
	}
	return setup, nil
}

// Current returns the setup that takes new work.
func (s *Service) Current() *Setup { return s.current.Load() }

// Reload has a running service go on with another config. Calls in flight finish under the old one.
func (s *Service) Reload(ctx context.Context, c *config.Config) error {
	old := s.Current()
	setup, err := s.setUp(c, old.moves.after(old.Config, c))
	if err != nil {
		return err
	}
	old.Follow(c)
	for _, limiter := range setup.Limiters {
		if i := slices.IndexFunc(old.Limiters, func(l *throttle.Limiter) bool { return l.Name() == limiter.Name() }); i >= 0 {
			line.Of(limiter).TakeOver(line.Of(old.Limiters[i]))
		}
	}
	s.current.Store(setup)
	old.replace()
	select {
	case s.next <- setup:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Run serves tasks until the context ends, and then lets the running ones finish. It returns an error only if it cannot start.
func (s *Service) Run(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	failed := make(chan error, 1)
	for setup, first := s.Current(), true; ; first = false {
		own, stop := context.WithCancel(ctx)
		go setup.Watch(own, s.options.Logger)
		go s.keepSharing(own, setup)
		go s.warnOfFiles(own, setup)
		server := setup.server
		running.Go(func() {
			// A reload may come while Redis is away.
			for err := server.Run(own); err != nil && own.Err() == nil; err = server.Run(own) {
				if first {
					failed <- err
					return
				}
				s.options.Logger.Warn("cannot start on the new config yet", zap.Error(err))
				_ = sched.Sleep(own, time.Second)
			}
		})
		var err error
		select {
		case setup = <-s.next:
		case err = <-failed:
		case <-ctx.Done():
		}
		stop()
		if err != nil || ctx.Err() != nil {
			return err
		}
	}
}

// keepSharing tells producers where each API's tasks go, again and again in case Redis loses it.
func (s *Service) keepSharing(ctx context.Context, setup *Setup) {
	for ctx.Err() == nil {
		pause := time.Minute
		if setup.Share(ctx, s.rdb) != nil || setup.moves.share(ctx, s.rdb) != nil {
			pause = time.Second
		}
		_ = sched.Sleep(ctx, pause)
	}
}
