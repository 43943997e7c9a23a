package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/batch/batchapi"
	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/batch/results"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
)

// ErrMaxSpend ends a run whose next row might pass its Job.MaxSpend.
var ErrMaxSpend = errors.New("stopped at --max-spend")

// request is what a row asks of the limiter, with the most that it may cost.
func (j *Job) request(r *input.Row) limit.Request {
	asked := limit.Request(j.API.Describe(j.Limiter, r.Payload))
	if j.Via != nil {
		return line.Of(j.Limiter).Spec().InTier(asked, batchapi.Tier)
	}
	return asked
}

// atMaxSpend is the end of a run whose next row may cost some amount.
func (r *run) atMaxSpend(next int64) error {
	out := ""
	if r.inParts > 0 {
		out = ", the parts at the provider may cost " + limit.FormatMoney(r.inParts)
	}
	return fmt.Errorf("%w %s: %s is spent%s, and the next row may cost %s", ErrMaxSpend,
		limit.FormatMoney(r.MaxSpend), limit.FormatMoney(r.counts().Spent), out, limit.FormatMoney(next))
}

// fitsMaxSpend reports whether a further amount may be spent. run.mu is held, or the run has one goroutine.
func (r *run) fitsMaxSpend(amount int64) bool {
	return r.summary.Spent+r.reserved+r.inParts+amount <= r.MaxSpend
}

// spentSoFar sums what the output's rows cost, and sees that every row has a price.
func (r *run) spentSoFar(ctx context.Context) (spent int64, err error) {
	err = results.Join(ctx, r.Input, r.out.Path, func(next *input.Row, result *httptask.Result) error {
		if next.Fault != nil || next.LeftOut {
			return nil
		}
		asked := r.request(next)
		if line.Of(r.Limiter).Spec().LacksPrice(asked) && len(next.Payload.Body) > 0 {
			model := cmp.Or(asked.Model(), limit.NoModel)
			return input.Errorf("--max-spend needs a price for the model %.80q, of %s: add it to the API's prices in a --config", model, next.Place())
		}
		cost := r.notes.triesOf(next.Sum).Spent
		if result != nil {
			cost = r.API.SpendOf(r.Limiter, asked, *result)
		}
		spent, r.dearest = spent+cost, max(r.dearest, cost)
		return nil
	})
	return spent, err
}

// roomFor is the most that a row may cost. run.mu is held.
func (r *run) roomFor(next *row) int64 {
	if most, known := next.asked.Cost[limit.UnitSpend]; known || len(next.Payload.Body) == 0 {
		return most
	}
	return r.roomForUnknown()
}

// roomForUnknown is that for a row whose cost only its reply will show. It is taken to cost as much as the
// dearest so far. Until there is one, it takes all that is left, and so goes alone.
func (r *run) roomForUnknown() int64 {
	return cmp.Or(r.dearest, max(r.MaxSpend-r.summary.Spent, 1))
}

// afford waits until the most that a row may cost fits beside what is spent, and what
// the rows that are out may cost. It gives up if that does not fit with none out.
func (r *run) afford(ctx context.Context, next *row) (fits bool, err error) {
	err = r.window.await(ctx, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		next.reserved = r.roomFor(next)
		fits = r.fitsMaxSpend(next.reserved) && len(r.window.again) == 0
		if fits {
			r.reserved += next.reserved
		}
		return fits || r.reserved == 0 && len(r.window.rows) == 0
	})
	return fits, err
}

// release gives up the room that was kept for a row, once its cost has been counted.
func (r *run) release(answered *row) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reserved -= answered.reserved
}

// reserveAgain keeps room for a row's next try, if there is any. mayFit is set if other rows may yet give some back.
func (r *run) reserveAgain(next *row) (fits, mayFit bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	next.reserved = r.roomFor(next)
	fits = r.fitsMaxSpend(next.reserved)
	if fits {
		r.reserved += next.reserved
	}
	return fits, r.reserved > 0
}

// spendCap is how far a feeder has come with its MaxSpend.
type spendCap struct {
	reached bool
	// next is the most that the row may cost which did not fit, and past counts the rows from there on.
	next int64
	past int
}

// allows reports whether a row is to be sent. Past the cap, that is only one whose call an
// earlier run has had made already. It returns ErrMaxSpend once there can be no more of those.
func (c *spendCap) allows(ctx context.Context, r *run, calls runner, next *row) (bool, error) {
	if !c.reached {
		if fits, err := r.afford(ctx, next); fits || err != nil {
			return fits, err
		}
		c.reached, c.next = true, max(next.reserved, 1)
	}
	c.past++
	if c.past > max(fleetWindow, r.window.most) {
		return false, ErrMaxSpend
	}
	begun, err := calls.recall(ctx, next.Sum)
	if begun {
		r.mu.Lock()
		defer r.mu.Unlock()
		next.reserved = r.roomFor(next)
		r.reserved += next.reserved
	}
	return begun, err
}
