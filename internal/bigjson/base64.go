package bigjson

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"strconv"
	"strings"
)

// ErrNotBase64 is for a string that is something else.
var ErrNotBase64 = errors.New("it is not base64")

// Base64 decodes the content of a JSON string, with its escapes as they were written. The string may be
// a data URL, whose type is returned, and may have either alphabet, line breaks, and no padding.
func Base64(content io.Reader) (decoded io.Reader, contentType string) {
	in := bufio.NewReaderSize(content, longString)
	const longestHead = 256
	start, _ := in.Peek(longestHead) // the next read meets any error
	if head, _, found := bytes.Cut(start, []byte(";base64,")); found && bytes.HasPrefix(head, []byte("data:")) {
		contentType = strings.ReplaceAll(string(head[len("data:"):]), `\/`, "/")
		_, _ = in.Discard(len(head) + len(";base64,")) // they have been read
	}
	return strict{base64.NewDecoder(base64.RawStdEncoding, &letters{in: in})}, contentType
}

// strict gives all of a decoder's complaints one error.
type strict struct{ io.Reader }

func (s strict) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if errors.As(err, new(base64.CorruptInputError)) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = ErrNotBase64
	}
	return n, err
}

// letters reads a string as the standard alphabet with no padding. The decoder skips line breaks.
type letters struct {
	in     *bufio.Reader
	padded bool
}

func (l *letters) Read(p []byte) (n int, err error) {
	for n < len(p) {
		var c byte
		if c, err = l.next(); err != nil {
			return n, err
		}
		switch {
		case c == '=' || c == '\n' || c == '\r':
			l.padded = l.padded || c == '='
			continue
		case l.padded:
			return n, ErrNotBase64
		case c == '-':
			c = '+'
		case c == '_':
			c = '/'
		}
		p[n] = c
		n++
	}
	return n, nil
}

// next returns a character with any escape undone.
func (l *letters) next() (byte, error) {
	c, err := l.in.ReadByte()
	if c != '\\' || err != nil {
		return c, err
	}
	c, _ = l.in.ReadByte()
	switch c {
	case '/':
		return c, nil
	case 'n', 'r':
		return '\n', nil
	case 'u':
		var digits [4]byte
		_, _ = io.ReadFull(l.in, digits[:]) // too few are no number
		if code, err := strconv.ParseUint(string(digits[:]), 16, 8); err == nil {
			return byte(code), nil
		}
	}
	return 0, ErrNotBase64
}
