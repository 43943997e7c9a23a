package upstream

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"regexp"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/prompt"
	"github.com/sluice/sluice/throttle"
)

// This file works out what a call may cost in money, and what it did.

func withCost(r throttle.Request, unit string, n int64) throttle.Request {
	if r.Cost == nil {
		r.Cost = throttle.Cost{}
	}
	r.Cost[unit] = n
	return r
}

// withSpend adds the most that a call with a body may cost.
func withSpend(spec *limit.Spec, r throttle.Request, body []byte) throttle.Request {
	price, known := spec.PriceOf(limit.Request(r))
	if !known && spec.HasBudget() {
		// With tokens and no spend, the limiter refuses it for want of a price.
		return withCost(r, InputTokens, r.Cost[InputTokens])
	}
	if !known {
		return r
	}
	size := prompt.Measure(body)
	return withCost(r, throttle.Spend, price.Most(prompt.MostInput(body), cmp.Or(size.Cap, price.MaxOutput)*size.Answers))
}

// streamEnd matches what the providers send once a stream's usage is final.
var streamEnd = regexp.MustCompile(`\[DONE\]|message_delta|response\.(completed|incomplete)|"finishReason"|"choices": ?\[\]`)

// isBilled reports whether a call may have been carried out, by its reply's status or by the error that it got instead.
func isBilled(status int, err error) bool {
	const cloudflareTimeout = 524
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" {
		return false
	}
	return status < 300 || status == http.StatusGatewayTimeout || status == cloudflareTimeout
}

// settleSpend charges a call for its usage. One whose usage is missing or cut short keeps its estimate.
func (c *call) settleSpend(cut bool) {
	r, spec := c.payer.Request(), c.payer.Limiter().Spec()
	if _, known := spec.PriceOf(r); !known {
		return
	}
	spend := r.Cost[limit.UnitSpend]
	if c.unbilled {
		spend = 0
	} else if c.meter != nil {
		final := !cut && (!c.seen.stream || streamEnd.Match(c.seen.bytes()))
		if used := spec.Spent(r, c.meter.total()); final || used > spend {
			spend = used
		}
	}
	c.payer.Settle(limit.Cost{limit.UnitSpend: spend})
}
