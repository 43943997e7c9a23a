package results

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/sluice/sluice/internal/answer"
	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/httptask"
)

// idPrefix opens a result's id. The row's sum follows, by which a later run
// knows that the result is of that very row.
const idPrefix = "batch_req_"

// The error codes of a row that was never sent, and of one whose answer has missed its checks.
const (
	InvalidRow    = "invalid_row"
	InvalidAnswer = "invalid_answer"
)

// Line is a line of OpenAI's batch output.
type Line struct {
	ID       string `json:"id"`
	CustomID string `json:"custom_id"`
	httptask.Result
	// Incomplete says why the answer is cut short, if it is.
	Incomplete answer.Cut `json:"incomplete,omitempty"`
	// Request stands for what was sent, if that got a reply.
	Request  string          `json:"request_hash,omitempty"`
	Metadata json.RawMessage `json:"metadata,omitempty"`
}

// Label is the part of a line that says whose it is.
type Label struct {
	Sum      input.Digest
	CustomID string
	Metadata json.RawMessage
}

// LabelOf returns a row's.
func LabelOf(r *input.Row) Label { return Label{r.Sum, r.Payload.CustomID, r.Metadata} }

// SetLabel gives the line to a row.
func (l *Line) SetLabel(to Label) {
	l.ID, l.CustomID, l.Metadata = idPrefix+to.Sum.String(), to.CustomID, to.Metadata
}

// IsInvalid reports whether the line has a good reply whose answer has missed its checks.
func (l *Line) IsInvalid() bool {
	return l.Response != nil && l.Error != nil && l.Error.Code == InvalidAnswer
}

// AnswerOf reads the answer of a result that has a reply.
func AnswerOf(result httptask.Result) answer.Answer {
	return answer.Read(result.Response.Body, result.Response.ContentType)
}

// FailureAt returns the error of the row at a place in the input.
func FailureAt(unit string, number int, code, message string) *httptask.Failure {
	return &httptask.Failure{Code: code, Message: fmt.Sprintf("%s %d: %s", unit, number, message), Line: number}
}

// Edited returns a whole line with some changes.
func Edited(text []byte, edit func(*Line)) ([]byte, error) {
	line, _, err := Parse(text)
	if err != nil {
		return nil, err
	}
	edit(line)
	return httptask.Line(line)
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
