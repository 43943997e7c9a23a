package results

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/httptask"
)

// idPrefix opens a result's id. The row's sum follows, by which a later run
// knows that the result is of that very row.
const idPrefix = "batch_req_"

// InvalidRow is the error code of a row that was never sent.
const InvalidRow = "invalid_row"

// Line is a line of OpenAI's batch output.
type Line struct {
	ID       string `json:"id"`
	CustomID string `json:"custom_id"`
	httptask.Result
	Metadata json.RawMessage `json:"metadata,omitempty"`
}

// EachLine visits a file's lines with their endings. A missing file has none.
func EachLine(path string, visit func(number int, line []byte) error) error {
	file, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	in := bufio.NewReaderSize(file, 64<<10)
	for number := 1; ; number++ {
		line, err := in.ReadBytes('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		} else if len(line) == 0 {
			return nil
		}
		if err := visit(number, line); err != nil {
			return err
		}
	}
}

// torn reports whether a line is what a crash leaves of a result: its start, or zeros.
func torn(line []byte) bool {
	start := `{"id":"` + idPrefix
	return bytes.HasPrefix(line, []byte(start)) || strings.HasPrefix(start, string(line)) || line[0] == 0
}

// Parse returns a line of the output with its row's sum, or nil for one that is torn.
func Parse(line []byte) (*Line, input.Digest, error) {
	var result Line
	line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF")))
	if err := json.Unmarshal(line, &result); err != nil && torn(line) {
		return nil, input.Digest{}, nil
	}
	raw, _ := hex.DecodeString(strings.TrimPrefix(result.ID, idPrefix))
	if len(raw) != len(input.Digest{}) {
		return nil, input.Digest{}, errors.New("is not a result that Sluice wrote; choose another --out")
	}
	return &result, input.Digest(raw), nil
}

// Key is that of the line's row, which may be a bad one.
func (l *Line) Key(sum input.Digest) (key input.Digest, bad bool) {
	if l.Error != nil && l.Error.Code == InvalidRow {
		return sum, true
	}
	return input.DigestOf([]byte(l.CustomID)), false
}
