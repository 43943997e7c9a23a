package batch

import (
	"github.com/sluice/sluice/internal/answer"
	"github.com/sluice/sluice/internal/batch/results"
	"github.com/sluice/sluice/internal/httptask"
)

// Summary counts a batch's rows, those of earlier runs included.
type Summary struct {
	Rows, Succeeded, Failed int
	// Invalid is how many of the failed rows have answers that miss, and Rejudged how many of those an earlier run had taken.
	Invalid, Rejudged int
	// Cut counts the rows that have succeeded with an answer that is cut short, in the order of answer.Cuts.
	Cut [len(answer.Cuts)]int
	// Resumed is how many rows an earlier run had answered, and Changed how many more run again since they have changed.
	Resumed, Changed int
	// Gone is how many answers have left the output since their rows have left the input.
	Gone int
	// Duplicates is how many rows this run has given the result of an equal request.
	Duplicates int
	// Tokens is what this run's replies say that they used.
	Tokens int64
	// Spent is what this run's rows cost, and with a MaxSpend those of earlier runs too.
	Spent int64
	// Jobs is how many jobs the run has left at the provider.
	Jobs int
	// Parts is how many parts are at the provider's batch API, and InParts counts their rows.
	Parts, InParts int
}

func (s Summary) done() int { return s.Succeeded + s.Failed }

// add counts a row's line.
func (s *Summary) add(result httptask.Result, cut answer.Cut) {
	if !result.OK() {
		s.Failed++
		if result.Error != nil && result.Error.Code == results.InvalidAnswer {
			s.Invalid++
		}
		return
	}
	s.Succeeded++
	for i, kind := range answer.Cuts {
		if cut == kind {
			s.Cut[i]++
		}
	}
}
