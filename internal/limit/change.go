package limit

import (
	"context"
	"errors"

	"github.com/sluice/sluice/internal/script"
)

// Verb is a kind of change to a limit; see lua/ops/change.lua.
type Verb string

// The changes.
const (
	Set         Verb = "set"
	SetIfAbsent Verb = "setnx"
	Unset       Verb = "unset"
	Add         Verb = "add"
	Refill      Verb = "refill"
)

// Change applies a verb to the limit at an index, or to one value of its key,
// and reports whether anything changed.
func (l *Limiter) Change(ctx context.Context, index int, value string, verb Verb, q Quota) (bool, error) {
	defer l.Freed()
	value = encodeValue(l.spec.Limits[index].Per, value)
	reply, err := script.Change.Run(ctx, l.runner, script.ChangeRequest{Quota: q, Index: index + 1, Value: value, Verb: string(verb)})
	return reply.Changed, err
}

// Pause stops all admissions until Resume.
func (l *Limiter) Pause(ctx context.Context, reason string) error {
	_, err := script.Pause.Run(ctx, l.runner, script.PauseRequest{Reason: EscapeReason(reason)})
	return err
}

// Resume ends a pause and any cooldown.
func (l *Limiter) Resume(ctx context.Context) error {
	defer l.Freed()
	_, err := script.Pause.Run(ctx, l.runner, script.PauseRequest{})
	return err
}

// PauseTenant stops one tenant's admissions or, with paused false, lets them go on.
func (l *Limiter) PauseTenant(ctx context.Context, tenant string, paused bool, reason string) error {
	if tenant == "" {
		return errors.New("sluice: the tenant has no name")
	}
	defer l.Freed()
	request := script.PauseRequest{Tenant: EscapeValue(tenant)}
	if paused {
		request.Reason = EscapeReason(reason)
	}
	_, err := script.Pause.Run(ctx, l.runner, request)
	return err
}
