package upstream

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/usage"
)

// maxBodyBytes is the largest request that is read for an estimate.
const maxBodyBytes = 64 << 20

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

func closeBody(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
}

func mayBeJSON(req *http.Request) bool {
	kind := req.Header.Get("Content-Type")
	return kind == "" || strings.Contains(kind, "json")
}

// readable returns a request's body, or nil if that is too large, and a request that can still send it.
func readable(req *http.Request) (*http.Request, []byte, error) {
	if !hasBody(req) || req.ContentLength > maxBodyBytes {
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
	setBody(again, body)
	return again, body, nil
}

func setBody(req *http.Request, body []byte) {
	req.Body, req.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
}

// askForUsage has a stream end in its usage, where the provider sends that only on request and the call has a price.
func (t *Transport) askForUsage(req *http.Request) (_ *http.Request, asked bool, err error) {
	spec := line.Of(t.Limiter).Spec()
	if len(spec.Prices) == 0 || spec.ChargeReserved || t.Dialect.hidesUsage == nil || !t.Dialect.hidesUsage(req.URL) {
		return req, false, nil
	}
	mayRepeat := req.GetBody != nil
	req, body, err := readable(req)
	if err != nil {
		return nil, false, err
	}
	asking := usage.AskFor(body)
	if asking != nil {
		setBody(req, asking)
		req.Header.Del("Content-Length")
	}
	if !mayRepeat {
		req.GetBody = nil
	}
	return req, asking != nil, nil
}

type joined struct {
	io.Reader
	io.Closer
}
