package results

import (
	"cmp"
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

// Join visits every row in the input's order, with its result or nil. It keeps only where each result is.
func Join(ctx context.Context, in *input.Input, out string, visit func(*input.Row, *httptask.Result) error) error {
	spans, at := map[input.Digest]span{}, int64(0)
	err := EachLine(out, func(_ int, line []byte) error {
		if id, err := hex.DecodeString(strings.TrimPrefix(gjson.GetBytes(line, "id").Str, idPrefix)); err == nil && len(id) == len(input.Digest{}) {
			spans[input.Digest(id)] = span{at, int32(len(line))}
		}
		at += int64(len(line))
		return nil
	})
	if err != nil {
		return err
	}
	file, err := os.Open(out)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return in.Each(ctx, func(r *input.Row) error {
		found, answered := spans[r.Sum]
		if !answered {
			return visit(r, nil)
		}
		line := make([]byte, found.size)
		if _, err := file.ReadAt(line, found.at); err != nil {
			return err
		}
		result, _, err := Parse(line)
		if result == nil {
			return cmp.Or(err, visit(r, nil))
		}
		return visit(r, &result.Result)
	})
}
