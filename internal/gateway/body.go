package gateway

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

const (
	// bodyStall is how long a client may send nothing of a body.
	bodyStall = 30 * time.Second
	// smallUpload is the largest upload that is kept in memory.
	smallUpload = 256 << 10
	// uploadsOnDisk is how many of the largest uploads a gateway has room for.
	uploadsOnDisk = 8
)

// metered is a request's body, counted against its own bound and the process's as it arrives.
type metered struct {
	r *request
	// The body may have maxBytes, as the config's setting says. All bodies that share the counter may have room together.
	setting        string
	maxBytes, room int64
	counter        *counter
	read           atomic.Int64
}

func (m *metered) check(size, more int64) error {
	if size > m.maxBytes {
		return refuse(http.StatusRequestEntityTooLarge, "the body is larger than the gateway's %s, %d", m.setting, m.maxBytes)
	}
	if more > 0 && !m.counter.take(more, m.room) {
		return refuse(http.StatusServiceUnavailable, "the bodies that wait in this gateway fill its %d bytes", m.room)
	}
	return nil
}

// announced refuses a body by its length, before any of it is read.
func (m *metered) announced() error {
	size := max(m.r.ContentLength, 0)
	err := m.check(size, size)
	if err == nil {
		m.counter.give(size)
	}
	return err
}

func (m *metered) Read(p []byte) (int, error) {
	_ = http.NewResponseController(m.r.w).SetReadDeadline(time.Now().Add(bodyStall)) // the server lifts it at the body's end
	n, err := m.r.Body.Read(p)
	if refused := m.check(m.read.Load()+int64(n), int64(n)); refused != nil {
		return 0, refused
	}
	m.read.Add(int64(n))
	if err != nil && !errors.Is(err, io.EOF) {
		return n, refuse(http.StatusBadRequest, "the body was cut short, or stalled for %s", bodyStall)
	}
	return n, err
}

func (m *metered) free() { m.counter.give(m.read.Swap(0)) }

// readBody returns a whole body, which counts until the request is released.
func (g *Gateway) readBody(r *request) ([]byte, error) {
	if r.ContentLength == 0 {
		return nil, nil
	}
	most := min(r.bounds.MaxBody, r.bounds.MaxWaitingBytes)
	m := &metered{r: r, setting: "max_body_bytes", maxBytes: most, room: r.bounds.MaxWaitingBytes, counter: &g.inMemory}
	if err := m.announced(); err != nil {
		return nil, err
	}
	release := r.release
	r.release = func() {
		m.free()
		release()
	}
	return io.ReadAll(m)
}

// isUpload reports whether a body is passed on as it arrives, since nothing in it says what the call costs.
func (r *request) isUpload() bool {
	kind := strings.ToLower(r.Header.Get("Content-Type"))
	// fetch and curl give a body these two types by default.
	unnamed := kind == "" || strings.HasPrefix(kind, "text/plain") || strings.HasPrefix(kind, "application/x-www-form-urlencoded")
	mayBeJSON := unnamed || strings.Contains(kind, "json") && !strings.Contains(kind, "jsonl") && !strings.Contains(kind, "ndjson")
	return !mayBeJSON && (r.ContentLength < 0 || r.ContentLength > min(smallUpload, r.bounds.MaxBody, r.bounds.MaxUpload))
}
