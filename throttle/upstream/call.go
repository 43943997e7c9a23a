package upstream

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"sync"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/internal/secret"
	"github.com/sluice/sluice/internal/usage"
)

// call is one HTTP call and the permit that pays for it. A failure to tell Redis what
// its reply means is dropped: the reply is worth more, and the next call meets the outage.
type call struct {
	// Its caller sets these.
	ctx   context.Context
	payer *feedback.Call
	// release frees the context, if that is the call's own.
	release context.CancelFunc
	// task is the permit of the task of this policy that makes the call, or nil. It may be the payer too.
	task *feedback.Call

	caller  caller
	dialect *Dialect
	// observe, if not nil, is told of the call's end.
	observe func(line.Outcome)
	// request is as it was sent.
	request *http.Request
	// fetched is nil unless the call's credential is from a token service. mayRenew is set if the request can go again with a new one.
	fetched  *fetched
	mayRenew bool
	// reads is set for a GET or a HEAD. The usage in its reply is other work's, such as a stored batch's.
	reads bool
	// owesAnswer is set if the reply is a success only with a whole answer in its body.
	owesAnswer bool

	mu sync.Mutex
	// sent is set if a byte of the request may have been written. status is 0 with no reply.
	sent   bool
	status int
	// reply is what the reply means, as far as that is known.
	reply Reply
	// expired is set if the reply only asks for a new credential, and so is no news to the fleet.
	expired bool
	meter   *usage.Meter
	// unjudged is a 2xx whose body may yet say otherwise, and seen is as much of that as matters.
	unjudged *http.Response
	seen     excerpt
	// reachedEnd is set once the reply's body has been read to its end.
	reachedEnd bool
	ended      bool
	// bodyErr is what its caller's reader gets in place of the body's end.
	bodyErr error
}

// kindOf says what a reply asks of the fleet, or is empty if it asks nothing.
func kindOf(r Reply) feedback.Kind {
	switch {
	case r.Class == SlowDown && r.Down:
		return feedback.Overloaded
	case r.Class == Transient && r.Down:
		return feedback.Down
	}
	return map[Class]feedback.Kind{SlowDown: feedback.RateLimited, QuotaSpent: feedback.QuotaSpent, Blocked: feedback.Blocked}[r.Class]
}

// report passes on what a reply's headers say of the quota.
func (c *call) report(reply Reply) {
	allowances := make([]feedback.Allowance, len(reply.Allowances))
	for i, a := range reply.Allowances {
		allowances[i] = feedback.Allowance(a)
	}
	_ = c.payer.Report(c.ctx, reply.Quota, allowances)
}

// judge passes a reply's meaning to the fleet, and to the caller.
func (c *call) judge(reply Reply) {
	if reply.Class != Accepted {
		reply.Reason = secret.Explain(reply.Reason, c.request, c.fetchedSecrets()...)
	}
	c.reply, c.expired = reply, c.renews(reply)
	if c.expired {
		return
	}
	if kind := kindOf(reply); kind != "" {
		_ = c.payer.Refuse(c.ctx, feedback.Refusal{Kind: kind, Wait: reply.Wait, Reason: reply.Reason, Quota: reply.Quota})
	} else if reply.Class != Transient && !c.mayPassElsewhere() {
		c.payer.Accept()
	}
	c.caller.heard(c, reply)
}

func (c *call) fetchedSecrets() []string {
	if c.fetched == nil {
		return nil
	}
	return c.fetched.Secrets
}

// judgeCut takes a call that got no whole reply as the API's failure, unless its caller ended it.
func (c *call) judgeCut(err error) {
	if errors.Is(err, context.Canceled) || errors.Is(c.ctx.Err(), context.Canceled) {
		return
	}
	// The error's own text may hold the URL, and so a key.
	reason := "the connection failed"
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() || c.ctx.Err() != nil {
		reason = "no reply in time"
	}
	c.judge(Reply{Class: Transient, Down: true, Reason: reason})
}

// feed takes the next bytes of the reply's body.
func (c *call) feed(chunk []byte, reachedEnd bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return
	}
	c.meter.Feed(chunk)
	if c.unjudged != nil {
		c.seen.add(chunk)
	}
	c.reachedEnd = c.reachedEnd || reachedEnd
}

