package cli

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/monitor"
	"github.com/sluice/sluice/internal/service"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// Worker runs the command worker, and returns its exit status.
func Worker() int {
	s := &settings{}
	var listen string
	root := &cobra.Command{
		Use:   "worker",
		Short: "Make HTTP calls to rate-limited APIs, inside a quota that a fleet shares",
		Long: `Runs a worker for the tasks "http:<api>" of each API in the config. Workers on
one Redis share each API's quota. With no Redis named, it starts an embedded one.
SIGHUP reloads the config.

Exit status: 0 for success, 1 if any work failed, 2 for a wrong call or config.`,
		Example: `  worker --config sluice.yaml --redis redis://localhost:6379 --listen 8080
  worker batch requests.jsonl --api openai --out results.jsonl --config sluice.yaml
  worker status --redis redis://localhost:6379`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return serve(cmd.Context(), s, listen) },
	}
	s.bind(root)
	root.Flags().StringVar(&listen, "listen", "", "serve /, /metrics, /healthz and /readyz on `ADDR`; a bare port binds to loopback")
	root.AddCommand(batchCommand(s), checkCommand(s), statusCommand(s), limitCommand(s),
		pauseCommand(s), resumeCommand(s), failedCommand(s), cancelCommand(s), resultCommand(s))
	return execute(root)
}

func serve(ctx context.Context, s *settings, listen string) error {
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	c, err := s.load(config.ToCall)
	if err != nil {
		return err
	}
	var listener net.Listener
	if listen != "" {
		if listener, err = net.Listen("tcp", listenAddress(listen)); err != nil {
			return usagef("--listen: %w", err)
		}
	}
	rdb, isEmbedded, err := s.connectOrEmbed(ctx, c.APIs)
	if err != nil {
		return err
	}
	level := zap.NewAtomicLevelAt(c.LogLevel)
	log := newLogger(level, 100)
	options, metrics := worker.Options{Logger: log}, monitor.New(rdb)
	if listener != nil {
		options.Observer = metrics
	}
	server, err := service.New(rdb, c, options)
	if err != nil {
		return err
	}
	if listener != nil {
		defer metrics.Serve(ctx, listener, func() []*throttle.Limiter { return server.Current().Limiters })()
		log.Info("serving the status page", zap.String("url", "http://"+listener.Addr().String()))
	}
	if isEmbedded {
		notef("No Redis is named, so this worker runs an embedded one: nothing survives a restart.\nTo send it tasks, give enqueue this URL with --redis:")
		fmt.Println(s.redis)
	}
	go s.reloadOn(ctx, hangUps, server, log, level)
	log.Info("worker started", zap.Int("apis", len(c.APIs)), zap.Int("concurrency", c.Concurrency))
	defer context.AfterFunc(ctx, func() { log.Info("stopping once the calls in flight have finished") })()
	if err := server.Run(ctx); ctx.Err() == nil {
		return err
	}
	return nil
}

// reloadOn reads the config again at each signal. A wrong one is logged, and the old one stays.
func (s *settings) reloadOn(ctx context.Context, signals <-chan os.Signal, running *service.Service, log *zap.Logger, level zap.AtomicLevel) {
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
