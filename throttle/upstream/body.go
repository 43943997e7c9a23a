package upstream

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// maxBodyBytes is the largest request that is read for an estimate.
const maxBodyBytes = 64 << 20

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

func closeBody(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
}

// readable returns a JSON request's body, and a request that can still send it.
func readable(req *http.Request) (*http.Request, []byte, error) {
	kind := req.Header.Get("Content-Type")
	if !hasBody(req) || req.ContentLength > maxBodyBytes || kind != "" && !strings.Contains(kind, "json") {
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
