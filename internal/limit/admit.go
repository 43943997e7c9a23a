package limit

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/script"
)

// Allow admits a request now or not at all. With spend false it only looks.
func (l *Limiter) Allow(ctx context.Context, r Request, spend bool) (script.Probe, error) {
	var units int64
	if len(l.spec.Limits) > 0 {
		units = CostOf(r.Cost, l.spec.Limits[0].Unit)
	}
	p, later, err := l.runner.Allow(ctx, l.Demand(r), units, spend)
	if err != nil {
		standIn := l.standInFor(err)
		if standIn == nil {
			return p, err
		}
		p, err := standIn.Allow(ctx, r, spend)
		if spend && p.Verdict == script.Admitted {
			l.noteUnseen(r.Cost)
			l.chargeLater(l.Demand(r).Keys, script.Bill{Amount: r.Cost[UnitSpend], Estimated: true, Answer: script.NoAnswer})
		}
		return p, err
	}
	l.NotePause(p.Limit == Paused)
	if limit, _ := l.spec.Find(p.Limit); limit != nil && later > 0 {
		p.Remaining = min(p.Remaining+later*CostOf(r.Cost, limit.Unit), p.Capacity)
	}
	return p, nil
}

// Reserve books a call that can go within maxWait. reports is set if the call's
// reply will be reported. The permit is nil unless the verdict is Admitted.
func (l *Limiter) Reserve(ctx context.Context, r Request, maxWait time.Duration, reports bool) (*Permit, script.Probe, error) {
	request := script.ReserveRequest{Demand: l.Demand(r), ID: l.NewID(), MaxWait: maxWait, Reports: reports}
	grant, err := script.Reserve.RunWithUndo(ctx, l.runner, request, func(late script.Grant) {
		if permit := l.Permit(request.ID, r, request.Demand, late, reports); permit != nil {
			_ = permit.Cancel(ctx) // what is not given back is only lost quota
		}
	})
	if err != nil {
		l.Withdraw(err, request.Demand, request.ID, reports)
		return l.ReserveWithoutRedis(ctx, err, r, maxWait, reports)
	}
	return l.Permit(request.ID, r, request.Demand, grant, reports), grant.Probe, nil
}

// ReserveWithoutRedis is Reserve by the policy's stand-in. With no stand-in, it returns the cause.
func (l *Limiter) ReserveWithoutRedis(ctx context.Context, cause error, r Request, maxWait time.Duration, reports bool) (*Permit, script.Probe, error) {
	standIn := l.standInFor(cause)
	if standIn == nil {
		return nil, script.Probe{}, cause
	}
	permit, p, err := standIn.Reserve(ctx, r, maxWait, reports)
	if permit != nil {
		l.noteUnseen(r.Cost)
	}
	if p.Verdict.Final() {
		// The request is too large only for this worker's share, so it waits for Redis.
		return nil, script.Probe{}, cause
	}
	return permit, p, err
}
