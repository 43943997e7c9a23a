package upstream

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	"github.com/sluice/sluice/internal/denial"
	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/throttle"
)

// maxFirstWait is how long a task's first call waits in its worker. Past that,
// the task waits in line instead: it has finished no call that would be repeated.
const maxFirstWait = time.Second

// maxFetchWait is how long a task keeps its handler while its credential is fetched.
const maxFetchWait = time.Second / 4

var errSubmitWaits = errors.New("sluice: the job's submit must wait for its turn again")

// taskCaller is a request within a task of its policy. It makes one call, and after a refusal the task goes back to the line.
type taskCaller struct {
	line *line.Line
	task *feedback.Call
	// first is set while the request has a claim on the task's permit, and hasTurn while the task has finished no call.
	first, hasTurn bool
	wanted         limit.Request
}

// admit pays for the call: with the task's permit if that will do, and else by waiting.
func (t *taskCaller) admit(ctx context.Context) (*call, error) {
	if t.first && t.task.Repeats {
		return &call{ctx: ctx, payer: t.task, task: t.task}, nil
	}
	wanted, err := t.line.Spec().Prepare(t.wanted)
	if t.first {
		c := &call{ctx: ctx, payer: t.task, task: t.task}
		if err == nil && t.exchange(ctx, wanted) {
			return c, nil
		}
		t.giveBack(c)
	}
	if t.task.Submits && t.task.Ended() && (err == nil || t.task.Repeats) {
		t.task.DeferAs(wanted)
		return nil, errSubmitWaits
	}
	if err != nil {
		return nil, err
	}
	waiter := line.Caller{Request: wanted, MaxWait: patience(ctx), Reports: true, HasTurn: t.hasTurn && t.task.Deferrable}
	if waiter.HasTurn {
		waiter.MaxWait = min(waiter.MaxWait/2, maxFirstWait)
	}
	own, probe, err := t.line.WaitInTask(ctx, waiter)
	if own != nil {
		own.History, own.Retried = t.task.History, t.task.Retried
		return &call{ctx: own.Guard(ctx), payer: own, task: t.task}, nil
	}
	if waiter.HasTurn && !probe.Verdict.Final() && ctx.Err() == nil {
		t.task.DeferAs(wanted)
	}
	if err != nil {
		return nil, err
	}
	return nil, denial.Of(t.line.Spec(), wanted, probe)
}

func (t *taskCaller) exchange(ctx context.Context, wanted limit.Request) bool {
	fits, _ := t.task.Exchange(ctx, wanted) // after an error the call waits, and meets the outage there
	return fits
}

func (t *taskCaller) request() limit.Request { return t.wanted }

func (t *taskCaller) giveBack(c *call) {
	c.refund()
	if c.hasTasksPermit() {
		t.task.ReturnSlot()
	}
	t.first = false
}

func (*taskCaller) fetchPatience() time.Duration { return maxFetchWait }

func (t *taskCaller) renew(c *call) {
	if c.hasTasksPermit() {
		_ = t.task.Finish(c.ctx) // or a deferral would give back the call that was made
	}
	t.first = false
}

func (t *taskCaller) passOver(c *call) {
	t.first, t.hasTurn, t.wanted = false, false, t.wanted.PassingOver(c.payer.Grant().Member)
}

func (t *taskCaller) heard(c *call, _ Reply) {
	if !c.hasTasksPermit() {
		t.task.Adopt(c.payer)
	}
}

func (*taskCaller) errorInBody(reply Reply, stream bool) error {
	// A task must not take a refusal in a 2xx for an answer. A stream's reader sees its error event.
	if reply.Class >= SlowDown && !stream {
		return cooldownFor(reply)
	}
	return nil
}

func (*taskCaller) refused(_ *call, o outcome) decision {
	return decision{err: cmp.Or(o.err, cooldownFor(o.reply))}
}

func cooldownFor(reply Reply) error {
	return &throttle.CooldownError{Wait: reply.Wait, Reason: reply.Reason}
}

// forTask is a call's request, with its task's tenant, priority and keys.
func forTask(admitted, seen limit.Request) limit.Request {
	r := limit.Request{Tenant: admitted.Tenant, Priority: admitted.Priority, Keys: map[string]string{}, Cost: seen.Cost}
	r.Affinity, r.Member = cmp.Or(seen.Affinity, admitted.Affinity), cmp.Or(seen.Member, admitted.Member)
	maps.Copy(r.Keys, admitted.Keys)
	for key, value := range seen.Keys {
		if value != "" {
			r.Keys[key] = value
		}
	}
	return r
}

// withTasksCost gives a task's first call the cost that the task was admitted for. The task's units, such as images,
// are priced in place of the call's. Its tokens are only an estimate, so the call reserves the greater of the two amounts.
func withTasksCost(spec *limit.Spec, r limit.Request, admitted limit.Cost) limit.Request {
	stated := price.Amounts{}
	for unit, n := range admitted {
		if own, seen := r.Cost[unit]; unit != limit.UnitSpend && !price.IsTokens(unit) && (!seen || own != n) {
			stated[unit] = price.Whole(n)
		}
	}
	r = spec.WithStated(r, stated)
	most := r.Cost[limit.UnitSpend]
	r = r.WithCounts(price.AmountsOf(admitted))
	if most > r.Cost[limit.UnitSpend] {
		r.Cost[limit.UnitSpend] = most
	}
	return r
}
