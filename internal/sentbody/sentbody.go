// Package sentbody holds a request's body only until the request has been answered.
// net/http keeps a request for as long as its reply streams, and so would keep the body.
package sentbody

import (
	"bytes"
	"errors"
	"io"
	"sync"
)

// small is the size up to which a body is not worth letting go. net/http sends a bytes.Reader in one write with its headers.
const small = 16 << 10

var errDropped = errors.New("the request has been answered, and cannot be sent again")

// Body can be read any number of times, until it is dropped.
type Body struct {
	mu   sync.Mutex
	data []byte
}

// New returns a body of at least one byte.
func New(data []byte) *Body { return &Body{data: data} }

// Open suits http.Request.GetBody.
func (b *Body) Open() (io.ReadCloser, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.data == nil:
		return nil, errDropped
	case len(b.data) <= small:
		return io.NopCloser(bytes.NewReader(b.data)), nil
	}
	return &reader{rest: b.data}, nil
}

// Drop lets the bytes go, once the readers that are open have ended. A nil body has nothing to drop.
func (b *Body) Drop() {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.data = nil
}

type reader struct {
	mu   sync.Mutex
	rest []byte
}

func (r *reader) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	if len(r.rest) > 0 {
		return n, nil
	}
	r.rest = nil // an empty slice would still point into the bytes
	return n, io.EOF
}

func (r *reader) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.rest = nil
	return nil
}
