package results

import (
	"context"
	"encoding/hex"
	"os"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/httptask"
)

// span is where a row's line is in the output.
type span struct {
	at   int64
	size int32
}

// Index finds the lines that an output had when it was opened. It keeps only where each one is.
type Index struct {
	file  *os.File
	spans map[input.Digest]span
}

// OpenIndex reads an output through.
func OpenIndex(out string) (*Index, error) {
	spans, at := map[input.Digest]span{}, int64(0)
	err := EachLine(out, func(_ int, line []byte) error {
		if id, err := hex.DecodeString(strings.TrimPrefix(gjson.GetBytes(line, "id").Str, idPrefix)); err == nil && len(id) == len(input.Digest{}) {
			spans[input.Digest(id)] = span{at, int32(len(line))}
		}
		at += int64(len(line))
		return nil
	})
	if err != nil {
		return nil, err
	}
	file, err := os.Open(out)
	return &Index{file, spans}, err
}

// Close releases the output.
func (x *Index) Close() { _ = x.file.Close() } // it has only been read

// Find returns the line of the row that has a sum, or nil.
func (x *Index) Find(sum input.Digest) (*Line, error) {
	found, answered := x.spans[sum]
	if !answered {
		return nil, nil
	}
	text := make([]byte, found.size)
	if _, err := x.file.ReadAt(text, found.at); err != nil {
		return nil, err
	}
	line, _, err := Parse(text)
	return line, err
}

// Join visits every row in the input's order, with its result or nil.
func Join(ctx context.Context, in *input.Input, out string, visit func(*input.Row, *httptask.Result) error) error {
	lines, err := OpenIndex(out)
	if err != nil {
		return err
	}
	defer lines.Close()
	return in.Each(ctx, func(r *input.Row) error {
		line, err := lines.Find(r.Sum)
		switch {
		case err != nil:
			return err
		case line == nil:
			return visit(r, nil)
		}
		return visit(r, &line.Result)
	})
}
