package service_test

import (
	"context"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/service"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/worker"
)

func TestABadReloadLeavesTheOldConfigInPlace(t *testing.T) {
	s, err := service.New(testredis.AnyClient(t), config.Of(config.NewAPI("api")), worker.Options{Logger: zap.NewNop()})
	rig.Must(t, err)
	old := s.Current()
	err = s.Reload(t.Context(), config.Of(config.NewAPI("not a name")))
	if err == nil || s.Current() != old || old.Replaced.Err() != nil {
		t.Errorf("the reload returned %v, and the old config has ended with %v", err, old.Replaced.Err())
	}
}

func TestRunFailsIfItCannotStart(t *testing.T) {
	rdb := testredis.AnyClient(t)
	s, err := service.New(rdb, config.Of(config.NewAPI("api")), worker.Options{Logger: zap.NewNop()})
	rig.Must(t, err)
	rig.Must(t, rdb.Close())
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if s.Run(ctx) == nil {
		t.Error("a service with no Redis ran")
	}
}
