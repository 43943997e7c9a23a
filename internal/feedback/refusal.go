package feedback

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/script"
)

// Kind says what a bad reply asks of the fleet.
type Kind string

// The kinds of bad reply.
const (
	// RateLimited starts a cooldown and lowers the rate.
	RateLimited Kind = script.RateLimited
	// QuotaSpent starts a cooldown of up to a day, and says nothing about the rate.
	QuotaSpent Kind = script.QuotaSpent
	// Blocked holds the calls with its credential, but for a trial now and then.
	Blocked Kind = script.Blocked
	// Down is a failure, which stops its scope once several tasks have had it.
	Down Kind = script.Down
	// Overloaded is Down, but never spends a retry.
	Overloaded Kind = script.Overloaded
	// NoCredential holds the calls that need a token service, but for a trial now and then.
	NoCredential Kind = script.NoCredential
)

const maxQuotaWait = 25 * time.Hour

// Refusal is a bad reply. A Wait of 0 means that the reply named no time.
type Refusal struct {
	Kind   Kind
	Wait   time.Duration
	Reason string
	// Quota is the quota that the reply named, if any.
	Quota string
	// Certain is set if the call was not made, since its credential could not be had. All calls with that credential are held at once.
	// LackedFor is how long this process has then been without it, and LacksAll is set if it has none for any tenant.
	Certain, LacksAll bool
	LackedFor         time.Duration
}

// outcome is what the API made of a call, and whose fault that was.
type outcome struct {
	refusal *Refusal
	script.RefuseReply
	// at and credential are the call's.
	at         int64
	credential string
	// otherPolicy is set if the API was another policy's than the task's.
	otherPolicy bool
}

func request(l *limit.Limiter, keys, credential string, r Refusal) script.RefuseRequest {
	ceiling := l.Spec().Ceiling
	if r.Kind == QuotaSpent {
		ceiling = maxQuotaWait
	}
	return script.RefuseRequest{
		Keys: keys, Credential: credential, Kind: string(r.Kind), Quota: limit.EscapeValue(r.Quota), Reason: limit.EscapeReason(r.Reason),
		Wait: min(r.Wait, ceiling), MaxDown: l.Spec().DownFor(), Certain: r.Certain, LackedFor: r.LackedFor, LacksAll: r.LacksAll,
	}
}

// Tell reports a bad reply to a call like r that had no permit. In a pool, the reply
// is of the member that r names, and with none of the whole pool.
func Tell(ctx context.Context, l *limit.Limiter, r limit.Request, refusal Refusal) (script.RefuseReply, error) {
	keys := limit.AtMember(r.Member, l.Demand(r)).Keys
	return tell(ctx, l, request(l, keys, l.Credential(r.Member), refusal))
}

// tell sends a bad reply. Redis has a use for successes only from then on, so those that are kept follow it.
func tell(ctx context.Context, l *limit.Limiter, r script.RefuseRequest) (script.RefuseReply, error) {
	defer l.SetReportSuccess(true)
	return script.Refuse.Run(ctx, l.Runner(), r)
}

func (c *Call) credential() string {
	if c.Credential == "" {
		return c.Limiter().Credential(c.Grant().Member)
	}
	return c.Credential
}

// Refuse tells the fleet that this call had a bad reply. Only the first counts.
func (c *Call) Refuse(ctx context.Context, r Refusal) error {
	c.mu.Lock()
	told := c.outcome.refusal != nil
	if !told {
		c.outcome = outcome{refusal: &r, at: c.Grant().At, credential: c.credential()}
		if c.TokenChanges {
			c.outcome.credential += "+" // see lua/feedback/blame.lua
		}
	}
	c.mu.Unlock()
	if told {
		return nil
	}
	if r.Kind == Down || r.Kind == Overloaded {
		c.NoteUnanswered()
	}
	if r.Kind == Blocked {
		c.Limiter().NoteRefusedCredential(c.Request().Value(limit.PerTenant))
	}
	sent := request(c.Limiter(), c.Demand().Keys, c.credential(), r)
	sent.At, sent.WaitWasCut = c.Grant().At, r.Wait > sent.Wait && r.Kind != QuotaSpent
	sent.RefusalRecord, sent.WasSingledOut, sent.FailedBefore = c.History.RefusalRecord, c.History.singledOut > 0, c.History.hasFailed || c.Retried
	reply, err := tell(context.WithoutCancel(ctx), c.Limiter(), sent)
	c.Limiter().Freed() // a trial may be due
	// With no line to wait in, a failure is the task's own.
	reply.SpendsRetry = reply.SpendsRetry || r.Kind == Down && (err != nil || c.Limiter().Runner().Redis() == nil && !reply.ScopeFault)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outcome.RefuseReply = reply
	return err
}

// NoteCredited tells the fleet that this call has got its credential from a token service. Only a trial's is news.
func (c *Call) NoteCredited(ctx context.Context) {
	if c.Grant().Trial {
		_, _ = script.Credited.Run(ctx, c.Limiter().Runner(), script.Scope{Keys: c.Demand().Keys, Credential: c.credential()}) // its success will say as much
		c.Limiter().Freed()
	}
}

// Doubt tells the fleet that this call's member has denied what another member has since allowed. It asks nothing of the call's task.
func (c *Call) Doubt(ctx context.Context, reason string) error {
	sent := request(c.Limiter(), c.Demand().Keys, c.credential(), Refusal{Kind: Blocked, Reason: reason})
	sent.At, sent.Doubtful = c.Grant().At, true
	_, err := tell(context.WithoutCancel(ctx), c.Limiter(), sent)
	return err
}

func (c *Call) result() outcome {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.outcome
}

// Adopt takes over what became of a further call that was made for the same task.
func (c *Call) Adopt(other *Call) {
	result := other.result()
	result.otherPolicy = other.Limiter().Spec().Name != c.Limiter().Spec().Name
	c.adopt(result)
}

// AdoptTold is Adopt for a bad reply of another policy's API that Tell has reported.
func (c *Call) AdoptTold(r Refusal, reply script.RefuseReply) {
	c.adopt(outcome{refusal: &r, RefuseReply: reply, otherPolicy: true})
}

func (c *Call) adopt(result outcome) {
	// Only a task's own line can keep its blame pending.
	if result.otherPolicy && result.refusal != nil && result.refusal.Kind == Down && !result.ScopeFault {
		result.SpendsRetry = true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// A later success clears a failure, which the handler has then got over, but not a refusal.
	if c.outcome.refusal == nil || c.outcome.refusal.Kind == Down {
		c.outcome, c.accepted = result, true
	}
}

// Refused returns this call's bad reply, or nil.
func (c *Call) Refused() *Refusal { return c.result().refusal }

// Waits reports whether a task whose handler has failed goes back to the line, at no cost so far.
func (c *Call) Waits() bool {
	result := c.result()
	return result.refusal != nil && !result.SpendsRetry || c.DeferredAs() != nil || c.DeferredFor() > 0
}

// Accept records that the API took the call, unless it has had a bad reply.
func (c *Call) Accept() {
	c.mu.Lock()
	first := !c.accepted && c.outcome.refusal == nil
	c.accepted = true
	c.mu.Unlock()
	if first {
		c.Limiter().NoteSuccess(script.Scope{Keys: c.Demand().Keys, Credential: c.credential()}, c.Grant())
	}
}
