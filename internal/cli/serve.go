package cli

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gateway"
	"github.com/sluice/sluice/internal/monitor"
	"github.com/sluice/sluice/internal/service"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// serving is the command worker with no subcommand.
type serving struct {
	*settings
	standIn              apiFlags
	api, listen, gateway string
}

func (w *serving) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&w.listen, "listen", "", "serve /, /metrics, /healthz and /readyz on `ADDR`; a bare port binds to loopback")
	flags.StringVar(&w.gateway, "gateway", "", "serve /proxy/API and /tasks/API on `ADDR`; a bare port binds to loopback")
	flags.StringVar(&w.api, "api", "", "without a config: the `NAME` of the one API to serve")
	w.standIn.bind(cmd)
}

// listenOn returns nil for a flag that was not given.
func listenOn(flag, address string) (net.Listener, error) {
	if address == "" {
		return nil, nil
	}
	listener, err := net.Listen("tcp", listenAddress(address))
	if err != nil {
		return nil, usagef("--%s: %w", flag, err)
	}
	return listener, nil
}

func (w *serving) run(cmd *cobra.Command) error {
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	if w.api != "" && w.configPath() != "" {
		return usagef("--api stands in for a config, and %s is named as well; use one or the other", w.configPath())
	}
	if empty := w.emptyRedis(); empty != "" && os.Getenv("KUBERNETES_SERVICE_HOST") != "" {
		return usagef("%s is empty, and each pod would have a quota of its own; name the fleet's Redis, or leave %[1]s out for an embedded one", empty)
	}
	c, err := w.standIn.config(cmd, w.settings, w.api, config.ToCall)
	if err != nil {
		return err
	}
	forStatus, err := listenOn("listen", w.listen)
	if err != nil {
		return err
	}
	forGateway, err := listenOn("gateway", w.gateway)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	rdb, isEmbedded, err := w.connectOrEmbed(ctx, c.APIs)
	if err != nil {
		return err
	}
	level := zap.NewAtomicLevelAt(c.LogLevel)
	log := newLogger(level, 100)
	options, metrics := worker.Options{Logger: log}, monitor.NewCommand(monitor.New(rdb))
	if forStatus != nil {
		options.Observer, metrics.Embedded = metrics, isEmbedded
	}
	server, err := service.New(rdb, c, options)
	if err != nil {
		return err
	}
	if forStatus != nil {
		defer metrics.Serve(ctx, forStatus, func() []*throttle.Limiter { return server.Current().Limiters }, forGateway != nil)()
		log.Info("serving the status page", zap.String("url", "http://"+forStatus.Addr().String()))
	}
	if isEmbedded {
		notef("No Redis is named, so this worker runs an embedded one: it shares its quota with no other, and nothing survives a restart.\nTo send it tasks, give enqueue this URL with --redis:")
		fmt.Println(w.redis)
	}
	var serving sync.WaitGroup
	if forGateway != nil {
		g := newGateway(rdb, server, log, forGateway)
		if forStatus != nil {
			g.Meter = metrics
		}
		serving.Go(func() { g.Serve(ctx, forGateway) })
	}
	go w.reloadOn(ctx, hangUps, server, log, level, metrics)
	log.Info("worker started", zap.Int("apis", len(c.APIs)), zap.Int("concurrency", c.Concurrency))
	defer context.AfterFunc(cmd.Context(), func() { log.Info("stopping once the calls in flight have finished") })()
	err = server.Run(ctx)
	if ctx.Err() != nil {
		err = nil
	}
	stop()
	serving.Wait()
	return err
}

func newGateway(rdb redis.UniversalClient, server *service.Service, log *zap.Logger, listener net.Listener) *gateway.Gateway {
	g, token := gateway.New(rdb, server, log)
	log.Info("serving the gateway", zap.String("url", "http://"+listener.Addr().String()))
	if address, ok := listener.Addr().(*net.TCPAddr); ok && token != "" {
		notef("No gateway clients are configured, so here is a token that lasts until this worker stops. Paste this where your program runs:")
		for _, api := range server.Current().APIs {
			fmt.Println(gateway.SetupLine(api, address, token))
		}
	}
	return g
}

// reloadOn reads the config again at each signal. A wrong one is logged, and the old one stays.
func (s *settings) reloadOn(ctx context.Context, signals <-chan os.Signal, running *service.Service, log *zap.Logger, level zap.AtomicLevel, metrics *monitor.Command) {
	for {
		select {
		case <-signals:
		case <-ctx.Done():
			return
		}
		c, err := s.load(config.ToCall)
		if err == nil {
			err = running.Reload(ctx, c)
		}
		metrics.CountReload(err)
		if err != nil {
			log.Error("the config was not reloaded, and the old one stays", zap.Error(err))
			continue
		}
		log.Info("the config was reloaded", zap.Int("apis", len(c.APIs)))
		level.SetLevel(c.LogLevel)
	}
}

// listenAddress keeps a bare port, with or without its colon, off the network.
func listenAddress(text string) string {
	if port := strings.TrimPrefix(text, ":"); !strings.Contains(port, ":") {
		return "127.0.0.1:" + port
	}
	return text
}
