package service_test

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"
	"weak"

	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/service"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/worker"
)

func TestReloadLetsTheOldConfigGo(t *testing.T) {
	read := func() *config.Config {
		c, err := config.Parse("sluice.yaml", []byte("apis: {api: {base_url: 'http://127.0.0.1:1', limits: [{name: r, rate: 1/s}]}}"), config.ToCall)
		rig.Must(t, err)
		return c
	}
	s, err := service.New(testredis.AnyClient(t), read(), worker.Options{Logger: zap.NewNop()})
	rig.Must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = s.Run(ctx) })
	defer running.Wait()
	defer stop()
	var old []weak.Pointer[limit.Limiter]
	for range 5 {
		limiter := line.Of(s.Current().Limiters[0]).Limiter
		testredis.Eventually(t, time.Minute, "the worker has pulled", func() bool { return limiter.Runner().RoundTrip() > 0 })
		old = append(old, weak.Make(limiter))
		rig.Must(t, s.Reload(ctx, read()))
	}
	testredis.Eventually(t, time.Minute, "the old limiters are freed", func() bool {
		runtime.GC()
		return !slices.ContainsFunc(old, func(p weak.Pointer[limit.Limiter]) bool { return p.Value() != nil })
	})
}
