// Package service turns a config into a worker that runs its HTTP tasks.
package service

import (
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// New returns a server with a handler for each API, and their limiters.
func New(rdb redis.UniversalClient, c *config.Config, o worker.Options) (*worker.Server, []*throttle.Limiter, error) {
	server := worker.NewServer(rdb, worker.Config{Options: o, Concurrency: c.Concurrency, Queues: c.Queues, ShutdownTimeout: c.ShutdownTimeout})
	var limiters []*throttle.Limiter
	for _, api := range c.APIs {
		limiter, err := throttle.New(rdb, api.Policy)
		if err != nil {
			return nil, nil, err
		}
		server.Handle(httptask.TypePrefix+api.Policy.Name, limiter, httptask.NewHandler(api, limiter, c.Concurrency))
		limiters = append(limiters, limiter)
	}
	return server, limiters, nil
}
