package upstream

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/throttle"
)

// call is one HTTP call and the permit that pays for it. Failures to tell Redis
// about it are dropped: the reply is worth more, and the next call meets the outage.
type call struct {
	ctx     context.Context
	dialect Dialect
	// task is the permit of the task that makes the call, and inTask is set if that is of the same policy.
	task   *feedback.Call
	inTask bool
	payer  *feedback.Call
	// release frees the context, if that is the call's own.
	release context.CancelFunc

	mu sync.Mutex
	// meter is nil if the reply's usage is not this call's.
	meter *meter
	// unjudged is a 2xx whose body may yet say otherwise, and seen is as much of that as matters.
	unjudged *http.Response
	seen     excerpt
	ended    bool
	// unbilled is set if the API surely has not carried the call out.
	unbilled bool
	// hidden is the error that the body has turned out to hold.
	hidden error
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

// judge passes a reply's meaning to the fleet, and to the task.
func (c *call) judge(reply Reply) {
	if kind := kindOf(reply); kind != "" {
		_ = c.payer.Refuse(c.ctx, feedback.Refusal{Kind: kind, Wait: reply.Wait, Reason: reply.Reason, Quota: reply.Quota})
	} else if reply.Class != Transient {
		c.payer.Accept()
	}
	// Another policy's call that is told to slow down goes again by itself.
	if c.task != nil && c.task != c.payer && (c.inTask || reply.Class != SlowDown) {
		c.task.Adopt(c.payer)
	}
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

// end judges a 2xx by its body, and settles the call's usage. err is what cut the body short, if anything did.
func (c *call) end(err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return c.hidden
	}
	c.ended = true
	if c.unjudged != nil && err != nil {
		c.judgeCut(err)
	} else if c.unjudged != nil {
		reply := c.dialect.Read(c.unjudged.StatusCode, c.unjudged.Header, c.seen.bytes())
		// A task must not take such a body for an answer. A stream's reader sees its error event.
		c.judge(reply)
		if c.inTask && reply.Class >= SlowDown && !c.seen.stream {
			c.hidden = &throttle.CooldownError{Wait: reply.Wait, Reason: reply.Reason}
		}
	}
	if c.meter != nil {
		used := c.meter.total()
		for unit, n := range used {
			if c.dialect.Usage.NoRefund {
				used[unit] = max(n, c.payer.Request().Cost[unit])
			}
		}
		c.payer.Settle(used)
	}
	c.settleSpend(err != nil)
	if c.payer != c.task {
		_ = c.payer.Done(c.ctx)
	}
	return c.hidden
}

// watch ends the call with its body, or with its context if the body is dropped.
func (c *call) watch(body io.ReadCloser) io.ReadCloser {
	return &watched{body, c, context.AfterFunc(c.ctx, func() { _ = c.end(c.ctx.Err()) })}
}

type watched struct {
	io.ReadCloser
	call *call
	stop func() bool
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	c := w.call
	c.mu.Lock()
	if c.meter != nil {
		c.meter.feed(p[:n])
	}
	if c.unjudged != nil {
		c.seen.add(p[:n])
	}
	c.mu.Unlock()
	if errors.Is(err, io.EOF) {
		return n, cmp.Or(c.end(nil), err)
	}
	if err != nil {
		_ = c.end(err)
	}
	return n, err
}

func (w *watched) Close() error {
	if w.call.release != nil {
		defer w.call.release()
	}
	defer func() { _ = w.call.end(nil) }()
	w.stop()
	return w.ReadCloser.Close()
}

// hasChoice reports whether another member of a pool could take the call.
func (c *call) hasChoice() bool {
	return len(c.payer.Limiter().Spec().Pool) > 1 && c.payer.Request().Member == ""
}
