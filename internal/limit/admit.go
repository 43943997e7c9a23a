package limit

import (
	"context"
	"errors"
	"math/rand/v2"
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
		}
		return p, err
	}
	l.NotePause(p)
	if limit, _ := l.spec.Find(p.Limit); limit != nil && later > 0 {
		p.Remaining = min(p.Remaining+later*CostOf(r.Cost, limit.Unit), p.Capacity)
	}
	return p, nil
}

// Reserve books a call that can go within maxWait. A paced call is one whose
// reply will be reported. The permit is nil unless the verdict is Admitted.
func (l *Limiter) Reserve(ctx context.Context, r Request, maxWait time.Duration, paced bool) (*Permit, script.Probe, error) {
	request := script.ReserveRequest{Demand: l.Demand(r), ID: l.NewID(), MaxWait: maxWait, Paced: paced}
	grant, err := script.Reserve.Run(ctx, l.runner, request)
	if err != nil {
		return l.ReserveWithoutRedis(ctx, err, r, maxWait, paced)
	}
	return l.Permit(request.ID, r, request.Demand, grant, paced), grant.Probe, nil
}

// ReserveWithoutRedis is Reserve by the policy's stand-in. With none, it returns the cause.
func (l *Limiter) ReserveWithoutRedis(ctx context.Context, cause error, r Request, maxWait time.Duration, paced bool) (*Permit, script.Probe, error) {
	standIn := l.standInFor(cause)
	if standIn == nil {
		return nil, script.Probe{}, cause
	}
	permit, p, err := standIn.Reserve(ctx, r, maxWait, paced)
	if permit != nil {
		l.noteUnseen(r.Cost)
	}
	if p.Verdict == script.TooLarge {
		// It is too large only for this worker's share, and waits for Redis.
		return nil, script.Probe{}, cause
	}
	return permit, p, err
}

// Wait blocks until a call may go. It gives up, with a nil permit and the probe
// that says why, as soon as that is known to be later than the bound.
func (l *Limiter) Wait(ctx context.Context, r Request, bound time.Duration, paced bool) (*Permit, script.Probe, error) {
	start := time.Now()
	for {
		left := bound - time.Since(start)
		longest := left
		if paced {
			// A refusal voids every reservation, so these are kept short. They
			// lengthen with age, so that a costly call is not passed for ever.
			longest = min(left, time.Second+time.Since(start))
		}
		permit, p, err := l.Reserve(ctx, r, longest, paced)
		pause := min(p.Wait, time.Second)
		switch {
		case permit != nil:
			if err = permit.Await(ctx); err == nil {
				return permit, p, nil
			} else if !errors.Is(err, ErrLapsed) {
				return nil, p, err
			}
			continue
		case errors.Is(err, script.ErrUnavailable) && left > 0:
			pause = time.Second / 4
		case err != nil:
			return nil, p, err
		case p.Verdict != script.Denied || left <= 0:
			return nil, p, nil
		case l.waitsForSlot(p):
			pause = 5*time.Millisecond + min(time.Since(start)/20, 100*time.Millisecond)
		case p.Limit == Paused:
			pause = time.Second / 4
		case p.Wait > left:
			return nil, p, nil
		}
		if err := Sleep(ctx, min(pause+rand.N(pause/16+1), left)); err != nil {
			return nil, p, err
		}
	}
}

func (l *Limiter) waitsForSlot(p script.Probe) bool {
	limit, _ := l.spec.Find(p.Limit)
	return limit != nil && limit.Kind == KindSlots
}

// Sleep waits for a time, or until the context ends.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
