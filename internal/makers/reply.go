package makers

import (
	"bytes"
	"io"
	"mime"
	"net/http"

	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/throttle"
)

// maxStart is how much of a reply is searched for IDs.
const maxStart = 64 << 10

// Watch returns a reader of a good reply's body that remembers what the reply has made, before its caller can know of that.
func Watch(l *line.Line, resp *http.Response) io.Reader {
	if len(l.Spec().Pool) < 2 || storesNothing.MatchString(resp.Request.URL.Path) {
		return resp.Body
	}
	kind, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type")) // with no type, nothing is looked for
	if kind != "application/json" && kind != "text/event-stream" {
		return resp.Body
	}
	return &watched{line: l, request: resp.Request, body: resp.Body, isStream: kind == "text/event-stream"}
}

type watched struct {
	line     *line.Line
	request  *http.Request
	body     io.Reader
	isStream bool

	started bool
	// start has been read from the body and not passed on yet, and err is what followed it.
	start []byte
	err   error
}

func (w *watched) Read(p []byte) (int, error) {
	if !w.started {
		w.started = true
		w.readStart(p)
		run(w.line, throttle.MemberOf(w.request.Context()), madeIn(w.json(), w.request.Method == http.MethodGet), mostKept)
	}
	if len(w.start) > 0 {
		n := copy(p, w.start)
		w.start = w.start[n:]
		return n, nil
	}
	w.start = nil
	if w.err != nil {
		return 0, w.err
	}
	return w.body.Read(p)
}

// readStart reads up to maxStart bytes, or a stream's first line of data.
func (w *watched) readStart(buffer []byte) {
	for w.err == nil && len(buffer) > 0 && len(w.start) < maxStart && (!w.isStream || !bytes.Contains(w.json(), []byte("\n"))) {
		var n int
		n, w.err = w.body.Read(buffer)
		w.start = append(w.start, buffer[:n]...)
	}
}

// json returns the start from where its JSON begins.
func (w *watched) json() []byte {
	if !w.isStream {
		return w.start
	}
	_, data, _ := bytes.Cut(w.start, []byte("data:"))
	return data
}
