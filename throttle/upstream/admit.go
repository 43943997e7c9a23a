package upstream

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/sluice/sluice/internal/denial"
	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
)

// maxFirstWait is how long a task's first call waits in its worker. Past that,
// the task waits in line instead: it has made no call that would be repeated.
const maxFirstWait = time.Second

// admit pays for a call: with the task's permit if that will do, and else by waiting.
// A call that goes again keeps its arrival, since.
func (t *Transport) admit(ctx context.Context, wanted limit.Request, since int64) (*call, error) {
	limiter := line.Of(t.Limiter)
	c := &call{ctx: ctx, dialect: t.Dialect, task: feedback.From(ctx)}
	if remote := line.CallOptionsOf(ctx).Remote; remote != nil {
		return c, c.admitRemote(remote)
	}
	c.inTask = c.task != nil && c.task.Limiter().Spec().Name == limiter.Spec().Name
	first := c.inTask && c.task.Claim()
	if c.inTask {
		wanted = forTask(c.task.Request(), wanted, first)
	}
	wanted, err := limiter.Spec().Prepare(wanted)
	if err != nil {
		if first {
			_ = c.task.Refund(ctx) // what is not given back is only lost quota
		}
		return nil, err
	}
	caller := line.Caller{Request: wanted, MaxWait: patience(ctx), Reports: true, Arrival: since}
	if c.inTask {
		if first {
			if fits, _ := c.task.Exchange(ctx, wanted); fits {
				c.payer = c.task
				return c, nil
			}
			_ = c.task.Refund(ctx) // what is not given back is only lost quota
		}
		if !c.task.Ended() {
			// The task holds a slot already, and could wait for itself.
			caller.Request.Cost = maps.Clone(wanted.Cost)
			caller.Request.Cost[limit.UnitSlots] = 0
		}
		caller.HasTurn = first && c.task.Deferrable
		if caller.HasTurn {
			caller.MaxWait = min(caller.MaxWait/2, maxFirstWait)
		}
	}
	own, probe, err := limiter.WaitInTask(ctx, caller)
	if own != nil {
		c.payer, c.ctx = own, own.Guard(ctx)
		if c.inTask {
			own.History, own.Retried = c.task.History, c.task.Retried
		}
		return c, nil
	}
	if caller.HasTurn && !probe.Verdict.Final() && ctx.Err() == nil {
		c.task.DeferAs(wanted)
	}
	if err != nil {
		return nil, err
	}
	return nil, denial.Of(limiter.Spec(), wanted, probe)
}

// admitRemote is admit for a request that the gateway passes on.
func (c *call) admitRemote(remote line.Remote) (err error) {
	c.payer, err = remote.Admit()
	if err == nil {
		c.payer.SurviveOutage()
		c.ctx, c.release = context.WithTimeout(c.payer.Guard(c.ctx), remote.Timeout())
	}
	return err
}

// forTask is a task's request, with what its call has shown. The task's own cost is for its first call.
func forTask(admitted, seen limit.Request, first bool) limit.Request {
	r := limit.Request{Tenant: admitted.Tenant, Priority: admitted.Priority, Keys: map[string]string{}, Cost: limit.Cost{}}
	r.Affinity, r.Member = cmp.Or(seen.Affinity, admitted.Affinity), cmp.Or(seen.Member, admitted.Member)
	maps.Copy(r.Keys, admitted.Keys)
	for key, value := range seen.Keys {
		if value != "" {
			r.Keys[key] = value
		}
	}
	maps.Copy(r.Cost, seen.Cost)
	if first {
		maps.Copy(r.Cost, admitted.Cost)
	}
	if most := seen.Cost[limit.UnitSpend]; most > r.Cost[limit.UnitSpend] {
		r.Cost[limit.UnitSpend] = most
	}
	return r
}
