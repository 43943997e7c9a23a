package usage

import (
	"bufio"
	"bytes"
	"io"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/prompt"
)

// AskFor returns the body of an OpenAI stream's request with the option that has the stream end in its usage.
// It returns nil for a request that is no stream, or that has the option already.
func AskFor(body []byte) []byte {
	const option = `{"include_usage":true}`
	options := prompt.Field(body, "stream_options")
	if prompt.Field(body, "stream").Type != gjson.True || options.Get("include_usage").Type == gjson.True {
		return nil
	}
	if !options.Exists() {
		start := bytes.IndexByte(body, '{') + 1
		return slices.Concat(body[:start], []byte(`"stream_options":`+option+","), body[start:])
	}
	joined := gjson.Get("["+options.Raw+","+option+"]", "@join").Raw
	return slices.Concat(body[:options.Index], []byte(joined), body[options.Index+len(options.Raw):])
}

// maxUsageEventBytes is the largest event that may be the one with the usage.
const maxUsageEventBytes = 16 << 10

// Withhold returns an event stream without the event that AskFor has added to it.
func Withhold(stream io.Reader) io.Reader {
	return &withholder{lines: bufio.NewReaderSize(stream, maxUsageEventBytes)}
}

type withholder struct {
	lines *bufio.Reader
	// ready is what may be passed on. dropping is set from the usage's line to the end of its event.
	ready    []byte
	dropping bool
	err      error
}

func (w *withholder) Read(p []byte) (int, error) {
	n := 0
	// Once it has something to give, it takes only the lines that have arrived whole.
	for n < len(p) && (len(w.ready) > 0 || w.err == nil && (n == 0 || w.hasLine())) {
		if len(w.ready) == 0 {
			w.nextLine()
		}
		copied := copy(p[n:], w.ready)
		n, w.ready = n+copied, w.ready[copied:]
	}
	if len(w.ready) > 0 {
		return n, nil
	}
	return n, w.err
}

func (w *withholder) hasLine() bool {
	arrived, _ := w.lines.Peek(w.lines.Buffered()) // what is buffered cannot fail
	return bytes.IndexByte(arrived, '\n') >= 0
}

func (w *withholder) nextLine() {
	line, err := w.lines.ReadSlice('\n')
	if err != bufio.ErrBufferFull { //nolint:errorlint // bufio returns this one as it is
		w.err = err
	}
	switch {
	case err == nil && isUsageOnly(line):
		w.dropping = true
	case w.dropping && len(bytes.TrimSpace(line)) == 0:
		w.dropping = false
	default:
		w.ready, w.dropping = line, false
	}
}

func isUsageOnly(line []byte) bool {
	data, isData := bytes.CutPrefix(line, []byte("data:"))
	return isData && gjson.GetBytes(data, "usage").IsObject() && !gjson.GetBytes(data, "choices.0").Exists() && !gjson.GetBytes(data, "error").Exists()
}
