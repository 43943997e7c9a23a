package throttle

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/price"
)

// Policy is the limits that guard one API. A call needs all of them.
type Policy struct {
	// Name identifies the policy: limiters with the same name share their state.
	Name string
	// Limits holds up to 32 limits. With none, only the API's replies set the pace.
	Limits []Limit

	// Weights gives tenants more than one turn in each round of the line, up to 1,000.
	Weights map[string]int
	// Turns is a unit, such as "tokens" or [Spend], of which waiting tenants get equal
	// amounts. By default they get equal numbers of calls.
	Turns string

	// Pool has up to 32 members, any of which can take a call. Limits then spans them all.
	Pool []Member
	// Prices has each model's. With a budget, a call to a model that has none fails with [ErrNoPrice].
	Prices map[string]Price
	// Units says how up to 10 units, such as "images", are read from HTTP calls.
	Units map[string]Unit
	// ChargeReserved has a call whose usage is not known charged all that it has reserved. By default it
	// is charged an estimate, and package upstream asks an OpenAI stream for its usage.
	ChargeReserved bool

	// CooldownPer narrows cooldowns, the learned rate and the API's reported
	// quota to one value of a key or of several, as [Limit.Per] names them. By default they are those of
	// the quota that a call draws on, where its dialect knows that, and else the
	// whole policy's. With [PerPolicy] they are always the whole policy's.
	CooldownPer string
	// OwnAccounts says that each tenant has its own account at the API, so that its cooldowns, learned rate,
	// reported quota and holds are its alone. Package upstream needs no telling: it sees each tenant's credentials.
	OwnAccounts bool
	// MaxCooldown is the ceiling on a wait that the API asks for, other than
	// for a daily quota. The default is 15 minutes.
	MaxCooldown time.Duration
	// MaxDown is how long the API may be down before trial calls spend their own
	// retries again. The default is an hour. If negative, it never counts as down,
	// and every failure is its task's.
	MaxDown time.Duration
	// NoLearning keeps the configured rate after refusals. Cooldowns still apply.
	NoLearning bool

	// Outage is what happens while Redis is unreachable. The default is [OutageHold].
	Outage OutageMode
	// FleetSize is the number of shares into which [OutageLocal] cuts each limit.
	FleetSize int
}

// PerPolicy is the [Policy.CooldownPer] that makes every cooldown the whole policy's.
const PerPolicy = "@policy"

// OutageMode is a policy's conduct while Redis is unreachable.
type OutageMode string

const (
	// OutageHold admits nothing. Allow and Reserve return [ErrUnavailable]; Wait waits.
	OutageHold OutageMode = "hold"
	// OutageLocal has each limiter keep to its share of the limits, in process.
	OutageLocal OutageMode = "local"
	// OutageAllow admits everything.
	OutageAllow OutageMode = "allow"
)

const (
	maxLimits = 32
	maxWeight = 1000
	maxShares = 10_000
)

// Validate returns a [*PolicyError] for the first thing that is wrong.
func (p Policy) Validate() error {
	_, err := p.compile()
	return err
}

func (p Policy) compile() (limit.Spec, error) {
	spec := limit.Spec{
		Name: p.Name, Line: limit.LineVersion, Weights: maps.Clone(p.Weights), Scope: p.CooldownPer, Learn: !p.NoLearning,
		Ceiling: cmp.Or(p.MaxCooldown, limit.DefaultCeiling), MaxDown: p.MaxDown, Outage: string(cmp.Or(p.Outage, OutageHold)), FleetSize: int64(p.FleetSize),
		ChargeReserved: p.ChargeReserved, OwnAccounts: p.OwnAccounts,
	}
	if p.Turns != "tasks" {
		spec.Turns = p.Turns
	}
	err, at := p.checkSettings(), -1
	if err == nil {
		at, err = compileLimits(&spec, "", p.Limits)
	}
	if err == nil {
		err = p.compilePool(&spec)
	}
	if err == nil {
		spec.Prices, err = p.compilePrices()
	}
	if err == nil {
		spec.Units, err = p.compileUnits()
	}
	err = cmp.Or(err, checkTurns(spec))
	if err != nil {
		err.Policy, err.Limit = p.Name, at
		return spec, err
	}
	return spec, nil
}

// compileLimits adds the limits of the policy, or of one member. It returns the index of one that is wrong, or -1.
func compileLimits(spec *limit.Spec, member string, limits []Limit) (int, *PolicyError) {
	for i, l := range limits {
		compiled, err := l.compile()
		compiled.Member = member
		if member != "" {
			compiled.Name = member + "/" + l.Name
		}
		if same, _ := spec.Find(compiled.Name); err == nil && same != nil {
			err = invalid("name", fmt.Sprintf("two limits are called %q", l.Name))
		}
		if err != nil {
			return i, err
		}
		spec.Limits = append(spec.Limits, compiled)
	}
	return -1, nil
}

func checkTurns(spec limit.Spec) *PolicyError {
	known := []string{"", limit.UnitRequests, price.UnitTokens, price.UnitInput, price.UnitOutput, Spend}
	_, isRead := spec.Units[spec.Turns]
	if isRead || slices.Contains(known, spec.Turns) || slices.ContainsFunc(spec.Limits, func(l limit.Limit) bool { return l.Unit == spec.Turns }) {
		return nil
	}
	return invalid("turns", fmt.Sprintf("%.40q is not tasks, tokens, input_tokens, output_tokens, spend or the unit of a limit", spec.Turns))
}

func (p Policy) checkSettings() *PolicyError {
	for tenant, weight := range p.Weights {
		if weight < 1 || weight > maxWeight {
			return invalid("weights", fmt.Sprintf("%.60q: must be between 1 and %d", tenant, maxWeight))
		}
	}
	switch {
	case !limit.ValidName(p.Name):
		return invalid("name", limit.NameRule)
	case len(p.Limits) > maxLimits:
		return invalid("limits", fmt.Sprintf("there are %d; the most is %d", len(p.Limits), maxLimits))
	case p.CooldownPer != "" && p.CooldownPer != PerPolicy && (checkKeys(p.CooldownPer) != "" || p.CooldownPer == PerWorker):
		return invalid("cooldown_per", "must name a key of the request, such as model or tenant")
	case p.OwnAccounts && len(p.Pool) > 0:
		return invalid("pool", "cannot go with an account for each tenant")
	case p.MaxCooldown != 0 && (p.MaxCooldown < time.Millisecond || p.MaxCooldown > 7*Day):
		return invalid("max_cooldown", "must be between 1ms and 168h")
	case p.Outage != "" && p.Outage != OutageHold && p.Outage != OutageLocal && p.Outage != OutageAllow:
		return invalid("outage", fmt.Sprintf("%.40q is not hold, local or allow", p.Outage))
	case p.Outage == OutageLocal && (p.FleetSize < 1 || p.FleetSize > maxShares):
		return invalid("fleet_size", fmt.Sprintf("a local share needs the number of workers, from 1 to %d", maxShares))
	}
	return nil
}
