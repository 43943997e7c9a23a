package batch

import (
	"cmp"
	"context"
	"encoding/hex"
	"os"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/httptask"
)

// span is where a row's line is in the output.
type span struct {
	at   int64
	size int32
}

// join visits every row in the input's order, with its result or nil. It keeps only where each result is.
func (in *Input) join(ctx context.Context, out string, visit func(*row, *httptask.Result) error) error {
	spans, at := map[digest]span{}, int64(0)
	err := eachLine(out, func(_ int, line []byte) error {
		if id, err := hex.DecodeString(strings.TrimPrefix(gjson.GetBytes(line, "id").Str, idPrefix)); err == nil && len(id) == len(digest{}) {
			spans[digest(id)] = span{at, int32(len(line))}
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
	return in.again(ctx, func(r *row) error {
		found, answered := spans[r.sum]
		if !answered {
			return visit(r, nil)
		}
		line := make([]byte, found.size)
		if _, err := file.ReadAt(line, found.at); err != nil {
			return err
		}
		result, _, err := readResult(line)
		if result == nil {
			return cmp.Or(err, visit(r, nil))
		}
		return visit(r, &result.Result)
	})
}
