package batch

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
)

// ErrMaxSpend ends a run whose next row might pass its Job.MaxSpend.
var ErrMaxSpend = errors.New("stopped at --max-spend")

// request is what a row asks of the limiter, with the most that it may cost.
func (j *Job) request(r *row) limit.Request {
	return limit.Request(j.API.Describe(j.Limiter, r.payload))
}

// costOf is what a row's last call cost: by its usage, or else the most that it may have.
func (j *Job) costOf(asked limit.Request, result httptask.Result) int64 {
	switch reply := result.Response; {
	case reply == nil && result.Error.Code != httptask.RequestFailed:
		return 0
	case reply == nil, result.Error != nil, reply.StatusCode == http.StatusGatewayTimeout:
		return asked.Cost[limit.UnitSpend]
	case result.OK() && asked.Cost[limit.UnitSpend] > 0:
		return line.Of(j.Limiter).Spec().Spent(asked, billed(j.API.Dialect.Usage, textOf(result)))
	}
	return 0
}

// textOf returns a reply's body. A stream is kept as a string.
func textOf(result httptask.Result) []byte {
	if body := result.Response.Body; !bytes.HasPrefix(body, []byte(`"`)) {
		return body
	}
	return []byte(gjson.ParseBytes(result.Response.Body).Str)
}

// billed is a reply's usage, with the counts that have prices of their own.
func billed(u upstream.Usage, body []byte) throttle.Cost {
	used := u.Read(body)
	for unit, fields := range map[string][]string{limit.UnitCached: u.Cached, limit.UnitCacheWrite: u.CacheWrite, limit.UnitCacheRead: u.CacheRead} {
		if used != nil && len(fields) > 0 {
			used[unit] = upstream.Usage{Object: u.Object, Input: fields}.Read(body)[upstream.InputTokens]
		}
	}
	return used
}

// spentSoFar sums what the output's rows cost, and sees that every row has a price.
func (r *run) spentSoFar(ctx context.Context) (spent int64, err error) {
	err = r.Input.join(ctx, r.out.path, func(next *row, result *httptask.Result) error {
		if next.fault != nil {
			return nil
		}
		asked := r.request(next)
		if _, priced := asked.Cost[limit.UnitSpend]; !priced && len(next.payload.Body) > 0 {
			model := cmp.Or(asked.Model(), limit.NoModel)
			return inputErrorf("--max-spend needs a price for the model %.80q, of line %d: add it to the API's prices in a --config", model, next.line)
		} else if result != nil {
			spent += r.costOf(asked, *result)
		}
		return nil
	})
	return spent, err
}

// afford waits until the most that a row may cost fits beside what is spent, and what
// the rows that are out may cost. It gives up if that does not fit with none out.
func (r *run) afford(ctx context.Context, most int64) (fits bool, err error) {
	err = r.window.await(ctx, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		fits = r.summary.Spent+r.reserved+most <= r.MaxSpend
		if fits {
			r.reserved += most
		}
		return fits || r.reserved == 0 && len(r.window.rows) == 0
	})
	return fits, err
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
	most := next.asked.Cost[limit.UnitSpend]
	if !c.reached {
		if fits, err := r.afford(ctx, most); fits || err != nil {
			return fits, err
		}
		c.reached, c.next = true, most
	}
	c.past++
	if c.past > fleetWindow {
		return false, ErrMaxSpend
	}
	begun, err := calls.recall(ctx, r.taskID(next.sum))
	if begun {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.reserved += most
	}
	return begun, err
}
