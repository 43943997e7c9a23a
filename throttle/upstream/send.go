package upstream

import (
	"bytes"
	"io"
	"net/http"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/secret"
)

// outgoing returns the request as it is to be sent.
func (t *Transport) outgoing(c *call, req *http.Request) *http.Request {
	member, ctx := c.payer.Grant().Member, c.ctx
	if member != "" {
		ctx = feedback.WithMember(ctx, member)
	}
	out := req.Clone(ctx)
	if t.Direct != nil {
		t.Direct(out, member)
		if out.Host == req.URL.Host {
			out.Host = out.URL.Host
		}
	}
	// The base then asks for gzip itself, and decodes it, so the usage and any error can be read.
	out.Header.Del("Accept-Encoding")
	if out.Header.Get("Idempotency-Key") != "" || out.Header.Get("X-Idempotency-Key") != "" {
		out.GetBody = nil // or the base would repeat it after a cut, unseen by the limiter
	}
	c.payer.Credential = line.Of(t.Limiter).UseCredential(member, secret.Of(out.Header, out.URL))
	return out
}

func (t *Transport) send(c *call, req *http.Request) (*http.Response, Reply, error) {
	base := t.Base
	if base == nil {
		base = http.DefaultTransport
	}
	req = t.outgoing(c, req)
	resp, err := base.RoundTrip(req)
	if err != nil {
		var reply Reply
		c.unbilled = !isBilled(0, err)
		if c.unbilled && c.hasChoice() && c.ctx.Err() == nil {
			// A call that never connected is not at fault, and another member may take it.
			reply = Reply{Class: SlowDown, Down: true, Reason: "the connection failed"}
			c.judge(reply)
		} else {
			c.judgeCut(err)
		}
		_ = c.end(nil)
		if c.release != nil {
			c.release()
		}
		return nil, reply, err
	}
	c.unbilled = !isBilled(resp.StatusCode, nil)
	// The usage in the reply to a GET is other work's, such as a stored batch's.
	if req.Method != http.MethodGet && req.Method != http.MethodHead && req.Method != "" {
		c.meter = t.Dialect.Usage.meter()
	}
	var start []byte
	stream := isStream(resp.Header)
	whole := resp.StatusCode/100 != 2 || !stream && resp.ContentLength > 0 && resp.ContentLength <= maxErrorBytes
	if whole && resp.StatusCode != http.StatusSwitchingProtocols {
		// If this fails, the caller meets the error when it reads on.
		start, err = io.ReadAll(io.LimitReader(resp.Body, maxErrorBytes))
		resp.Body = joined{io.MultiReader(bytes.NewReader(start), resp.Body), resp.Body}
	}
	reply := t.Dialect.Read(resp.StatusCode, resp.Header, start)
	reply.Reason = secret.Explain(reply.Reason, req)
	c.report(reply)
	if whole && (err == nil || resp.StatusCode/100 != 2) {
		c.judge(reply)
	} else {
		c.unjudged, c.seen.stream = resp, stream
	}
	if resp.StatusCode == http.StatusSwitchingProtocols {
		_ = c.end(nil) // the body is now a connection, which must stay writable
	} else {
		resp.Body = c.watch(resp.Body)
	}
	return resp, reply, nil
}
