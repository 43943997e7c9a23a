package upstream

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"

	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/usage"
)

// outcome is how one call has begun to end: with a reply or with an error, and what that means. The call is settled with its body.
type outcome struct {
	resp  *http.Response
	err   error
	reply Reply
	// expired is the call's.
	expired bool
}

// wire follows a request to its connection.
type wire struct{ traced, written atomic.Bool }

func (w *wire) trace() *httptrace.ClientTrace {
	return &httptrace.ClientTrace{
		GetConn:          func(string) { w.traced.Store(true) },
		WroteHeaderField: func(string, []string) { w.written.Store(true) },
	}
}

// mayHaveSent reports whether a byte of a request that failed may have been written.
// A transport of another kind than net/http's may not trace, and then only its error can tell.
func (w *wire) mayHaveSent(base http.RoundTripper, err error) bool {
	if _, standard := base.(*http.Transport); standard || w.traced.Load() {
		return w.written.Load()
	}
	failure, _ := errors.AsType[*net.OpError](err)
	return failure == nil || failure.Op != "dial"
}

// send makes one call. req is the call's own copy.
func (t *Transport) send(c *call, req *http.Request) outcome {
	base := t.Base
	if base == nil {
		base = http.DefaultTransport
	}
	var w wire
	req = req.WithContext(httptrace.WithClientTrace(req.Context(), w.trace()))
	// The base then asks for gzip itself, and decodes it, so the usage and any error can be read.
	req.Header.Del("Accept-Encoding")
	if req.Header.Get("Idempotency-Key") != "" || req.Header.Get("X-Idempotency-Key") != "" {
		req.GetBody = nil // or the base would repeat it after a cut, unseen by the limiter
	}
	c.request = &http.Request{Header: req.Header, URL: req.URL}
	req, copied, askedForUsage, err := t.askForUsage(req)
	if err != nil {
		return c.fail(err)
	}
	resp, err := base.RoundTrip(req)
	copied.Drop()
	c.sent = err == nil || w.mayHaveSent(base, err)
	if err != nil {
		return c.fail(err)
	}
	o := c.receive(req, resp)
	if o.err == nil && askedForUsage && isStream(resp.Header) {
		resp.Body, resp.ContentLength = joined{usage.Withhold(resp.Body), resp.Body}, -1
		resp.Header.Del("Content-Length")
	}
	return o
}

// fail ends a call that got no reply.
func (c *call) fail(err error) outcome {
	o := outcome{err: err}
	if !c.sent && c.hasChoice() && c.ctx.Err() == nil {
		// A call that never reached its member is not at fault, and another member may take it.
		o.reply = Reply{Class: SlowDown, Down: true, Reason: "the connection failed"}
		c.judge(o.reply)
	} else {
		c.judgeCut(err)
	}
	_ = c.end(err)
	if c.release != nil {
		c.release()
	}
	return o
}

// readStart reads as much of a reply's body as its meaning should wait for. whole is set if that is all of it.
// If the read fails, the caller meets the error when it reads on.
func (c *call) readStart(resp *http.Response) (start []byte, whole bool) {
	isSmall := !c.seen.stream && (resp.ContentLength > 0 && resp.ContentLength <= maxErrorBytes || resp.Body == http.NoBody)
	// A reply that was compressed has no length, and a refusal in it must be known before it is passed on.
	mayBeRefusal := resp.ContentLength < 0 && isJSON(resp.Header) && c.seen.most > maxErrorBytes
	if resp.StatusCode == http.StatusSwitchingProtocols || resp.StatusCode/100 == 2 && !isSmall && !mayBeRefusal {
		return nil, false
	}
	start, err := io.ReadAll(io.LimitReader(resp.Body, maxErrorBytes))
	return start, err == nil && (isSmall || len(start) < maxErrorBytes)
}

// receive reads what a reply means. An error or a small answer is read at once, and any other body as the caller reads it.
func (c *call) receive(req *http.Request, resp *http.Response) outcome {
	c.status, c.reads = resp.StatusCode, req.Method == http.MethodGet || req.Method == http.MethodHead || req.Method == ""
	options := line.CallOptionsOf(c.ctx)
	c.seen = c.dialect.newExcerpt(resp, options.HoldsFiles)
	c.meter = usage.MeterFor(c.payer.Limiter().Spec(), c.payer.Request(), c.dialect.Usage.fields(), c.seen.stream)
	if options.SettledApart {
		c.meter = usage.NewMeter(usage.Options{Stream: c.seen.stream})
	}
	c.owesAnswer = c.dialect.owesAnswer(targetOf(req), resp.StatusCode)
	if c.owesAnswer && (c.seen.stream || strings.HasSuffix(req.URL.Path, ":streamGenerateContent")) {
		c.meter.LookForEnd()
	}
	start, whole := c.readStart(resp)
	if !whole && resp.StatusCode/100 == 2 {
		c.reply, c.unjudged = c.dialect.readHeader(resp.Header), resp
	}
	c.feed(start, whole)
	reply := c.reply
	if c.unjudged == nil {
		h := heard{status: resp.StatusCode, header: resp.Header, body: start}
		reply = c.withAnswer(c.dialect.read(h), h)
	}
	c.report(reply)
	if c.unjudged == nil {
		c.judge(reply)
	}
	reply, expired, noAnswer := c.reply, c.expired, c.bodyErr
	if resp.StatusCode == http.StatusSwitchingProtocols {
		_ = c.end(nil) // the body is now a connection, which must stay writable
	} else {
		rest := c.watch(resp.Body)
		resp.Body = joined{io.MultiReader(bytes.NewReader(start), rest), rest}
	}
	if noAnswer != nil {
		_ = resp.Body.Close()
		return outcome{err: noAnswer, reply: reply}
	}
	return outcome{resp: resp, reply: reply, expired: expired}
}
