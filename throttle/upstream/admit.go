package upstream

import (
	"context"
	"maps"
	"time"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/script"
)

// maxFirstWait is how long a task's first call waits in its worker. Past
// that, the task waits in line instead: it has made no call that would be repeated.
const maxFirstWait = time.Second

// admit pays for a call: from the task's permit as far as that goes, and for
// the rest by waiting.
func (t *Transport) admit(ctx context.Context, wanted limit.Request) (*call, error) {
	limiter := line.Of(t.Limiter)
	c := &call{ctx: ctx, meter: t.Dialect.Usage.meter()}
	bound, unpaid, mayPostpone := limit.Forever, wanted, false
	if deadline, ok := ctx.Deadline(); ok {
		bound = time.Until(deadline)
	}
	if task := feedback.From(ctx); task != nil && task.Limiter().Spec().Name == limiter.Spec().Name {
		c.task, c.claimed = task, task.Claim()
		mayPostpone = c.claimed && task.Deferrable
		wanted = c.forTask(wanted)
		if unpaid = c.unpaid(wanted); unpaid.Cost == nil {
			return c, nil
		}
	}
	if mayPostpone {
		bound = min(bound/2, maxFirstWait)
	}
	own, probe, err := limiter.WaitWithin(ctx, line.Caller{Request: unpaid, Bound: bound, Paced: true, HasTurn: mayPostpone})
	if own != nil {
		c.own, c.ctx = own, own.Guard(ctx)
		return c, nil
	}
	if mayPostpone && probe.Verdict != script.TooLarge && ctx.Err() == nil {
		c.task.Postpone(wanted)
	}
	if err != nil {
		return nil, err
	}
	return nil, denied(limiter, unpaid, probe)
}

// forTask is the task's request, with what its call has shown.
func (c *call) forTask(seen limit.Request) limit.Request {
	admitted := c.task.Request()
	r := limit.Request{Tenant: admitted.Tenant, Priority: admitted.Priority, Keys: map[string]string{}, Cost: limit.Cost{}}
	maps.Copy(r.Keys, admitted.Keys)
	for key, value := range seen.Keys {
		if value != "" {
			r.Keys[key] = value
		}
	}
	if maps.Copy(r.Cost, seen.Cost); c.claimed {
		maps.Copy(r.Cost, admitted.Cost)
	}
	return r
}

// unpaid is what the task's permit leaves to pay of r. Its Cost is nil for nothing.
func (c *call) unpaid(r limit.Request) limit.Request {
	admitted := c.task.Request()
	switch r.Cost = maps.Clone(r.Cost); {
	case c.claimed && c.task.Grant().Trial:
		return limit.Request{}
	case c.claimed && !maps.Equal(r.Keys, admitted.Keys):
		// The task was admitted against another model's limits.
		c.claimed = false
		_ = c.task.Surrender(c.ctx)
	case c.claimed:
		maps.DeleteFunc(r.Cost, func(unit string, _ int64) bool { return names(c.task, unit) })
		if len(r.Cost) == 0 {
			return limit.Request{}
		}
		r.Cost[limit.UnitRequests] = 0
	}
	if !c.task.Ended() {
		r.Cost[limit.UnitSlots] = 0 // the task holds a slot already, and could wait for itself
	}
	return r
}