// end judges a 2xx by its body, and settles the call. cut is what cut the body short, if anything did.
func (c *call) end(cut error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return c.bodyErr
	}
	c.ended = true
	if c.unjudged != nil && cut != nil {
		c.judgeCut(cut)
	} else if c.unjudged != nil {
		h := heard{status: c.status, header: c.unjudged.Header, body: c.seen.kept, unread: c.seen.large}
		c.judge(c.withAnswer(c.dialect.read(h), h))
	}
	saidNo := cut == nil && c.reply.Class > Accepted && c.bodyErr == nil
	if saidNo && c.unjudged != nil {
		c.bodyErr = c.caller.errorInBody(c.reply, c.seen.stream)
	}
	if c.status == 0 {
		c.payer.NoteUnanswered()
	}
	charge := c.settle(saidNo)
	if c.hasTasksPermit() {
		c.task.ReturnSlot()
	} else {
		_ = c.payer.Done(c.ctx) // the limiter keeps an ending that it cannot deliver
	}
	if c.observe != nil {
		c.observe(line.Outcome{
			Sent: c.sent, Accepted: c.reply.Class == Accepted, Final: c.reply.Class == Failed, Reason: c.reply.Reason, Spend: charge.Amount,
			Refused: !c.reply.Down && (c.reply.Class == SlowDown || c.reply.Class == QuotaSpent || c.reply.Class == Blocked),
		})
	}
	return c.bodyErr
}

// settle tells the permit what the call has used, and returns its charge. saidNo is set if the API's own words were an error.
func (c *call) settle(saidNo bool) price.Charge {
	var reading usage.Reading
	if c.meter != nil {
		reading = c.meter.Finish(c.reachedEnd)
	}
	limiter, request := c.payer.Limiter(), c.payer.Request()
	// The usage in a poll of a job is kept for that job.
	if (c.reads || limiter.Spec().IsBodiless(request)) && !limiter.Spec().IsPolls() {
		reading = c.withoutOtherWork(reading)
	}
	noteCached(limiter, request, reading.Amounts)
	isFree := c.dialect.isFree(request.Keys)
	maps.DeleteFunc(reading.Amounts, func(unit string, _ price.Quantity) bool { return isFree && price.IsTokens(unit) })
	used := c.forLimits(reading.Amounts, request.Cost)
	reading = reading.WithStatus(c.status, saidNo)
	reading.Unbilled = reading.Unbilled || !c.sent || isFree
	if !reading.Queued {
		reading.ID = ""
	}
	return c.payer.SettleCall(used, reading.Usage, reading.ID)
}

// withoutOtherWork takes out of what a poll has read the usage of the work that it asked about. That goes to
// the call which queued the work, if there was one. Tokens are never the poll's own.
func (c *call) withoutOtherWork(reading usage.Reading) usage.Reading {
	showsUsage := len(reading.Amounts) > 0 && reading.ID != "" && !reading.Partial
	wasQueued := showsUsage && c.payer.Limiter().SettlePolled(reading.ID, reading.Usage)
	own := price.Amounts{}
	for unit, amount := range reading.Amounts {
		if !price.IsTokens(unit) && !wasQueued {
			own[unit] = amount
		}
	}
	return usage.Reading{Usage: price.Usage{Amounts: own, SawEnd: true}}
}

// forLimits is what the limits are told that the call has used.
func (c *call) forLimits(read price.Amounts, charged limit.Cost) limit.Cost {
	used := read.RoundedUp()
	for unit, n := range charged {
		_, wasRead := used[unit]
		if !c.sent && !limit.IsBuiltIn(unit) {
			used[unit] = 0
		} else if wasRead && c.dialect.Usage.NoRefund && price.IsTokens(unit) {
			used[unit] = max(used[unit], n)
		}
	}
	return used
}

// refund gives back the permit of a call that is not made.
func (c *call) refund() {
	_ = c.payer.Refund(c.ctx) // the limiter keeps an ending that it cannot deliver
	if c.release != nil {
		c.release()
	}
}

// hasTasksPermit reports whether the payer is a task's, which ends with its handler and not with this call.
func (c *call) hasTasksPermit() bool { return c.payer == c.task }

// mayPassElsewhere reports whether the call was denied, or not found, in a way that another member's key or deployment might mend.
func (c *call) mayPassElsewhere() bool {
	isDenied := c.reply.Class == Failed && (c.status == http.StatusForbidden || c.status == http.StatusNotFound)
	return isDenied && c.hasChoice() && (c.task == nil || !c.task.Submits)
}

// hasChoice reports whether another member of a pool could take the call.
func (c *call) hasChoice() bool {
	return len(c.payer.Limiter().Spec().Pool) > 1 && c.payer.Request().Member == ""
}
