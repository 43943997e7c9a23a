package upstream

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/throttle"
)

// call is one HTTP call and the permits that pay for it. Failures to tell Redis
// about it are dropped: the reply is worth more, and the next call meets the outage.
type call struct {
	ctx context.Context
	// task is the permit of the task that makes the call; claimed, if it pays.
	task    *feedback.Call
	claimed bool
	// own pays for what the task's permit does not.
	own *feedback.Call

	mu    sync.Mutex
	meter *meter
	ended bool
}

var refusals = map[Class]feedback.RefusalKind{SlowDown: feedback.TooFast, QuotaSpent: feedback.QuotaSpent, Blocked: feedback.Blocked}

// denied is the error for a call that cannot go in time.
func denied(limiter *line.Line, r limit.Request, p script.Probe) error {
	switch p.Verdict {
	case script.TooLarge:
		return new(throttle.CostError(limiter.Spec().Excess(r.Cost, p)))
	case script.Overflow:
		return throttle.ErrQueueFull
	default:
		return &throttle.DeniedError{Probe: throttle.Probe{
			Limit: p.Limit, Remaining: p.Remaining, Capacity: p.Capacity, RetryAfter: p.Wait, ResetAfter: p.ResetAfter,
		}}
	}
}

// hear passes a reply's meaning to the fleet.
func (c *call) hear(reply Reply) {
	payer := c.own
	if c.claimed {
		payer = c.task
	}
	if kind, refused := refusals[reply.Class]; refused {
		_ = payer.Refuse(c.ctx, feedback.Refusal{Kind: kind, Wait: reply.Wait, Reason: reply.Reason})
		if c.task != nil {
			c.task.Adopt(payer)
		}
	} else if reply.Class != Transient {
		payer.Accept()
	}
	quotas := make([]feedback.Allowance, len(reply.Allowances))
	for i, q := range reply.Allowances {
		quotas[i] = feedback.Allowance(q)
	}
	_ = payer.Report(c.ctx, quotas)
	if c.claimed && c.own != nil {
		_ = c.own.Report(c.ctx, quotas)
	}
}

// end settles the call's usage, each unit on the permit that was charged for it.
func (c *call) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return
	}
	c.ended = true
	for unit, n := range c.meter.total() {
		payer := c.own
		if c.claimed && (c.own == nil || !names(c.own, unit)) {
			payer = c.task
		}
		payer.Settle(throttle.Cost{unit: n})
	}
	if c.own != nil {
		_ = c.own.Done(c.ctx)
	}
}

func names(p *feedback.Call, unit string) bool {
	_, ok := p.Request().Cost[unit]
	return ok
}

// watch ends the call with its body, or with its context if the body is dropped.
func (c *call) watch(body io.ReadCloser) io.ReadCloser {
	return &watched{body, c, context.AfterFunc(c.ctx, c.end)}
}

type watched struct {
	io.ReadCloser
	call *call
	stop func() bool
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	w.call.mu.Lock()
	w.call.meter.feed(p[:n])
	w.call.mu.Unlock()
	if errors.Is(err, io.EOF) {
		w.call.end()
	}
	return n, err
}

func (w *watched) Close() error {
	defer w.call.end()
	w.stop()
	return w.ReadCloser.Close()
}
