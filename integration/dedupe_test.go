//go:build unix

package integration

import (
	"strings"
	"testing"
)

func TestIdenticalRequestsOfATenantAreSentOnce(t *testing.T) {
	onBothRunners(t, func(e *exam) {
		rows := "custom_id,tenant,text,note\na,x,good,1\nb,x,good,2\nc,y,good,3\nd,x,refused,4\ne,x,refused,5\nf,x,once,6\ng,x,once,7\n"
		e.write("in.csv", rows)
		e.ask("in.csv", []string{"3, each of which saves a call", "estimated cost: up to 4.00"}, "--dedupe", "--dry-run")
		e.ask("in.csv", []string{"5 of 7 rows succeeded, 2 failed", "4.00 spent", "3 rows are duplicates"},
			"--dedupe", "--schema", "schema.json", "--table", "t.csv", "--extract", "score=score")
		e.hasAsked("good:2 once:2 refused:1")
		contains(e.T, e.read("t.csv"), "b,x,good,2,125,\r\n")
		contains(e.T, e.read("t.csv"), "e,x,refused,5,,line 6: the same as line 5: HTTP 400: Bad Request\r\nf,x,once,6,125,\r\ng,x,once,7,125,\r\n")
		contains(e.T, e.read("out.jsonl"), `"spend":0.00,"duplicate_of":"a"`)

		// A row that is added later, even above its equal, has the answer that was paid for.
		e.write("in.csv", strings.Replace(rows, "\n", "\nh,y,good,0\n", 1))
		e.ask("in.csv", []string{"6 of 8 rows succeeded", "4.00 spent by all runs"}, "--dedupe", "--retry-failed", "--max-spend", "100")
		e.hasAsked("good:2 once:2 refused:2")
	})
}

func TestRowsAreNotDedupedUnlessAsked(t *testing.T) {
	onBothRunners(t, func(e *exam) {
		e.write("in.csv", "text\ngood\ngood\n")
		e.ask("in.csv", []string{"2 of 2 rows succeeded"})
		e.hasAsked("good:2")
	})
}

func TestFilesAreDuplicatesOnlyIfEveryByteIsEqual(t *testing.T) {
	silence := strings.Repeat("0", 1<<20)
	d := newDesk(t, map[string]string{"in/a.wav": silence + "a" + silence, "in/b.wav": silence + "b" + silence, "in/c.wav": silence + "a" + silence})
	args := []string{"in", "--url", "/listen", "--form", "file=@{{path}}", "--dedupe"}
	d.batch("--dedupe does not go with saving files", 0, append(args, "--save", "texts")...)
	d.batch("1 row is a duplicate", 2, args...)
}
