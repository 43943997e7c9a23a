package batch

import (
	"errors"

	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/batch/parts"
	"github.com/sluice/sluice/internal/status"
)

// Every run, live or not, leaves alone the rows that a provider's batch API may yet answer.

// ErrAtProvider ends a live run that has answered all other rows.
var ErrAtProvider = errors.New("some rows are at the provider's batch API")

// loadParts finds those rows. It refuses to go on if their answers could not be used.
func (j *Job) loadParts(out string) (err error) {
	j.ledger, err = parts.Load(out)
	if err != nil || len(j.ledger.Out()) == 0 {
		return err
	}
	tries := map[input.Digest]int32{}
	for _, p := range j.ledger.Out() {
		for _, call := range p.Tries {
			for _, try := range call {
				tries[try.Sum] = try.Round
			}
		}
	}
	j.atProvider = map[input.Digest]bool{}
	found := 0
	for _, known := range j.Input.Index {
		round, isSent := tries[known.Sum]
		if !isSent {
			continue
		}
		found++
		isLater := int(known.Line) > j.Input.LastLine
		if isLater && j.Via != nil {
			return input.Errorf("rows past --first are at the provider's batch API; leave out --first to collect or cancel them")
		}
		if !isLater && !known.Answered && j.notes.triesOf(known.Sum).Round == int(round) {
			j.atProvider[known.Sum] = true
		}
	}
	if found < len(tries) && !j.Cancel {
		return input.Errorf("the input has changed in %s that the provider's batch API still has; restore the input and the template to collect them, "+
			"or add --via batch-api --cancel to give them up", status.Count(len(tries)-found, "row"))
	}
	return nil
}
