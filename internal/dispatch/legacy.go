package dispatch

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/line"
)

// adoptLegacy moves into the line the tasks that an earlier release has given
// places in format version 1. It takes only those that this worker could run,
// so an old worker's own queue stays its own.
func (p *puller) adoptLegacy(ctx context.Context) {
	if ctx.Err() != nil || p.adopting.Swap(true) {
		return
	}
	p.sched.GoIn(&p.running, func() {
		defer p.adopting.Store(false)
		start := time.Now()
		if err := p.adopt(ctx); err != nil && ctx.Err() == nil {
			p.log.Warn("cannot take over the line of an earlier release", zap.String("policy", p.line.Spec().Name), zap.Error(err))
		}
		_ = p.sched.Sleep(ctx, max(10*time.Since(start), errorPause))
	})
}

func (p *puller) adopt(ctx context.Context) error {
	places, err := p.line.LegacyPlaces(ctx, p.queues)
	if err != nil {
		return err
	}
	for page := range slices.Chunk(places, 2*maxBatch) {
		tasks := make([]broker.Ref, len(page))
		for i, place := range page {
			tasks[i] = place.Ref
		}
		types, err := broker.Types(ctx, p.rdb, tasks)
		if err != nil {
			return err
		}
		var ours []line.LegacyPlace
		for i, place := range page {
			// A task that is gone has no type. Its place is dropped at its turn.
			place.Type = types[i]
			if place.Type == "" || len(p.types) == 0 || slices.Contains(p.types, place.Type) {
				ours = append(ours, place)
			}
		}
		if err := p.line.Adopt(ctx, ours); err != nil {
			return err
		}
		p.grew()
	}
	return p.line.RetireLegacy(ctx)
}
