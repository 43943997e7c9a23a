package upstream

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/throttle"
)

const (
	// mostBodyBytes is the largest request that is read for an estimate.
	mostBodyBytes = 64 << 20
	// mostTries bounds how often a refused call is sent again outside a task.
	mostTries = 8
)

// Transport is an http.RoundTripper that paces calls with a limiter, and tells
// the limiter what the API answers. Give it to a vendor's SDK, and turn the
// SDK's own retries off. Replies pass through unbuffered; the call ends, and
// its usage is settled, when the body has been read or closed.
//
// In a task throttled by the same policy, the first call uses the task's permit,
// and pays for any tokens or model that the task did not name. If it would have
// to wait for those, or the API refuses it, it returns an error; the handler
// returns that, and the task is deferred. Later calls wait for their own permits.
//
// Outside a task a call waits for its turn, and when told to slow down it waits
// and goes again, up to 8 times. Any other refusal is returned as it came.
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
	for try := 1; ; try++ {
		c, err := t.admit(req.Context(), limit.Request(wanted))
		if err != nil {
			closeBody(req)
			return nil, err
		}
		resp, reply, err := t.send(c, req)
		if err != nil || reply.Class < SlowDown {
			return resp, err
		}
		if c.task != nil {
			_ = resp.Body.Close()
			return nil, &throttle.CooldownError{Wait: reply.Wait, Reason: reply.Reason}
		}
		hasBody := req.Body != nil && req.Body != http.NoBody
		if reply.Class != SlowDown || try == mostTries || hasBody && req.GetBody == nil {
			return resp, nil
		}
		_ = resp.Body.Close()
		if req = req.WithContext(req.Context()); hasBody {
			if req.Body, err = req.GetBody(); err != nil {
				return nil, err
			}
		}
	}
}

func closeBody(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
}

// readable returns a JSON request's body, and a request that can still send it.
func readable(req *http.Request) (*http.Request, []byte, error) {
	kind := req.Header.Get("Content-Type")
	if req.Body == nil || req.Body == http.NoBody || req.ContentLength > mostBodyBytes || kind != "" && !strings.Contains(kind, "json") {
		return req, nil, nil
	}
	var read bytes.Buffer
	read.Grow(int(max(req.ContentLength, 0)) + bytes.MinRead)
	if _, err := read.ReadFrom(io.LimitReader(req.Body, mostBodyBytes+1)); err != nil {
		closeBody(req)
		return nil, nil, fmt.Errorf("reading the request's body: %w", err)
	}
	body, again := read.Bytes(), req.WithContext(req.Context())
	if len(body) > mostBodyBytes {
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
	resp, err := base.RoundTrip(req.WithContext(c.ctx))
	if err != nil {
		c.end()
		return nil, Reply{}, err
	}
	var start []byte
	if resp.StatusCode >= http.StatusBadRequest {
		// If this fails, the caller meets the error when it reads on.
		start, _ = io.ReadAll(io.LimitReader(resp.Body, mostErrorBytes))
		resp.Body = joined{io.MultiReader(bytes.NewReader(start), resp.Body), resp.Body}
	}
	reply := t.Dialect.Read(resp.StatusCode, resp.Header, start)
	c.hear(reply)
	if resp.StatusCode == http.StatusSwitchingProtocols {
		c.end() // the body is now a connection, which must stay writable
	} else {
		resp.Body = c.watch(resp.Body)
	}
	return resp, reply, nil
}
