package throttle

import (
	"context"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
)

// Member is one of a pool: a key, region or deployment that takes the same calls as
// the others. Cooldowns, learned rates, holds and outages are each member's own.
//
// A call's member is chosen as it is admitted. [Permit.Member] and [MemberOf] name it.
type Member struct {
	Name string
	// Limits are this member's own. Elsewhere they are named "MEMBER/LIMIT".
	Limits []Limit
	// Standby has the member take calls only while every other is down or held, and
	// calls that are pinned to it or fit no other.
	Standby bool
}

const maxMembers, maxPoolLimits = 32, 128

// MemberOf returns the member that has taken the call which a context is for, or "".
// That is the context of a throttled task, one from [Permit.Context], or that of
// the Request in a response from package upstream.
func MemberOf(ctx context.Context) string { return feedback.MemberOf(ctx) }

func (p Policy) compilePool(spec *limit.Spec) *PolicyError {
	for i, m := range p.Pool {
		place := fmt.Sprintf("pool[%d].", i)
		if !limit.ValidName(m.Name) {
			return invalid(place+"name", limit.NameRule)
		}
		if slices.ContainsFunc(p.Pool[:i], func(other Member) bool { return other.Name == m.Name }) {
			return invalid(place+"name", fmt.Sprintf("two members are called %q", m.Name))
		}
		if at, err := compileLimits(spec, m.Name, m.Limits); err != nil {
			return invalid(fmt.Sprintf("%slimits[%d].%s", place, at, err.Field), err.Reason)
		}
		spec.Pool = append(spec.Pool, limit.Member{Name: m.Name, Standby: m.Standby})
	}
	switch {
	case len(p.Pool) > maxMembers:
		return invalid("pool", fmt.Sprintf("has %d members; the most is %d", len(p.Pool), maxMembers))
	case len(spec.Limits) > maxPoolLimits:
		return invalid("pool", fmt.Sprintf("makes %d limits in all; the most is %d", len(spec.Limits), maxPoolLimits))
	case len(p.Pool) > 0 && !slices.ContainsFunc(p.Pool, func(m Member) bool { return !m.Standby }):
		return invalid("pool", "needs a member that is no standby")
	}
	return nil
}
