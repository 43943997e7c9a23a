package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/virtual"
	"github.com/sluice/sluice/throttle"
)

const (
	faultyRate  = 10
	faultyTasks = 200
)

// faultyAPI misbehaves for a spell, for all calls or for one model's or tenant's,
// and never takes some rows. Its tasks have no retries, so one that is charged fails.
type faultyAPI struct {
	kind          feedback.Kind
	model, tenant string
	from, until   time.Duration
	takes         time.Duration
	// A run of rows always gets badKind. Every sporadic-th call is overloaded.
	badKind        feedback.Kind
	firstBad, bad  int
	sporadic       int
	start          time.Time
	calls, inSpell int
	sparedInSpell  int
	done, tried    [faultyTasks]int
	lastDone       time.Duration
}

func newFaultyAPI(seed uint64) *faultyAPI {
	random := rand.New(rand.NewPCG(seed, 11))
	a := &faultyAPI{start: time.Now(), takes: pick(random, 5*ms, 80*ms, 400*ms), sporadic: pick(random, 0, 0, 50)}
	a.kind = pick(random, "", feedback.Down, feedback.Down, feedback.Overloaded, feedback.Blocked, feedback.RateLimited)
	if a.kind != "" {
		a.from = time.Duration(6000+random.IntN(2000)) * ms
		a.until = a.from + time.Duration(3+random.IntN(28))*time.Second
	}
	if narrow := random.IntN(2) == 0; narrow && a.kind == feedback.Blocked {
		a.tenant = "t0"
	} else if narrow && a.kind != "" && a.kind != feedback.RateLimited {
		a.model = "m0"
	}
	a.firstBad, a.bad, a.badKind = random.IntN(10), pick(random, 0, 1, 12), feedback.Down
	if a.bad == 1 {
		a.badKind = pick(random, feedback.Down, feedback.Blocked, feedback.RateLimited)
	}
	return a
}

func (a *faultyAPI) String() string {
	return fmt.Sprintf("%q for %q from %v to %v, %d rows from %d get %q, sporadic %d, calls take %v",
		a.kind, a.model+a.tenant, a.from, a.until, a.bad, a.firstBad, a.badKind, a.sporadic, a.takes)
}

func (a *faultyAPI) isBad(row int) bool { return row >= a.firstBad && row < a.firstBad+a.bad }

func rowRequest(row int) throttle.Request {
	return throttle.Request{Tenant: fmt.Sprint("t", row%3), Keys: map[string]string{"model": fmt.Sprint("m", row%2)}}
}

// answer returns what is wrong with a call, or "".
func (a *faultyAPI) answer(row int) feedback.Kind {
	r, now := rowRequest(row), time.Since(a.start)
	a.calls, a.tried[row] = a.calls+1, a.tried[row]+1
	spell := now >= a.from && now < a.until
	switch {
	case spell && (a.model == "" || a.model == r.Keys["model"]) && (a.tenant == "" || a.tenant == r.Tenant):
		a.inSpell++
		return a.kind
	case a.isBad(row):
		return a.badKind
	case a.sporadic > 0 && a.calls%a.sporadic == 0:
		return feedback.Overloaded
	case spell && now < a.from+5*time.Second:
		a.sparedInSpell++
	}
	a.done[row], a.lastDone = a.done[row]+1, now
	return ""
}

func (a *faultyAPI) handle(ctx context.Context, run attempt) error {
	kind := a.answer(run.task)
	if err := run.sleep(ctx, a.takes); err != nil {
		return err
	}
	return report(ctx, kind)
}

// report does what Transport does with a reply of some kind, where "" is a success. It returns the handler's error.
func report(ctx context.Context, kind feedback.Kind) error {
	if kind == "" {
		return nil
	}
	return errors.Join(errors.New(string(kind)), feedback.From(ctx).Refuse(ctx, feedback.Refusal{Kind: kind, Reason: string(kind)}))
}

func (a *faultyAPI) check(failed []bool) error {
	for row := range faultyTasks {
		if a.isBad(row) != failed[row] || !failed[row] && a.done[row] != 1 {
			return fmt.Errorf("row %d was done %d times in %d calls; failed: %t", row, a.done[row], a.tried[row], failed[row])
		}
	}
	// A spell costs its own length, up to 10 s until the next trial, and up to 10 s in which the rate returns.
	allowed := faultyTasks*time.Second/faultyRate*100/85 + a.until - a.from + min(a.until, 20*time.Second)
	if a.kind == feedback.RateLimited && a.badKind == feedback.RateLimited {
		allowed += 10 * time.Second // a row that is always refused can make the spell look one cooldown longer
	}
	if a.lastDone > allowed {
		return fmt.Errorf("the last good row was done after %v, want %v", a.lastDone, allowed)
	}
	if a.inSpell > 60 && a.kind != feedback.RateLimited {
		return fmt.Errorf("%d calls went into the spell", a.inSpell)
	}
	if a.model+a.tenant != "" && a.until > a.from+5*time.Second && a.sparedInSpell < faultyRate*5/2 {
		return fmt.Errorf("the others made only %d calls in the spell's first 5 s", a.sparedInSpell)
	}
	return nil
}

func apiThatMisbehaves(t *testing.T, world *virtual.World, seed uint64) error {
	a := newFaultyAPI(seed)
	policy := throttle.Policy{Name: "api", Limits: []throttle.Limit{{Name: "requests", Rate: throttle.PerSecond(faultyRate), Burst: 2}}}
	f := &fleet{World: world, t: t, policy: policy, handle: a.handle}
	requests := make([]throttle.Request, faultyTasks)
	for row := range requests {
		requests[row] = rowRequest(row)
	}
	if err := a.check(f.runRows(requests)); err != nil {
		return fmt.Errorf("%v: %w", a, err)
	}
	return nil
}
