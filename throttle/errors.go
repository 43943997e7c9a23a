package throttle

import (
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/script"
)

var (
	// ErrUnavailable wraps a failure to reach Redis, or Redis's own error. One that
	// will not pass, such as a wrong password, is returned at once, whatever the policy's Outage.
	ErrUnavailable error
	// ErrQueueFull means that a leaky bucket's queue has no room.
	ErrQueueFull error
	// ErrLapsed means that a reservation is void: its holder woke over 50 ms
	// late, or the policy was paused, changed or put in cooldown. Ask again.
	ErrLapsed error
	// ErrLeaseLost is the cause of a [Permit.Context] whose slot has expired.
	ErrLeaseLost error
	// ErrNeedsPermit is Allow's answer for a policy with a concurrency limit,
	// whose slot could never be freed, or with a pool, whose member only a permit
	// names. Reserve with no wait does the same job.
	ErrNeedsPermit = errors.New("sluice: a policy with a concurrency limit or a pool needs Reserve or Wait")
	// ErrNoPrice means that a policy has a budget, and no price for the request's model.
	ErrNoPrice error
	// ErrNoMember means that a request is pinned to a member which the pool does not have.
	ErrNoMember error
	// ErrInvalidRequest means that a request's cost or priority is out of bounds.
	ErrInvalidRequest error
)

// These errors arise in internal packages, whose names are kept out of the documentation.
func init() {
	ErrUnavailable = script.ErrUnavailable
	ErrQueueFull = limit.ErrQueueFull
	ErrLapsed = limit.ErrLapsed
	ErrLeaseLost = limit.ErrLeaseLost
	ErrNoPrice = limit.ErrNoPrice
	ErrNoMember = limit.ErrNoMember
	ErrInvalidRequest = limit.ErrInvalid
}

// PolicyError says what is wrong with a policy, or with a change to one.
type PolicyError struct {
	Policy string
	// Limit is the index of the limit at fault, or -1.
	Limit int
	// Field is named as in the config file: "warm_up" for WarmUp.
	Field  string
	Reason string
}

func invalid(field, reason string) *PolicyError { return &PolicyError{Field: field, Reason: reason} }

func (e *PolicyError) Error() string {
	if e.Limit < 0 {
		return fmt.Sprintf("sluice: policy %q: %s: %s", e.Policy, e.Field, e.Reason)
	}
	return fmt.Sprintf("sluice: policy %q: limits[%d].%s: %s", e.Policy, e.Limit, e.Field, e.Reason)
}

// CostError means that a request can never be admitted, however long it waits.
type CostError struct {
	Limit          string
	Unit           string
	Cost, Capacity int64
}

func (e *CostError) Error() string {
	if e.Unit == Spend {
		return fmt.Sprintf("a call that may cost %s can never fit the budget %q of %s; a lower cap on its output may", Money(e.Cost), e.Limit, Money(e.Capacity))
	}
	return fmt.Sprintf("a cost of %d %s can never fit the limit %q, which holds %d", e.Cost, e.Unit, e.Limit, e.Capacity)
}

// SpentError means that a limit with [Limit.FailWhenSpent] has no room for a request.
type SpentError struct {
	// Value is the tenant or other value whose allowance is spent, for a limit with a key.
	Limit, Value string
	// RetryAfter is the time until it has room again.
	RetryAfter time.Duration
}

func (e *SpentError) Error() string {
	whose := ""
	if e.Value != "" {
		whose = fmt.Sprintf(" for %.100q", e.Value)
	}
	return fmt.Sprintf("the limit %q is spent%s; it has room again in %s", e.Limit, whose, max(e.RetryAfter.Round(time.Second), time.Second))
}

// DeniedError means that a request cannot go within the wait that was allowed.
type DeniedError struct{ Probe Probe }

func (e *DeniedError) Error() string {
	return fmt.Sprintf("sluice: denied by %s; retry after %s", e.Probe.Limit, e.Probe.RetryAfter)
}

// CooldownError is how a task's handler, or [Permit.Report], says that the API turned it away. The
// fleet pauses, and the task keeps its place in line and its retries.
type CooldownError struct {
	// Wait is the time that the API asked for. Zero means a second, which
	// doubles up to ten while the refusals go on.
	Wait time.Duration
	// Reason is shown in the log and the status, and is stored in Redis.
	Reason string
	// Policy names the policy whose API it was, if that is not the task's own.
	Policy string
}

func (e *CooldownError) Error() string {
	if e.Wait == 0 {
		return "sluice: the API turned the call away: " + e.Reason
	}
	return fmt.Sprintf("sluice: the API asked for a cooldown of %s: %s", e.Wait, e.Reason)
}

// DownError is how a task's handler, or [Permit.Report], says that the API failed: a 5xx, a timeout
// or a cut connection. If other tasks' calls then succeed, it counts as an
// attempt, like any error. If they fail too, the API is down: the tasks wait and
// spend no retry, while one trial call at a time finds out when it is back.
type DownError struct {
	// Err is the failure. Its text is shown in the status, and is stored in Redis.
	Err error
	// Policy names the policy whose API it was, if that is not the task's own.
	Policy string
}

func (e *DownError) Error() string { return fmt.Sprint(e.Err) }

func (e *DownError) Unwrap() error { return e.Err }
