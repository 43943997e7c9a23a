package upstream

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/secret"
	"github.com/sluice/sluice/throttle"
)

const (
	// maxBodyBytes is the largest request that is read for an estimate.
	maxBodyBytes = 64 << 20
	// maxTries bounds how often a refused call is sent again outside a task.
	maxTries = 8
)

// Transport is an http.RoundTripper that paces calls with a limiter, and tells
// the limiter what the API answers. Give it to a vendor's SDK, and turn the
// SDK's own retries off. Replies pass through unbuffered; the call ends, and
// its usage is settled, when the body has been read or closed.
//
// In a task throttled by the same policy, the first call uses the task's permit,
// and pays for any tokens or model that the task did not name. If it would have
// to wait for those, or the API refuses it, it returns an error; the handler
// returns that, and the task is deferred. Later calls stand in line with the task's
// tenant and priority, and defer it likewise if they cannot start within its timeout.
// After a 5xx or a failed connection, the handler's error counts as an attempt
// only if the API is not down.
//
// Outside a task a call stands in line, and when told to slow down it waits and
// goes again, up to 8 times. Any other bad reply is returned as it came.
type Transport struct {
	Limiter *throttle.Limiter
	Dialect Dialect
	// Base sends the calls. The default is http.DefaultTransport.
	Base http.RoundTripper
	// Tenant says whose a call is, outside a task. It may be nil.
	Tenant func(*http.Request) string
}

// RoundTrip implements http.RoundTripper.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	req, body, err := readable(req)
	if err != nil {
		return nil, err
	}
	wanted := t.Dialect.Describe(t.Limiter, req.URL.Path, body)
	if t.Tenant != nil {
		wanted.Tenant = t.Tenant(req)
	}
	credential := line.Of(t.Limiter).UseCredential(secret.Of(req.Header, req.URL))
	var history feedback.History
	for try := 1; ; try++ {
		c, err := t.admit(req.Context(), limit.Request(wanted))
		if err != nil {
			closeBody(req)
			return nil, err
		}
		if c.payer.Credential = credential; !c.inTask {
			c.payer.History = history
		}
		resp, reply, err := t.send(c, req)
		if err != nil || reply.Class < SlowDown {
			return resp, err
		}
		if c.inTask {
			_ = resp.Body.Close()
			return nil, &throttle.CooldownError{Wait: reply.Wait, Reason: reply.Reason}
		}
		var sitOut time.Duration
		history, sitOut, err = c.payer.Next(nil)
		hasBody := req.Body != nil && req.Body != http.NoBody
		if reply.Class != SlowDown || try == maxTries || hasBody && req.GetBody == nil || err != nil || outlasts(req.Context(), sitOut) {
			return resp, nil
		}
		_ = resp.Body.Close()
		if err := limit.Sleep(req.Context(), sitOut); err != nil {
			return nil, err
		}
		if req = req.WithContext(req.Context()); hasBody {
			if req.Body, err = req.GetBody(); err != nil {
				return nil, err
			}
		}
	}
}

// outlasts reports whether a wait would end after a context's deadline.
func outlasts(ctx context.Context, wait time.Duration) bool {
	deadline, ok := ctx.Deadline()
	return ok && wait > time.Until(deadline)
}

func closeBody(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
}

// readable returns a JSON request's body, and a request that can still send it.
func readable(req *http.Request) (*http.Request, []byte, error) {
	kind := req.Header.Get("Content-Type")
	if req.Body == nil || req.Body == http.NoBody || req.ContentLength > maxBodyBytes || kind != "" && !strings.Contains(kind, "json") {
		return req, nil, nil
	}
	var read bytes.Buffer
	read.Grow(int(max(req.ContentLength, 0)) + bytes.MinRead)
	if _, err := read.ReadFrom(io.LimitReader(req.Body, maxBodyBytes+1)); err != nil {
		closeBody(req)
		return nil, nil, fmt.Errorf("reading the request's body: %w", err)
	}
	body, again := read.Bytes(), req.WithContext(req.Context())
	if len(body) > maxBodyBytes {
		again.Body = joined{io.MultiReader(&read, req.Body), req.Body}
		return again, nil, nil
	}
	closeBody(req)
	again.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	again.Body = io.NopCloser(bytes.NewReader(body))
	return again, body, nil
}

type joined struct {
	io.Reader
	io.Closer
}

func (t *Transport) send(c *call, req *http.Request) (*http.Response, Reply, error) {
	base := t.Base
	if base == nil {
		base = http.DefaultTransport
	}
	if req = req.WithContext(c.ctx); req.Header.Get("Accept-Encoding") != "" {
		// The base then asks for gzip itself, and decodes it, so the usage and any error can be read.
		req.Header = req.Header.Clone()
		req.Header.Del("Accept-Encoding")
	}
	resp, err := base.RoundTrip(req)
	if err != nil {
		c.judgeCut(err)
		_ = c.end(nil)
		return nil, Reply{}, err
	}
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
	if c.report(reply); whole && (err == nil || resp.StatusCode/100 != 2) {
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
