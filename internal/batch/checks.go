package batch

import (
	"encoding/json"

	"github.com/sluice/sluice/internal/answer"
	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/batch/results"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/remote"
	"github.com/sluice/sluice/throttle/upstream"
)

// Answers are checked here, and not by whoever makes the calls. To the API a miss is a success like any other, and
// the row's next try is a new call, which must find room under a MaxSpend as the first did.

// tries is what a row has had before its present try.
type tries struct {
	// Round counts its earlier tries, and so names the present one. Used counts the retries that those have spent.
	Round int `json:"round,omitempty"`
	Used  int `json:"used,omitempty"`
	// Spent is what they have cost, in billionths, that no line of the output has.
	Spent int64 `json:"spent,omitempty"`
}

// outcome is how one try at a row has ended.
type outcome struct {
	row    *input.Row
	result httptask.Result
	cost   int64
	// retried is how many retries the try has spent within itself.
	retried int
}

// verdict is what follows from an outcome.
type verdict struct {
	row *input.Row
	// result and cut make the line that the row has if it is tried no more. miss is nil unless its answer is invalid.
	result httptask.Result
	cut    answer.Cut
	miss   *answer.Miss
	// goesAgain is set if the row is sent again, and past is what it will then have had.
	goesAgain bool
	past      tries
	// cost and tokens are what this try has used.
	cost, tokens int64
}

// mayMiss reports whether a row's answer is checked at all.
func (j *Job) mayMiss(r *input.Row) bool { return j.Checks.Any() || j.Input.Index[r.Key].WantsJSON }

// checksAnswers reports whether any row's is.
func (j *Job) checksAnswers() bool {
	for _, known := range j.Input.Index {
		if known.WantsJSON {
			return true
		}
	}
	return j.Checks.Any()
}

// judge checks an outcome's answer, and changes nothing.
func (r *run) judge(o outcome) verdict {
	before := r.notes.triesOf(o.row.Sum)
	v := verdict{row: o.row, result: o.result, cost: o.cost, past: tries{before.Round + 1, before.Used + o.retried + 1, before.Spent + o.cost}}
	if before.Spent > 0 {
		v.result.Spend = json.Number(limit.FormatMoney(v.past.Spent))
	}
	if !o.result.OK() {
		return v
	}
	given := results.AnswerOf(o.result)
	v.cut, v.miss = given.Cut, r.Checks.Judge(given, r.Input.Index[o.row.Key].WantsJSON)
	v.tokens = r.API.Dialect.Usage.Read(o.result.Text())[upstream.Tokens]
	if v.miss != nil {
		v.result.Error = &httptask.Failure{Code: results.InvalidAnswer, Message: v.miss.Reason}
		v.goesAgain = !v.miss.Final && r.mayRetry(v)
	}
	return v
}

// repeat is the verdict on a try that has shown nothing of its row, and so spends no retry.
func (r *run) repeat(tried *input.Row, cost int64) verdict {
	before := r.notes.triesOf(tried.Sum)
	return verdict{row: tried, cost: cost, goesAgain: true, past: tries{before.Round + 1, before.Used, before.Spent + cost}}
}

func (r *run) mayRetry(v verdict) bool { return !r.API.AtMostOnce && v.past.Used <= r.MaxRetry }

// carryOut counts what a try has used, and writes its row's line or notes that the row goes again. Neither is synced.
func (r *run) carryOut(v verdict) error {
	r.account(v.cost, v.tokens)
	if !v.goesAgain {
		return r.record(v.row, v.result, v.cut)
	}
	return r.stopUnlessWritten(r.notes.set(v.row.Sum, func(n *rowNote) { *n = rowNote{Note: claimsOf(v.result), Tries: v.past} }))
}

// claimsOf returns the note by which a row's next task may replace the files of a result, or nil if that has none.
func claimsOf(result httptask.Result) []byte {
	if result.Response == nil || len(result.Response.Files) == 0 {
		return nil
	}
	claims := remote.Note{Files: map[string]string{}}
	for _, f := range result.Response.Files {
		claims.Files[f.Path] = f.SHA256
	}
	return claims.Encode()
}
