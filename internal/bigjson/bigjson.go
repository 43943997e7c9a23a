// Package bigjson reads JSON whose strings may be too large for memory, such as a video in base64.
package bigjson

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
)

// longString is the length above which a string goes to the disk.
const longString = 32 << 10

// ErrTooLarge is for a text that needs more memory than it may have.
var ErrTooLarge = errors.New("the text is too large")

// Document is a text whose long strings are in a temporary file. The text need not be valid JSON.
type Document struct {
	// Short is the text with a mark in place of the content of each long string.
	Short []byte

	markPrefix string
	spool      *os.File
	// ends has where each long string ends in the spool.
	ends []int64
}

// Of returns the document of a text that is in memory already.
func Of(text []byte) *Document { return &Document{Short: text} }

// Read keeps up to inMemory bytes in memory, and up to onDisk in the file. The caller must close the document.
func Read(r io.Reader, inMemory, onDisk int64) (*Document, error) {
	d := &Document{markPrefix: "@" + rand.Text() + ":"}
	s := scanner{Document: d}
	in := bufio.NewReaderSize(r, longString)
	for {
		piece, err := in.ReadSlice('"')
		ended := errors.Is(err, io.EOF)
		if err == nil || ended || errors.Is(err, bufio.ErrBufferFull) {
			err = s.add(piece)
		}
		if int64(len(d.Short)) > inMemory || s.spooled > onDisk {
			err = ErrTooLarge
		}
		if err != nil {
			d.Close()
			return nil, err
		}
		if ended {
			s.endString()
			return d, nil
		}
	}
}

// scanner follows which pieces of a text are within strings.
type scanner struct {
	*Document
	inString, isLong bool
	// start is where the open string's content begins in Short. backslashes counts those that end its content so far.
	start, backslashes int
	spooled            int64
}

// add takes a piece of text that has no quote, or ends in its only one.
func (s *scanner) add(piece []byte) error {
	content, endsInQuote := bytes.CutSuffix(piece, []byte(`"`))
	if !s.inString {
		s.Short = append(s.Short, piece...)
		s.inString, s.start, s.backslashes = endsInQuote, len(s.Short), 0
		return nil
	}
	plain := len(bytes.TrimRight(content, `\`))
	if plain > 0 {
		s.backslashes = 0
	}
	s.backslashes += len(content) - plain
	closes := endsInQuote && s.backslashes%2 == 0
	if endsInQuote && !closes {
		content, s.backslashes = piece, 0
	}
	s.Short = append(s.Short, content...)
	if s.isLong || len(s.Short)-s.start > longString {
		if err := s.spill(); err != nil {
			return err
		}
	}
	if closes {
		s.endString()
		s.Short, s.inString = append(s.Short, '"'), false
	}
	return nil
}

// spill moves what Short has of the open string to the spool.
func (s *scanner) spill() (err error) {
	if s.spool == nil {
		s.spool, err = os.CreateTemp("", "sluice-reply-")
		if err != nil {
			return err
		}
		_ = os.Remove(s.spool.Name()) // where an open file cannot be removed, Close does it
	}
	n, err := s.spool.Write(s.Short[s.start:])
	s.Short, s.spooled, s.isLong = s.Short[:s.start], s.spooled+int64(n), true
	return err
}

func (s *scanner) endString() {
	if s.isLong {
		s.Short = fmt.Appendf(s.Short, "%s%d;", s.markPrefix, len(s.ends))
		s.ends, s.isLong = append(s.ends, s.spooled), false
	}
}

// Close removes the temporary file.
func (d *Document) Close() {
	if d.spool != nil {
		_ = d.spool.Close()
		_ = os.Remove(d.spool.Name())
	}
}

// Long returns the long string that a value of Short stands for, with its escapes as they were written, or nil.
func (d *Document) Long(value string) *io.SectionReader {
	number, isMark := strings.CutPrefix(value, d.markPrefix)
	index, err := strconv.Atoi(strings.TrimSuffix(number, ";"))
	if !isMark || err != nil || index < 0 || index >= len(d.ends) {
		return nil
	}
	var start int64
	if index > 0 {
		start = d.ends[index-1]
	}
	return io.NewSectionReader(d.spool, start, d.ends[index]-start)
}

// Expand returns a text that was made of Short with its long strings put back, if it then has no more than so many bytes.
func (d *Document) Expand(short []byte, most int64) ([]byte, error) {
	if len(d.ends) == 0 {
		return short, nil
	}
	var whole bytes.Buffer
	for i, part := range bytes.Split(short, []byte(d.markPrefix)) {
		if i > 0 {
			number, rest, _ := bytes.Cut(part, []byte(";"))
			long := d.Long(d.markPrefix + string(number))
			if long == nil || int64(whole.Len())+long.Size() > most {
				return nil, ErrTooLarge
			}
			if _, err := whole.ReadFrom(long); err != nil {
				return nil, err
			}
			part = rest
		}
		whole.Write(part)
	}
	return whole.Bytes(), nil
}
