package batch

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
)

// This file gives the rows of a run by parts their lines.

// wanted returns those of a call's rows that still need its answer, or nil.
func wanted(c call) call {
	isUnwanted := func(s *slot) bool { return s == nil || s.isSettled }
	if slices.ContainsFunc(c, isUnwanted) {
		c = slices.DeleteFunc(slices.Clone(c), isUnwanted)
	}
	if len(c) == 0 {
		return nil
	}
	return c
}

// stillWanted returns that for each call of a part.
func stillWanted(p *part) []call {
	calls := make([]call, len(p.calls))
	for i, c := range p.calls {
		calls[i] = wanted(c)
	}
	return calls
}

func (v *via) withSpend(result httptask.Result, cost int64) httptask.Result {
	if v.policy.Spec().CountsMoney() {
		result.Spend = json.Number(limit.FormatMoney(cost))
	}
	return result
}

// failCall ends the rows of a call that has cost nothing.
func (v *via) failCall(c call, result httptask.Result) error {
	for _, s := range c {
		r, err := v.spool.Row(s.place)
		if err == nil {
			err = v.settle(v.judge(outcome{row: r, result: v.withSpend(result, 0)}))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// lineWritten is a row whose note is to be closed.
type lineWritten struct {
	sum       input.Digest
	succeeded bool
}

// settle carries out a verdict. commit must follow.
func (v *via) settle(verdict verdict) error {
	if !verdict.goesAgain {
		v.written = append(v.written, lineWritten{verdict.row.Sum, verdict.result.OK()})
	}
	return v.carryOut(verdict)
}

// commit returns once the lines and the notes so far are on the disk.
func (v *via) commit() error {
	if err := v.stopUnlessWritten(errors.Join(v.out.Sync(), v.notes.sync())); err != nil {
		return err
	}
	for _, w := range v.written {
		v.closeNote(w.sum, ending{}, w.succeeded)
	}
	v.written = nil
	return nil
}
