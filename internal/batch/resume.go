package batch

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/sluice/sluice/internal/answer"
	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/batch/results"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/throttle"
)

// earlier is what an existing output holds.
type earlier struct {
	*Job
	// counts has the lines that stay, of the rows that this run is for.
	counts Summary
	// retried has the sums of the failed rows that will run again.
	retried []input.Digest
	// carried has what the rows that will run again keep of their lines, by their present sums.
	carried map[input.Digest]carry
	// changes has the lines to change, by their numbers.
	changes map[int]change
	// moves has the rows that lines go over to, by the lines' numbers, and movedTo the keys of those rows.
	moves   map[int]*results.Label
	movedTo map[input.Digest]bool
	// size ends the last line that stays. If tidy, cutting there is all that is needed.
	size int64
	tidy bool
	// shape is that of the input when they were written, if that is known.
	shape string
}

// carry is what a row that runs again keeps of its last line.
type carry struct {
	spent  int64
	claims []byte
	// wasAnswered is set if its call succeeded, so that the next must not be taken for a repeat of it.
	wasAnswered bool
}

// change is what becomes of a line. The zero value leaves it as it is.
type change struct {
	drop bool
	// setAside is set for a dropped line that has been paid for, and that nothing else will stand for.
	setAside bool
	// rejudged is set for a line whose answer the checks now judge otherwise. fault is then its error, or nil.
	rejudged bool
	fault    *httptask.Failure
	// movesTo is set for a line that goes over to another row.
	movesTo *results.Label
}

func (c change) edit(line *results.Line) {
	if c.rejudged {
		line.Error = c.fault
	}
	if c.movesTo != nil {
		line.SetLabel(*c.movesTo)
	}
}

// match marks the rows that the output answers, and changes nothing on disk.
func (j *Job) match(ctx context.Context, path, shape string) (*earlier, error) {
	e := &earlier{Job: j, carried: map[input.Digest]carry{}, changes: map[int]change{}, tidy: true, shape: shape}
	if j.RedoChanged {
		e.moves, e.movedTo = map[int]*results.Label{}, map[input.Digest]bool{}
		if err := e.findMoves(ctx, path); err != nil {
			return nil, err
		}
	}
	var offset int64
	err := results.EachLine(path, func(number int, line []byte) error {
		offset += int64(len(line))
		c, err := e.judge(line, e.moves[number])
		if err != nil {
			return input.Errorf("%s: line %d %w", path, number, err)
		}
		if c != (change{}) {
			e.changes[number] = c
		}
		if !c.drop {
			e.size = offset
		}
		e.tidy = e.tidy && !c.setAside && (c.drop || len(e.changes) == 0 && bytes.HasSuffix(line, []byte("\n")))
		return nil
	})
	return e, err
}

func (e *earlier) judge(text []byte, movesTo *results.Label) (change, error) {
	line, sum, err := results.Parse(text)
	if line == nil {
		return change{drop: true}, err
	}
	if movesTo != nil {
		line.SetLabel(*movesTo)
		sum = movesTo.Sum
	}
	in := e.Input
	key, bad := line.Key(sum)
	known, found := in.Index[key]
	if e.movedTo[key] && movesTo == nil {
		known, found = input.Entry{}, false
	}
	if bad && !found || known.Answered {
		return change{drop: true}, nil
	}
	var c change
	var cut answer.Cut
	isSame, isOfThisRun := found && known.Sum == sum, int(known.Line) <= in.LastLine
	if isSame {
		c, cut = e.check(line, known)
		c.movesTo = movesTo
	}
	switch {
	case e.RetryFailed && !bad && !line.OK() && isOfThisRun:
		e.retried = append(e.retried, sum)
		if found {
			known.FailedBefore = isSame && line.LooksLikeOutage()
			in.Index[key] = known
			e.carry(known, line)
		}
		return change{drop: true}, nil
	case !isSame && e.RedoChanged && !isOfThisRun:
		return change{}, nil
	case !isSame && e.RedoChanged:
		if found {
			e.carry(known, line)
			e.counts.Changed++
		} else if line.OK() {
			e.counts.Gone++
		}
		return change{drop: true, setAside: line.OK()}, nil
	case !isSame:
		return c, e.refusal(line, known, found)
	case isOfThisRun:
		e.counts.add(line.Result, cut)
	}
	known.Answered, known.Succeeded = true, line.OK()
	in.Index[key] = known
	return c, nil
}

// check judges a line's answer by this run's checks, and gives the line the verdict. A run with none lets no invalid answer pass.
func (e *earlier) check(line *results.Line, known input.Entry) (change, answer.Cut) {
	wasInvalid := line.IsInvalid()
	if !line.OK() && (!wasInvalid || !e.Checks.Any()) {
		return change{}, ""
	}
	given := results.AnswerOf(line.Result)
	miss := e.Checks.Judge(given, known.WantsJSON)
	if wasInvalid == (miss != nil) {
		return change{}, given.Cut
	}
	line.Error = nil
	if miss != nil {
		line.Error = results.FailureAt(e.Input.Unit, int(known.Line), results.InvalidAnswer, miss.Reason)
		e.counts.Rejudged++
	}
	return change{rejudged: true, fault: line.Error}, given.Cut
}

func (e *earlier) carry(known input.Entry, line *results.Line) {
	spent, _ := throttle.ParseMoney(string(line.Spend)) // a line that has none is of an API with no prices
	c := carry{int64(spent), claimsOf(line.Result), line.IsInvalid()}
	if c.spent > 0 || c.claims != nil || c.wasAnswered {
		e.carried[known.Sum] = c
	}
}

// refusal says why a line that answers no row of the input stops the run.
func (e *earlier) refusal(line *results.Line, known input.Entry, found bool) error {
	in := e.Input
	advice := "restore the input, add --redo-changed, or choose another --out"
	if !line.OK() {
		advice = "that row failed, so --retry-failed will drop its result"
	}
	switch {
	case !found:
		return fmt.Errorf("answers %.80q, but %s has changed and no longer has that row; %s", line.CustomID, in.Name, advice)
	case e.shape != "" && e.shape != in.Shape():
		return fmt.Errorf("answers %.80q, but the template or --url has changed since; put it back, add --redo-changed to run every row again, or choose another --out", line.CustomID)
	}
	return fmt.Errorf("answers %.80q, but that row has changed since, on %s %d of %s; %s", line.CustomID, in.Unit, known.Line, in.Name, advice)
}

// apply makes the changes, and opens the output for more.
func (e *earlier) apply(o *results.File) error {
	if e.tidy {
		return o.Open(e.size)
	}
	if err := e.setAside(o.Path); err != nil {
		return err
	}
	var size int64
	err := results.Replace(o.Path, func(file *os.File) error {
		out := bufio.NewWriter(file)
		err := results.EachLine(o.Path, func(number int, text []byte) (err error) {
			c := e.changes[number]
			if c.drop {
				return nil
			}
			if c != (change{}) {
				text, err = results.Edited(text, c.edit)
			}
			n, writeErr := out.Write(append(bytes.TrimRight(text, "\r\n"), '\n'))
			size += int64(n)
			return errors.Join(err, writeErr)
		})
		return errors.Join(err, out.Flush())
	})
	if err != nil {
		return err
	}
	return o.Open(size)
}

// setAside appends to a file beside the output the good answers that are about to leave it.
func (e *earlier) setAside(path string) error {
	replaced := results.Replaced{Out: path}
	err := results.EachLine(path, func(number int, text []byte) error {
		if !e.changes[number].setAside {
			return nil
		}
		return replaced.Append(text)
	})
	return errors.Join(err, replaced.Close())
}
