package worker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/sluice/sluice/backoff"
	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/throttle"
)

// Config is a [Server]'s settings. The zero value works.
type Config struct {
	Options
	// Concurrency is the number of handlers that run at once, of which no policy
	// can take all. By default each policy has its own: as many as its limits let
	// it use, up to 512, or 32 if it has none. Unthrottled tasks then have 32.
	Concurrency int
	// Queues maps the queues to serve to their weights. The default is "default".
	Queues map[string]int
	// ShutdownTimeout cuts a shutdown short, and requeues the tasks that still
	// run. By default each has as long as its own timeout.
	ShutdownTimeout time.Duration
	// RetryJitter is the delay after a real failure.
	RetryJitter backoff.Jitter
}

// Server is a ready-made worker: an asynq server with a [Pacer], zap logs and a
// graceful shutdown. Register its handlers before Run.
type Server struct {
	rdb        redis.UniversalClient
	config     Config
	pacer      *Pacer
	handlers   map[string]asynq.Handler
	middleware []asynq.MiddlewareFunc
}

// NewServer returns a server with no handlers.
func NewServer(rdb redis.UniversalClient, c Config) *Server {
	return &Server{rdb: rdb, config: c, pacer: NewPacer(rdb, c.Options), handlers: map[string]asynq.Handler{}}
}

// Handle runs tasks of exactly this type under a limiter's policy, or with a nil
// limiter, unthrottled. It panics if the type has a handler already.
func (s *Server) Handle(taskType string, limiter *throttle.Limiter, h asynq.Handler) {
	if s.handlers[taskType] != nil {
		panic(fmt.Sprintf("sluice: two handlers for the task type %q", taskType))
	}
	if limiter != nil {
		wrapped := s.pacer.wrap(limiter, h)
		s.pacer.dispatcher.Bind(taskType, wrapped.route)
		h = wrapped
	}
	s.handlers[taskType] = h
}

// Use adds middleware around the throttling, the first outermost. It runs for
// deferred tasks too; see [ErrDeferred].
func (s *Server) Use(middleware ...asynq.MiddlewareFunc) {
	s.middleware = append(s.middleware, middleware...)
}

// Run serves tasks until the context ends, and then lets the running ones
// finish. It returns an error only if it cannot start. A server runs once.
func (s *Server) Run(ctx context.Context) error {
	if err := s.rdb.Ping(ctx).Err(); err != nil {
		return fmt.Errorf("%w: %w", throttle.ErrUnavailable, err)
	}
	if err := broker.Compatible(s.rdb); err != nil {
		return err
	}
	server := asynq.NewServer(s.pacer.adopt(asynq.Config{
		Concurrency:     max(s.config.Concurrency, 0),
		Queues:          s.config.Queues,
		ShutdownTimeout: s.config.ShutdownTimeout,
		LogLevel:        asynq.WarnLevel,
		ErrorHandler:    asynq.ErrorHandlerFunc(s.logFailure),
		RetryDelayFunc: func(retried int, _ error, _ *asynq.Task) time.Duration {
			return s.config.RetryJitter.Failure(retried)
		},
	}, append([]string{}, slices.Collect(maps.Keys(s.handlers))...)))
	var handler asynq.Handler = asynq.HandlerFunc(s.route)
	for i := len(s.middleware) - 1; i >= 0; i-- {
		handler = s.middleware[i](handler)
	}
	if err := server.Start(handler); err != nil {
		return err
	}
	<-ctx.Done()
	s.pacer.sched.Enter("shutdown")
	server.Shutdown()
	broker.Release(server)
	return nil
}

// route matches whole types. asynq's mux matches prefixes, which would send
// "http:openai-eu" to the API "openai".
func (s *Server) route(ctx context.Context, task *asynq.Task) error {
	if h := s.handlers[task.Type()]; h != nil {
		return h.ProcessTask(ctx, task)
	}
	return asynq.NotFound(ctx, task)
}

func (s *Server) logFailure(ctx context.Context, task *asynq.Task, err error) {
	if errors.Is(err, asynq.RevokeTask) {
		return
	}
	log := s.pacer.log
	if h, ok := s.handlers[task.Type()].(*throttled); ok {
		log = log.With(zap.String("policy", h.limiter.Spec().Name))
		if job := s.pacer.dispatcher.Job(broker.RefOf(ctx)); job != nil && job.Tenant() != "" {
			log = log.With(zap.String("tenant", job.Tenant()))
		}
	}
	log.Warn("task failed", zap.String("type", task.Type()), zap.String("id", broker.RefOf(ctx).ID),
		zap.Bool("will_retry", !broker.LastAttempt(ctx) && !errors.Is(err, asynq.SkipRetry)), zap.String("error", err.Error()))
}
