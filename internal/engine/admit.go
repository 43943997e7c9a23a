package engine

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

// Allow admits a request now or not at all. With spend false it only looks.
func (l *Limiter) Allow(ctx context.Context, r Request, spend bool) (Probe, error) {
	o := &op{name: "allow", keys: l.encodeKeys(r), cost: encodeCost(r.Cost), args: flag(spend)}
	if l.quick != nil {
		o.units = CostOf(r.Cost, l.quick.limit.Unit)
	}
	if err := l.do(ctx, o); err != nil {
		standIn := l.standInFor(err)
		if standIn == nil {
			return Probe{}, err
		}
		p, err := standIn.Allow(ctx, r, spend)
		if spend && p.Verdict == Admitted {
			l.noteUnseen(r.Cost)
		}
		return p, err
	}
	p := o.reply.probe()
	l.notePause(p)
	// The probe is that of the last request merged with this one.
	if after := o.reply.int(6) - 1 - o.rank; after >= 0 {
		p.Verdict, p.Wait = Admitted, 0
		if limit, _ := l.spec.Find(p.Limit); limit != nil {
			p.Remaining = min(p.Remaining+after*CostOf(r.Cost, limit.Unit), p.Capacity)
		}
	}
	return p, nil
}

// Reserve books a call that can go within the longest wait. A paced call is one
// whose reply will be reported. The permit is nil unless the verdict is Admitted.
func (l *Limiter) Reserve(ctx context.Context, r Request, longest time.Duration, paced bool) (*Permit, Probe, error) {
	id := l.newID()
	o := &op{name: "reserve", keys: l.encodeKeys(r), cost: encodeCost(r.Cost), args: words(id, micros(longest), flag(paced))}
	if err := l.do(ctx, o); err != nil {
		return l.reserveWithoutRedis(ctx, err, r, longest, paced)
	}
	p := o.reply.probe()
	l.notePause(p)
	if p.Verdict != Admitted {
		return nil, p, nil
	}
	return l.newPermit(id, r, o, paced), p, nil
}

func (l *Limiter) reserveWithoutRedis(ctx context.Context, cause error, r Request, longest time.Duration, paced bool) (*Permit, Probe, error) {
	standIn := l.standInFor(cause)
	if standIn == nil {
		return nil, Probe{}, cause
	}
	permit, p, err := standIn.Reserve(ctx, r, longest, paced)
	if permit != nil {
		l.noteUnseen(r.Cost)
	}
	if p.Verdict == TooLarge {
		// It is too large only for this worker's share, and waits for Redis.
		return nil, Probe{}, cause
	}
	return permit, p, err
}

// Wait blocks until a call may go. It gives up, with a nil permit and the probe
// that says why, as soon as that is known to be later than the bound.
func (l *Limiter) Wait(ctx context.Context, r Request, bound time.Duration, paced bool) (*Permit, Probe, error) {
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
		case errors.Is(err, ErrUnavailable) && left > 0:
			pause = lastRetry / 4
		case err != nil:
			return nil, p, err
		case p.Verdict != Denied || left <= 0:
			return nil, p, nil
		case l.waitsForSlot(p):
			pause = 5*time.Millisecond + min(time.Since(start)/20, 100*time.Millisecond)
		case p.Limit == Paused:
			pause = lastRetry / 4
		case p.Wait > left:
			return nil, p, nil
		}
		if err := Sleep(ctx, min(pause+rand.N(pause/16+1), left)); err != nil {
			return nil, p, err
		}
	}
}

func (l *Limiter) waitsForSlot(p Probe) bool {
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
