package input

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"
)

// This file finds the values of a JSON file. A reader returns a value with its number, and errTooLong for one that it has skipped.
type valueReader func() (number int, value []byte, err error)

// jsonLines reads a value on each line.
func jsonLines(in *lines) valueReader {
	return func() (int, []byte, error) {
		for {
			line, err := in.next()
			// Files that were joined have a byte-order mark in the middle.
			line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF")))
			if len(line) > 0 || err != nil {
				return in.number, line, err
			}
		}
	}
}

// bounded lets a decoder read no further than a row's size past its last value.
type bounded struct {
	in   io.Reader
	left int
}

func (b *bounded) Read(p []byte) (int, error) {
	if b.left <= 0 {
		return 0, errors.New(errTooLong.Error()) // it cannot be skipped
	}
	n, err := b.in.Read(p)
	b.left -= n
	return n, err
}

// jsonStream reads the items of an array or, without one, values that follow each other over any number of lines.
func jsonStream(in io.Reader, isArray bool) valueReader {
	source := &bounded{bufio.NewReader(in), mostRowBytes}
	decoder, number := json.NewDecoder(source), 0
	if isArray {
		_, _ = decoder.Token() // the bracket has been seen
	}
	return func() (int, []byte, error) {
		source.left = mostRowBytes
		if isArray && !decoder.More() {
			return number, nil, endArray(decoder, number)
		}
		number++
		var value json.RawMessage
		err := decoder.Decode(&value)
		if err != nil && (isArray || !errors.Is(err, io.EOF)) {
			return number, nil, notJSON(number, decoder, err)
		}
		// A value is one row however it is indented.
		var compact bytes.Buffer
		_ = json.Compact(&compact, value) // it is valid, or there is none
		return number, compact.Bytes(), err
	}
}

func endArray(decoder *json.Decoder, number int) error {
	if _, err := decoder.Token(); err != nil {
		return notJSON(number+1, decoder, err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return errors.New("more follows the array; a file is one array of objects, or has one object on each line")
	}
	return io.EOF
}

func notJSON(number int, decoder *json.Decoder, cause error) error {
	if errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the file is cut short, at record %d", number)
	}
	return fmt.Errorf("record %d, which begins near byte %d: %v", number, decoder.InputOffset(), cause) //nolint:errorlint // no caller may take it for the end
}

// jsonRows makes a row of each value.
func jsonRows(next valueReader, unit string, fill func(r *Row, value []byte) error) func() (*Row, error) {
	garbled := 0
	return func() (*Row, error) {
		number, value, err := next()
		r := &Row{Line: number}
		switch {
		case errors.Is(err, errTooLong):
			r.Fault = err
		case err != nil:
			return nil, err
		case utf8.Valid(value):
			r.Fault = fill(r, value)
		case garbled > 0:
			// One such row is damage, and more are the file's encoding.
			return nil, notUTF8At(unit, garbled)
		default:
			r.Fault, garbled = errNotUTF8, number
		}
		return r, nil
	}
}
