package batch

import (
	"bufio"
	"bytes"
	"errors"
	"os"

	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/batch/results"
)

// earlier is what an existing output holds.
type earlier struct {
	succeeded, failed int
	// retried has the sums of the failed rows that will run again.
	retried []input.Digest
	// dropped has the numbers of the lines to remove.
	dropped map[int]bool
	// size ends the last line that stays. If tidy, cutting there is all that is needed.
	size int64
	tidy bool
	// shape is that of the input when they were written, if that is known.
	shape string
}

// match marks the rows that the output answers, and changes nothing on disk.
func match(in *input.Input, path, shape string, retryFailed bool) (*earlier, error) {
	e := &earlier{dropped: map[int]bool{}, tidy: true, shape: shape}
	var offset int64
	err := results.EachLine(path, func(number int, line []byte) error {
		offset += int64(len(line))
		keep, err := e.judge(in, line, retryFailed)
		switch {
		case err != nil:
			return input.Errorf("%s: line %d %w", path, number, err)
		case keep:
			e.size, e.tidy = offset, e.tidy && len(e.dropped) == 0 && bytes.HasSuffix(line, []byte("\n"))
		default:
			e.dropped[number] = true
		}
		return nil
	})
	return e, err
}

func (e *earlier) judge(in *input.Input, line []byte, retryFailed bool) (keep bool, err error) {
	result, sum, err := results.Parse(line)
	if result == nil {
		return false, err
	}
	key, bad := result.Key(sum)
	known, found := in.Index[key]
	advice := "restore the input, or choose another --out"
	if !result.OK() {
		advice = "that row failed, so --retry-failed will drop its result"
	}
	switch {
	case bad && !found, known.Answered:
		return false, nil
	case retryFailed && !bad && !result.OK() && int(known.Line) <= in.LastLine:
		e.retried = append(e.retried, sum)
		if found {
			known.FailedBefore = known.Sum == sum && result.LooksLikeOutage()
			in.Index[key] = known
		}
		return false, nil
	case !found:
		return false, input.Errorf("answers %.80q, but %s has changed and no longer has that row; %s", result.CustomID, in.Name, advice)
	case known.Sum != sum && e.shape != "" && e.shape != in.Shape():
		return false, input.Errorf("answers %.80q, but the template or --url has changed since; put it back, or choose another --out", result.CustomID)
	case known.Sum != sum:
		return false, input.Errorf("answers %.80q, but that row has changed since, on line %d of %s; %s", result.CustomID, known.Line, in.Name, advice)
	case int(known.Line) > in.LastLine:
	case result.OK():
		e.succeeded++
	default:
		e.failed++
	}
	known.Answered, known.Succeeded = true, result.OK()
	in.Index[key] = known
	return true, nil
}

// apply removes the dropped lines, and opens the output for more.
func (e *earlier) apply(o *results.File) error {
	if e.tidy {
		return o.Open(e.size)
	}
	var size int64
	err := results.Replace(o.Path, func(file *os.File) error {
		out := bufio.NewWriter(file)
		err := results.EachLine(o.Path, func(number int, line []byte) error {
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
	return o.Open(size)
}
