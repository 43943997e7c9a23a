package feedback

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/script"
)

// RefusalKind says what a refusal asks of the fleet.
type RefusalKind string

// The kinds of refusal.
const (
	// TooFast starts a cooldown and lowers the rate.
	TooFast RefusalKind = "pace"
	// QuotaSpent starts a cooldown of up to a day, and says nothing about pace.
	QuotaSpent RefusalKind = "wait"
	// Blocked holds the whole policy, but for a trial now and then.
	Blocked RefusalKind = "hold"
)

const maxQuotaWait = 25 * time.Hour

// Refusal is the API's "not now". A Wait of 0 means that it named no time.
type Refusal struct {
	Kind   RefusalKind
	Wait   time.Duration
	Reason string
}

// outcome is what the API made of a call.
type outcome struct {
	refusal *Refusal
	script.RefuseReply
}

func refuse(ctx context.Context, l *limit.Limiter, keys string, at int64, r Refusal) (script.RefuseReply, error) {
	ceiling := l.Spec().Ceiling
	if r.Kind == QuotaSpent {
		ceiling = maxQuotaWait
	}
	return script.Refuse.Run(ctx, l.Runner(), script.RefuseRequest{
		Keys: keys, At: at, Wait: min(r.Wait, ceiling), Kind: string(r.Kind), Reason: limit.EscapeReason(r.Reason),
	})
}

// Cool starts a cooldown for the calls that are like r.
func Cool(ctx context.Context, l *limit.Limiter, r limit.Request, refusal Refusal) error {
	_, err := refuse(ctx, l, l.Demand(r).Keys, 0, refusal)
	return err
}

// Refuse tells the fleet that the API turned this call away. Only the first counts.
func (c *Call) Refuse(ctx context.Context, r Refusal) error {
	c.mu.Lock()
	told := c.outcome.refusal != nil
	if !told {
		c.outcome = outcome{refusal: &r}
	}
	c.mu.Unlock()
	if told {
		return nil
	}
	sent := r
	if c.History.strikes > 0 {
		sent.Kind = "none" // others pass while this task does not, so it must not stop them
	}
	reply, err := refuse(context.WithoutCancel(ctx), c.Limiter(), c.Demand().Keys, c.Grant().At, sent)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outcome.RefuseReply = reply
	return err
}

func (c *Call) result() outcome {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.outcome
}

// Adopt takes over the refusal of a further call made for the same task.
func (c *Call) Adopt(other *Call) {
	result := other.result()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.outcome.refusal == nil {
		c.outcome = result
	}
}

// Refused returns the API's refusal of this call, or nil.
func (c *Call) Refused() *Refusal { return c.result().refusal }

// Accept records that the API took the call, unless it has refused it.
func (c *Call) Accept() {
	if c.Refused() == nil {
		c.Permit.Accept()
	}
}
