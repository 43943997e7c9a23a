package batch

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"
)

// earlier is what an existing output holds.
type earlier struct {
	succeeded, failed int
	// retried has the sums of the failed rows that will run again.
	retried []digest
	// dropped has the numbers of the lines to remove.
	dropped map[int]bool
	// size ends the last line that stays. If tidy, cutting there is all that is needed.
	size int64
	tidy bool
	// shape is that of the input when they were written, if that is known.
	shape string
}

// eachLine visits a file's lines with their endings. A missing file has none.
func eachLine(path string, visit func(number int, line []byte) error) error {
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

// readResult returns a line of the output with its row's sum, or nil for one that is torn.
func readResult(line []byte) (*resultLine, digest, error) {
	var result resultLine
	line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF")))
	if err := json.Unmarshal(line, &result); err != nil && torn(line) {
		return nil, digest{}, nil
	}
	raw, _ := hex.DecodeString(strings.TrimPrefix(result.ID, idPrefix))
	if len(raw) != len(digest{}) {
		return nil, digest{}, errors.New("is not a result that Sluice wrote; choose another --out")
	}
	return &result, digest(raw), nil
}

// key is that of the line's row, which may be a bad one.
func (l *resultLine) key(sum digest) (key digest, bad bool) {
	if l.Error != nil && l.Error.Code == invalidRow {
		return sum, true
	}
	return digestOf([]byte(l.CustomID)), false
}

// match marks the rows that the output answers, and changes nothing on disk.
func (in *Input) match(path, shape string, retryFailed bool) (*earlier, error) {
	e := &earlier{dropped: map[int]bool{}, tidy: true, shape: shape}
	var offset int64
	err := eachLine(path, func(number int, line []byte) error {
		offset += int64(len(line))
		keep, err := e.judge(in, line, retryFailed)
		switch {
		case err != nil:
			return inputErrorf("%s: line %d %w", path, number, err)
		case keep:
			e.size, e.tidy = offset, e.tidy && len(e.dropped) == 0 && bytes.HasSuffix(line, []byte("\n"))
		default:
			e.dropped[number] = true
		}
		return nil
	})
	return e, err
}

func (e *earlier) judge(in *Input, line []byte, retryFailed bool) (keep bool, err error) {
	result, sum, err := readResult(line)
	if result == nil {
		return false, err
	}
	key, bad := result.key(sum)
	known, found := in.rows[key]
	advice := "restore the input, or choose another --out"
	if !result.OK() {
		advice = "that row failed, so --retry-failed will drop its result"
	}
	switch {
	case bad && !found, known.answered:
		return false, nil
	case retryFailed && !bad && !result.OK() && int(known.line) <= in.lastLine:
		e.retried = append(e.retried, sum)
		if found {
			known.failedBefore = known.sum == sum && result.LooksLikeOutage()
			in.rows[key] = known
		}
		return false, nil
	case !found:
		return false, inputErrorf("answers %.80q, but %s has changed and no longer has that row; %s", result.CustomID, in.name, advice)
	case known.sum != sum && e.shape != "" && e.shape != in.shape():
		return false, inputErrorf("answers %.80q, but the template or --url has changed since; put it back, or choose another --out", result.CustomID)
	case known.sum != sum:
		return false, inputErrorf("answers %.80q, but that row has changed since, on line %d of %s; %s", result.CustomID, known.line, in.name, advice)
	case int(known.line) > in.lastLine:
	case result.OK():
		e.succeeded++
	default:
		e.failed++
	}
	known.answered, known.succeeded = true, result.OK()
	in.rows[key] = known
	return true, nil
}

// apply removes the dropped lines, and opens the output for more.
func (e *earlier) apply(o *output) error {
	if e.tidy {
		return o.open(e.size)
	}
	var size int64
	err := replaceFile(o.path, func(file *os.File) error {
		out := bufio.NewWriter(file)
		err := eachLine(o.path, func(number int, line []byte) error {
			if e.dropped[number] {
				return nil
			}
			n, err := out.Write(append(bytes.TrimRight(line, "\r\n"), '\n'))
			size += int64(n)
			return err
		})
		return errors.Join(err, out.Flush())
	})
	if err != nil {
		return err
	}
	return o.open(size)
}
