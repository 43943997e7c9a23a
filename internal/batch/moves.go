package batch

import (
	"context"

	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/batch/results"
)

// findMoves gives the answer of a row that has changed or is gone to a row that now makes the same request. That
// is so for the rows below one that was deleted, if they have no custom_id, and after an edit to a cell that is not sent.
func (e *earlier) findMoves(ctx context.Context, path string) error {
	// spare has the numbers of such lines by their requests, and answered the keys of the rows that have their own.
	spare, answered := map[string][]int{}, map[input.Digest]bool{}
	err := results.EachLine(path, func(number int, text []byte) error {
		line, sum, _ := results.Parse(text) // judge meets any error
		if line == nil {
			return nil
		}
		key, _ := line.Key(sum)
		if e.Input.Index[key].Sum == sum {
			answered[key] = true
		} else if line.OK() && len(line.Response.Files) == 0 {
			spare[line.Request] = append(spare[line.Request], number)
		}
		return nil
	})
	if err != nil || len(spare) == 0 {
		return err
	}
	return e.Input.Each(ctx, func(r *input.Row) error {
		request := r.Request.String()
		if numbers := spare[request]; len(numbers) > 0 && r.Fault == nil && !r.LeftOut && !answered[r.Key] {
			e.moves[numbers[0]], e.movedTo[r.Key] = new(results.LabelOf(r)), true
			spare[request] = numbers[1:]
		}
		return nil
	})
}
