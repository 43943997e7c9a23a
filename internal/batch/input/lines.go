package input

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const mostRowBytes = 64 << 20

var (
	errTooLong = errors.New("the row is larger than 64 MiB")
	errNotUTF8 = errors.New("the row is not UTF-8 text: save the file as UTF-8, or name its encoding, as in --encoding windows-1252")
)

// text reads what a byte-order mark says, or else an encoding, where nil is UTF-8.
func text(r io.Reader, e encoding.Encoding) io.Reader {
	// UTF-8's own decoder would hide the bytes that are none.
	if e == nil || e == unicode.UTF8 {
		e = encoding.Nop
	}
	return transform.NewReader(r, unicode.BOMOverride(e.NewDecoder()))
}

// lines reads lines that end in LF, CRLF or CR, and counts them.
type lines struct {
	in     *bufio.Reader
	number int
}

func newLines(r io.Reader) *lines { return &lines{in: bufio.NewReaderSize(r, 64<<10)} }

// next returns a line without its ending. One that is too long is skipped, with errTooLong.
func (l *lines) next() ([]byte, error) {
	var line []byte
	size := 0
	for ended := false; !ended; {
		if _, err := l.in.Peek(1); errors.Is(err, io.EOF) && size > 0 {
			break
		} else if err != nil {
			return nil, err
		}
		chunk, _ := l.in.Peek(l.in.Buffered())
		if end := bytes.IndexAny(chunk, "\r\n"); end >= 0 {
			chunk, ended = chunk[:end], true
		}
		size += len(chunk)
		if size <= mostRowBytes {
			line = append(line, chunk...)
		}
		_, _ = l.in.Discard(len(chunk)) // these bytes are buffered
		if ended {
			l.skipEnding()
		}
	}
	l.number++
	if size > mostRowBytes {
		return nil, errTooLong
	}
	return line, nil
}

func (l *lines) skipEnding() {
	ending, _ := l.in.Peek(2)
	if string(ending) == "\r\n" {
		_, _ = l.in.Discard(1)
	}
	_, _ = l.in.Discard(1)
}

// notUTF8 refuses a whole file, whose other rows would be as wrong.
func notUTF8(line int) error { return notUTF8At("line", line) }

func notUTF8At(unit string, number int) error {
	return fmt.Errorf(`%s %d is not UTF-8 text. Save the file as "CSV UTF-8" or UTF-8, or name its encoding: Excel's plain CSV is often --encoding windows-1252`, unit, number)
}
