package httptask

import (
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/sluice/sluice/internal/secret"
)

// legible makes calls so that a key which a reply quotes can be found in it. A reply
// is never left compressed, and a range of one never begins or ends within a key.
type legible struct {
	next      http.RoundTripper
	endpoints *Endpoints
}

func (l legible) RoundTrip(req *http.Request) (*http.Response, error) {
	longest := l.endpoints.longestSecret()
	if longest == 0 {
		return l.next.RoundTrip(req)
	}
	if !asksForBytes(req.Header) {
		return l.decoded(req)
	}
	wanted, single := parseRange(req.Header)
	req = req.Clone(req.Context())
	if single && req.Method == http.MethodGet && req.ContentLength == 0 {
		req.Header.Set("Range", wanted.widened(int64(longest*secret.LongestEscape)).String())
		resp, err := l.decoded(req)
		if err != nil || resp.StatusCode != http.StatusPartialContent || wanted.cut(resp, l.endpoints.SecretsFor(resp.Request.Context())) {
			return resp, err
		}
		_ = resp.Body.Close()
		req = req.Clone(req.Context())
	}
	// The whole of a reply is a lawful answer to any Range.
	req.Header.Del("Range")
	return l.decoded(req)
}

// decoded makes a call, and undoes any compression that net/http has left. Part of a compressed reply cannot be decoded.
func (l legible) decoded(req *http.Request) (*http.Response, error) {
	resp, err := l.next.RoundTrip(req)
	if err != nil || !isEncoded(resp.Header) || resp.ContentLength == 0 || req.Method == http.MethodHead || resp.StatusCode == http.StatusPartialContent {
		return resp, err
	}
	var plain io.Reader
	switch encoding := strings.ToLower(resp.Header.Get("Content-Encoding")); encoding {
	case "gzip", "x-gzip":
		plain, err = gzip.NewReader(resp.Body)
	case "deflate":
		plain, err = zlib.NewReader(resp.Body)
	default:
		err = fmt.Errorf("the encoding %.20q was not asked for", encoding)
	}
	if err != nil {
		_ = resp.Body.Close()
		return nil, fmt.Errorf("decoding the reply: %w", err)
	}
	resp.Header.Del("Content-Encoding")
	resp.Header.Del("Content-Length")
	resp.ContentLength = -1
	ReadThrough(resp, plain)
	return resp, nil
}

func isEncoded(header http.Header) bool {
	encoding := header.Get("Content-Encoding")
	return encoding != "" && !strings.EqualFold(encoding, "identity")
}

// ReadThrough has a reply's body read from a reader that draws on it.
func ReadThrough(resp *http.Response, r io.Reader) {
	resp.Body = struct {
		io.Reader
		io.Closer
	}{r, resp.Body}
}
