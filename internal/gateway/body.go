package gateway

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"time"
)

const (
	// bodyStall is how long a client may send nothing of a body.
	bodyStall = 30 * time.Second
	// smallUpload is the largest upload that is kept in memory.
	smallUpload = 256 << 10
	// uploadsOnDisk is how many of the largest uploads a gateway has room for.
	uploadsOnDisk = 8
	// usualBody is the size of body for which every client has room, whatever the others have sent.
	usualBody = 64 << 10
)

// metered is a request's body, counted against its own bound and the process's as it arrives.
type metered struct {
	r *request
	// The body may have maxBytes, as the config's setting says.
	setting  string
	maxBytes int64
	hold     *hold
	read     int64
}

func (m *metered) tooLarge() error {
	return refuse(http.StatusRequestEntityTooLarge, "the body is larger than the gateway's %s, %d", m.setting, m.maxBytes)
}

func (m *metered) noRoom() error {
	return refuse(http.StatusServiceUnavailable,
		"the bodies that wait in this gateway fill its %d bytes, or the part of them that one client or tenant may have", m.hold.size)
}

// announced refuses a body by its length, before any of it is read.
func (m *metered) announced() error {
	size := m.r.ContentLength
	if size > m.maxBytes {
		return m.tooLarge()
	}
	if size > 0 && !m.hold.wouldFit(size) {
		return m.noRoom()
	}
	return nil
}

func (m *metered) Read(p []byte) (int, error) {
	_ = http.NewResponseController(m.r.w).SetReadDeadline(time.Now().Add(bodyStall)) // the server lifts it at the body's end
	n, err := m.r.Body.Read(p)
	m.read += int64(n)
	switch {
	case m.read > m.maxBytes:
		return 0, m.tooLarge()
	case n > 0 && !m.hold.grow(int64(n)):
		return 0, m.noRoom()
	case err != nil && !errors.Is(err, io.EOF):
		return n, refuse(http.StatusBadRequest, "the body was cut short, or stalled for %s", bodyStall)
	}
	return n, err
}

// readBody returns a whole body, which counts until r.memory is released.
func (r *request) readBody() ([]byte, error) {
	if r.ContentLength == 0 {
		return nil, nil
	}
	m := &metered{r: r, setting: "max_body_bytes", maxBytes: min(r.bounds.MaxBody, r.bounds.MaxWaitingBytes), hold: r.memory}
	if err := m.announced(); err != nil {
		return nil, err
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
