package upstream

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/sentbody"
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
	again.Body, again.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	again.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	return again, body, nil
}

// askForUsage has a stream end in its usage, where the provider sends that only on request and the call has a price.
// copied is the body that the request then has, if that is not its sender's own.
func (t *Transport) askForUsage(req *http.Request) (_ *http.Request, copied *sentbody.Body, asked bool, err error) {
	spec := line.Of(t.Limiter).Spec()
	hidesUsage := t.Dialect.hidesUsage != nil && t.Dialect.hidesUsage(req.URL)
	if len(spec.Prices) == 0 || spec.ChargeReserved || !hidesUsage || line.CallOptionsOf(req.Context()).LeavesBody {
		return req, nil, false, nil
	}
	mayRepeat := req.GetBody != nil
	req, body, err := readable(req)
	if err != nil || len(body) == 0 {
		return req, nil, false, err
	}
	asking := usage.AskFor(body)
	if asking != nil {
		body = asking
		req.Header.Del("Content-Length")
	}
	copied = sentbody.New(body)
	req.Body, err = copied.Open()
	req.ContentLength, req.GetBody = int64(len(body)), nil
	if mayRepeat {
		req.GetBody = copied.Open
	}
	return req, copied, asking != nil, err
}

type joined struct {
	io.Reader
	io.Closer
}
