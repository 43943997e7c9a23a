package worker

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/sluice/sluice/backoff"
	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/sched"
)

// Options are the settings that a [Pacer] and a [Server] share.
type Options struct {
	// Logger defaults to JSON on standard error, at the info level.
	Logger *zap.Logger
	// Observer is optional.
	Observer Observer
	// DeferralJitter is added to a deferred task's retry-after. That delay brings the
	// task back if the line loses it.
	DeferralJitter backoff.Jitter
}

// Pacer adds throttling to one asynq server: wrap its handlers with
// [Pacer.Wrap], and pass its config through [Pacer.Adopt]. The pacer starts and
// stops with that server.
type Pacer struct {
	rdb     redis.UniversalClient
	options Options
	sched   sched.Scheduler
	log     *zap.Logger
	// rare logs each message at most once in 10 s.
	rare       *zap.Logger
	dispatcher *dispatch.Dispatcher
	adopted    atomic.Bool
}

// NewPacer returns a pacer for an asynq server on this Redis.
func NewPacer(rdb redis.UniversalClient, o Options) *Pacer {
	p := &Pacer{rdb: rdb, options: o, sched: sched.Of(rdb), log: o.Logger}
	if p.log == nil {
		p.log = zap.Must(zap.NewProduction(zap.WithCaller(false), zap.AddStacktrace(zap.PanicLevel)))
	}
	p.rare = p.log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core {
		return zapcore.NewSamplerWithOptions(core, 10*time.Second, 1, 0)
	}))
	p.dispatcher = dispatch.New(rdb, p.rare, o.DeferralJitter)
	return p
}

// Adopt returns the arguments for asynq.NewServer:
//
//	srv := asynq.NewServer(pacer.Adopt(cfg))
//
// The config's IsFailure, RetryDelayFunc and ErrorHandler are kept, and never
// see a deferral. Unless the config says otherwise, a shutdown lets running
// tasks finish, and an idle server looks for new tasks every 100 ms.
// The server never runs more handlers than the config says, and with
// StrictPriority a higher queue's tasks go first in the line too.
// Adopt panics if it is called twice, or if the build has selected a version of
// asynq on which a trial task cannot be deferred and woken.
func (p *Pacer) Adopt(cfg asynq.Config) (asynq.RedisConnOpt, asynq.Config) {
	if err := broker.Compatible(p.rdb); err != nil {
		panic(err)
	}
	if cfg.Concurrency < 1 {
		cfg.Concurrency = runtime.NumCPU()
	}
	return p.adopt(cfg, nil)
}

// adopt takes a concurrency of 0 as whatever the policies need, and nil types as all.
func (p *Pacer) adopt(cfg asynq.Config, types []string) (asynq.RedisConnOpt, asynq.Config) {
	if p.adopted.Swap(true) {
		panic("sluice: a Pacer serves one asynq server")
	}
	queues := maps.Clone(cfg.Queues)
	maps.DeleteFunc(queues, func(name string, priority int) bool { return priority < 1 || strings.TrimSpace(name) == "" })
	if len(queues) == 0 {
		queues = map[string]int{"default": 1}
	}
	conn, concurrency := p.dispatcher.Connect(dispatch.Settings{
		Concurrency: cfg.Concurrency, Queues: queues, Strict: cfg.StrictPriority, Types: types,
		Poll: cmp.Or(max(cfg.TaskCheckInterval, 0), min(time.Duration(len(queues))*100*time.Millisecond, time.Second)),
	})

	base := cfg.BaseContext
	cfg.BaseContext = func() context.Context {
		if base == nil {
			return broker.WithSteps(context.Background(), conn.NewSteps())
		}
		return broker.WithSteps(base(), conn.NewSteps())
	}
	cfg.Concurrency = concurrency
	cfg.TaskCheckInterval = time.Nanosecond // conn does the waiting
	cfg.DelayedTaskCheckInterval = cmp.Or(cfg.DelayedTaskCheckInterval, time.Second)
	cfg.ShutdownTimeout = cmp.Or(cfg.ShutdownTimeout, limit.Forever) // each task's own timeout still ends it
	if cfg.Logger == nil {
		cfg.Logger = p.log.Named("asynq").Sugar()
	}
	cfg.Logger, cfg.LogLevel = conn.Logger(cfg.Logger, cfg.LogLevel), min(cfg.LogLevel, asynq.InfoLevel)
	return conn, p.hideDeferrals(cfg, conn)
}

func (p *Pacer) hideDeferrals(cfg asynq.Config, conn *broker.Conn) asynq.Config {
	isFailure, retryDelay, onError := cfg.IsFailure, cfg.RetryDelayFunc, cfg.ErrorHandler
	if retryDelay == nil {
		retryDelay = asynq.DefaultRetryDelayFunc
	}
	cfg.IsFailure = func(err error) bool {
		return !isDeferral(err) && (isFailure == nil || isFailure(err))
	}
	cfg.RetryDelayFunc = func(retried int, err error, task *asynq.Task) time.Duration {
		if d, ok := deferralOf(err); ok {
			return d.delay
		}
		return retryDelay(retried, err, task)
	}
	cfg.ErrorHandler = asynq.ErrorHandlerFunc(func(ctx context.Context, task *asynq.Task, err error) {
		p.sched.Enter("failed " + broker.RefOf(ctx).ID)
		if d, ok := deferralOf(err); ok {
			conn.DeferOnFailure(broker.RefOf(ctx), time.Now().Add(d.delay))
			return
		}
		if errors.Is(err, asynq.ErrLeaseExpired) {
			conn.Abandon(broker.RefOf(ctx))
		}
		if onError != nil && !conn.Lost(broker.RefOf(ctx)) {
			onError.HandleError(ctx, task, err)
		}
	})
	return cfg
}
