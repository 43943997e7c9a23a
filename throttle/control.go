package throttle

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
)

// Override changes a limit's numbers for the whole fleet, until ClearOverride.
// With a value, it changes them for that value of the limit's key alone. What
// has been used stays used: a higher burst has to fill at the limit's rate.
func (l *Limiter) Override(ctx context.Context, name, value string, q Quota) error {
	_, err := l.override(ctx, name, value, limit.Set, q)
	return err
}

// OverrideIfAbsent is Override unless there is one already. It reports whether it set it.
func (l *Limiter) OverrideIfAbsent(ctx context.Context, name, value string, q Quota) (bool, error) {
	return l.override(ctx, name, value, limit.SetIfAbsent, q)
}

func (l *Limiter) override(ctx context.Context, name, value string, verb limit.Verb, q Quota) (bool, error) {
	found, index, err := l.find(name, value)
	if err != nil {
		return false, err
	}
	numbers, problem := resolve(found, q)
	if problem != nil {
		problem.Policy, problem.Limit = l.Name(), index
		return false, problem
	}
	return l.core().Change(ctx, index, value, verb, numbers)
}

// ClearOverride returns a limit, or one value of its key, to the policy's numbers.
func (l *Limiter) ClearOverride(ctx context.Context, name, value string) error {
	return l.change(ctx, name, value, limit.Unset, 0)
}

// Add hands out n more units of a limit, up to its capacity. For a limit with
// a key, they go to one value.
func (l *Limiter) Add(ctx context.Context, name, value string, n int64) error {
	most := int64(limit.MaxUnits)
	if found, _ := l.core().Spec().Find(name); found != nil && found.Unit == Spend {
		most = limit.MaxMoney
	}
	if n < 0 || n > most {
		return fmt.Errorf("sluice: cannot add %d units: the amount must be between 0 and %d", n, most)
	}
	return l.change(ctx, name, value, limit.Add, n)
}

// Reset forgets what has been used of a limit, or of one value of its key.
func (l *Limiter) Reset(ctx context.Context, name, value string) error {
	return l.change(ctx, name, value, limit.Refill, 0)
}

func (l *Limiter) change(ctx context.Context, name, value string, verb limit.Verb, n int64) error {
	found, index, err := l.find(name, value)
	if err != nil {
		return err
	}
	if verb != limit.Unset && value != "" && len(limit.PartsOf(found.Per, value)) < len(limit.KeysOf(found.Per)) {
		return &PolicyError{l.Name(), index, "per", fmt.Sprintf("%.60q: %s", value, partsRule(found.Per))}
	}
	_, err = l.core().Change(ctx, index, value, verb, limit.Quota{Amount: n})
	return err
}

func (l *Limiter) find(name, value string) (*limit.Limit, int, error) {
	spec := l.core().Spec()
	found, index := spec.Find(name)
	if found == nil {
		var names []string
		for _, other := range spec.Limits {
			names = append(names, other.Name)
		}
		return nil, 0, &PolicyError{spec.Name, -1, "limits", fmt.Sprintf("none is called %q; there are: %s", name, strings.Join(names, ", "))}
	}
	if value != "" && (found.Per == "" || found.Per == PerWorker) {
		return nil, 0, &PolicyError{spec.Name, index, "per", fmt.Sprintf("%q has no key, so it has no value %q", name, value)}
	}
	if limit.PartsOf(found.Per, value) == nil {
		return nil, 0, &PolicyError{spec.Name, index, "per", fmt.Sprintf("%.60q: %s", value, partsRule(found.Per))}
	}
	return found, index, nil
}

// Pause stops the fleet from starting calls until Resume. The reason is shown
// in the status.
func (l *Limiter) Pause(ctx context.Context, reason string) error { return l.core().Pause(ctx, reason) }

// Resume ends a pause and any cooldown, hold or outage of the API, and forgets the learned rate.
func (l *Limiter) Resume(ctx context.Context) error { return l.core().Resume(ctx) }

// PauseTenant stops the fleet from starting one tenant's calls until ResumeTenant. They keep their places, and hold up nobody.
func (l *Limiter) PauseTenant(ctx context.Context, tenant, reason string) error {
	return l.core().PauseTenant(ctx, tenant, true, reason)
}

// ResumeTenant ends one tenant's pause, which Resume does not.
func (l *Limiter) ResumeTenant(ctx context.Context, tenant string) error {
	return l.core().PauseTenant(ctx, tenant, false, "")
}

// Cooldown tells the fleet that the API has refused a call like r, and asked
// for this wait. A task's handler returns a [*CooldownError] instead.
//
// In a pool, the cooldown is that of the member which r names, or else of the one that has taken
// the context's call. With neither, it is the whole pool's.
func (l *Limiter) Cooldown(ctx context.Context, r Request, wait time.Duration, reason string) error {
	spec := l.core().Spec()
	if own := MemberOf(ctx); r.Member == "" && spec.CheckMember(own) == nil {
		r.Member = own
	}
	if err := spec.CheckMember(r.Member); err != nil {
		return err
	}
	_, err := feedback.Tell(ctx, l.core().Limiter, limit.Request(r), feedback.Refusal{Kind: feedback.RateLimited, Wait: wait, Reason: reason})
	return err
}
