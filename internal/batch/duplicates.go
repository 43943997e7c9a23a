package batch

import (
	"bytes"
	"context"
	"encoding/json"

	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/batch/results"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
)

// A duplicate is a row that makes the same request as another, its original. It is never sent. When a run ends,
// it gets a copy of its original's line, so the output is all that a later run needs to do the same.

// The claims of a row to be the original, the weakest first.
const (
	claimUnsent = iota + 1
	claimOut
	claimSucceeded
)

type original struct {
	sum   input.Digest
	claim uint8
}

// sentDigest stands for what a row's API is sent, and on whose behalf.
func sentDigest(r *input.Row) (input.Digest, error) {
	p := r.Payload
	var body bytes.Buffer
	_ = json.Compact(&body, p.Body) // a body that is not empty is JSON
	sent := httptask.Payload{Method: p.HTTPMethod(), URL: p.URL, Tenant: p.Tenant, Member: p.Member, Headers: p.Headers, Body: body.Bytes()}
	files, err := r.Local.Digest()
	return input.DigestOf(sent.Encode(), files), err
}

// findDuplicates picks an original for each request.
func (j *Job) findDuplicates(ctx context.Context) error {
	if !j.Dedupe {
		return nil
	}
	originals := map[input.Digest]original{}
	// requests has that of each unsent row, by the row's sum.
	requests := map[input.Digest]input.Digest{}
	err := j.Input.Each(ctx, func(r *input.Row) error {
		known := j.Input.Index[r.Key]
		candidate := original{sum: r.Sum}
		switch {
		case known.Succeeded:
			candidate.claim = claimSucceeded
		case r.Fault != nil || !j.Input.IsUnanswered(r):
			return nil
		case j.notes.get(r.Sum).isOut() || j.atProvider[r.Sum]:
			candidate.claim = claimOut
		default:
			candidate.claim = claimUnsent
		}
		request, err := sentDigest(r)
		if err != nil {
			return nil // its own call will say what is wrong with its file
		}
		if candidate.claim == claimUnsent {
			requests[r.Sum] = request
		}
		if candidate.claim > originals[request].claim {
			originals[request] = candidate
		}
		return nil
	})
	j.originalOf = map[input.Digest]input.Digest{}
	for sum, request := range requests {
		if first := originals[request].sum; first != sum {
			j.originalOf[sum] = first
		}
	}
	return err
}

func (j *Job) isDuplicate(r *input.Row) bool {
	_, found := j.originalOf[r.Sum]
	return found
}

// answerDuplicates writes the line of each duplicate whose original has one.
func (r *run) answerDuplicates(ctx context.Context) error {
	if len(r.originalOf) == 0 || r.cannotWrite.Load() {
		return nil
	}
	lines, err := results.OpenIndex(r.out.Path)
	if err != nil {
		return err
	}
	defer lines.Close()
	return r.Input.Unanswered(ctx, func(duplicate *input.Row) error {
		if !r.isDuplicate(duplicate) {
			return nil
		}
		line, err := lines.Find(r.originalOf[duplicate.Sum])
		if line == nil {
			return err
		}
		r.summary.Duplicates++
		return r.record(duplicate, r.copyFor(duplicate, line), line.Incomplete)
	})
}

// copyFor returns a duplicate's result. It has cost nothing, beyond any tries of its own in earlier runs.
func (r *run) copyFor(duplicate *input.Row, line *results.Line) httptask.Result {
	result := line.Result
	result.DuplicateOf, result.Packed = line.CustomID, 0
	if result.Spend != "" {
		result.Spend = json.Number(limit.FormatMoney(r.notes.triesOf(duplicate.Sum).Spent))
	}
	if result.Error != nil {
		result.Error = &httptask.Failure{Code: line.Error.Code, Message: "the same as " + line.Error.Message}
	}
	return result
}
