//go:build unix

package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/xuri/excelize/v2"

	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

// exam is a folder in which a batch runs, in one process or on a fleet, against a model that costs 1.00 a call.
type exam struct {
	*desk
	command []string

	mu sync.Mutex
	// asked counts the calls for each prompt, and keys those for each idempotency key.
	asked, keys map[string]int
}

const askTemplate = `{"model": "m", "messages": [{"content": "{{text}}"}]}`

// onBothRunners runs a test with worker batch, and with enqueue.
func onBothRunners(t *testing.T, test func(*exam)) {
	t.Parallel()
	for _, command := range [][]string{{"worker", "batch"}, {"enqueue"}} {
		t.Run(command[0], func(t *testing.T) {
			t.Parallel()
			e := &exam{desk: &desk{T: t, dir: t.TempDir()}, command: command, asked: map[string]int{}, keys: map[string]int{}}
			api := httptest.NewServer(http.HandlerFunc(e.answer))
			t.Cleanup(api.Close)
			e.write("sluice.yaml", fmt.Sprintf(
				"apis: {api: {base_url: %q, dialect: openai, idempotency_header: Key, units: {calls: {default: 1}}, prices: {m: {each: {calls: 1}}}}}", api.URL))
			e.write("schema.json", "\uFEFF"+`{"type": "object", "required": ["score"]}`)
			if command[0] == "enqueue" {
				redisURL := testredis.AnyURL(t)
				e.command = append(command, "--redis", redisURL)
				rig.Start(t, rig.Command("worker", "--config", filepath.Join(e.dir, "sluice.yaml"), "--redis", redisURL)).Await("worker started")
			}
			test(e)
		})
	}
}

// answer goes by the prompt's first word.
func (e *exam) answer(w http.ResponseWriter, r *http.Request) {
	var body struct{ Messages []struct{ Content string } }
	_ = json.NewDecoder(r.Body).Decode(&body)
	prompt := body.Messages[0].Content
	e.calls.Add(1)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.asked[prompt]++
	if e.keys[r.Header.Get("Key")]++; e.keys[r.Header.Get("Key")] > 1 && prompt != "refused" {
		e.Errorf("%q came again with its idempotency key, and so would get the same answer", prompt)
	}
	text, end := "```json\n{\"score\": 125}\n```", "stop"
	switch kind, _, _ := strings.Cut(prompt, " "); {
	case kind == "refused":
		w.WriteHeader(http.StatusBadRequest)
		return
	case kind == "cut":
		text, end = `{"score": 12`, "length"
	case kind == "never", kind == "once" && e.asked[prompt] == 1:
		text = `{"grade": 1}`
	case kind == "echo":
		text = prompt[len("echo "):]
	}
	content, _ := json.Marshal(text)
	_, _ = fmt.Fprintf(w, `{"choices":[{"message":{"content":%s},"finish_reason":%q}]}`, content, end)
}

// ask runs a batch of a file, and checks what it prints.
func (e *exam) ask(file string, want []string, args ...string) {
	e.Helper()
	common := []string{file, "--config", "sluice.yaml", "--api", "api", "--url", "/v1/chat/completions", "--template", askTemplate, "--out", "out.jsonl"}
	cmd := rig.Command(e.command[0], slices.Concat(e.command[1:], common, args)...)
	cmd.Dir = e.dir
	p := rig.Start(e, cmd)
	p.Wait()
	for _, text := range want {
		contains(e.T, p.Output(), text)
	}
}

func (e *exam) hasAsked(want string) {
	e.Helper()
	e.mu.Lock()
	defer e.mu.Unlock()
	if got := fmt.Sprint(e.asked); got != "map["+want+"]" {
		e.Errorf("the calls are %s, want %s", got, want)
	}
}

func numbered(word string, n int) string {
	text := "text\n"
	for i := range n {
		text += fmt.Sprintln(word, i)
	}
	return text
}

func TestAMissSpendsARetryAndInTheEndFailsItsRow(t *testing.T) {
	onBothRunners(t, func(e *exam) {
		e.write("in.csv", "text\ngood\nonce\nnever\ncut\nrefused\n")
		e.ask("in.csv", []string{"2 of 5 rows succeeded, 3 failed", "7.00 spent", "2 of the failed rows have an invalid answer"},
			"--schema", "schema.json", "--max-retry", "2", "--table", "t.csv", "--extract", "score=choices.0.message.content.@fromstr.score")
		e.hasAsked("cut:1 good:1 never:3 once:2 refused:1")
		contains(e.T, e.read("t.csv"), "good,125,\r\nonce,125,\r\nnever,,line 4: the answer does not fit the schema: missing property 'score'\r\n"+
			"cut,,line 5: the answer was cut short by the token cap (length)\r\nrefused,,line 6: HTTP 400: Bad Request\r\n")
		contains(e.T, e.read("out.jsonl"), `{\"grade\": 1}"},"finish_reason":"stop"}]}},"error":{"code":"invalid_answer"`)
		contains(e.T, e.read("out.jsonl"), `"line":4},"spend":3.00`)
		e.ask("in.csv", []string{"2 of 5 rows succeeded"}, "--schema", "schema.json", "--max-retry", "0", "--retry-failed")
		e.hasAsked("cut:2 good:1 never:4 once:2 refused:2")
	})
}

func TestACheckThatIsAddedLaterJudgesTheAnsweredRows(t *testing.T) {
	onBothRunners(t, func(e *exam) {
		e.write("in.csv", "text\ngood\nonce\ncut\n")
		e.ask("in.csv", []string{"3 of 3 rows succeeded", "1 of the answers that succeeded were cut short by the token cap"}, "--table", "t.csv", "--extract", "score=score")
		contains(e.T, e.read("t.csv"), "good,125,\r\nonce,,warning: the answer has no value for any column\r\ncut,,warning: the answer was cut short by the token cap (length)\r\n")
		contains(e.T, e.read("out.jsonl"), `"incomplete":"token_cap"`)
		e.ask("in.csv", []string{"0 of 3 rows succeeded"}, "--require", "scroe")
		e.ask("in.csv", []string{"0 of 3 rows succeeded"})
		e.ask("in.csv", []string{"1 of 3 rows succeeded, 2 failed"}, "--require", "score")
		e.hasAsked("cut:1 good:1 once:1")
		e.ask("in.csv", []string{"2 of 3 rows succeeded", "5.00 spent by all runs"}, "--require", "score", "--retry-failed", "--max-spend", "100")
		e.hasAsked("cut:2 good:1 once:2")
	})
}

func TestMissesCountTowardsMaxSpendAcrossRuns(t *testing.T) {
	onBothRunners(t, func(e *exam) {
		e.write("in.csv", numbered("once", 10))
		for _, amount := range []int64{7, 7, 13} {
			e.ask("in.csv", []string{"stopped at --max-spend", ", 0 failed"}, "--schema", "schema.json", "--max-spend", fmt.Sprint(amount))
			if e.calls.Load() != amount {
				e.Errorf("%d calls were made for %d.00", e.calls.Load(), amount)
			}
		}
		e.ask("in.csv", []string{"10 of 10 rows succeeded", "20.00 spent"}, "--schema", "schema.json", "--max-spend", "20")
	})
}

func TestARunStopsIfItsFirstRowsAllMiss(t *testing.T) {
	onBothRunners(t, func(e *exam) {
		e.write("in.csv", numbered("never", 3000))
		e.ask("in.csv", []string{"the first 50 rows all have invalid answers", "missing property 'score'"}, "--schema", "schema.json", "--max-retry", "1")
		if calls := e.calls.Load(); calls < 100 || calls > 1000 {
			e.Errorf("%d calls were made", calls)
		}
		if kept := strings.Count(e.read("out.jsonl"), "invalid_answer"); kept < 50 {
			e.Errorf("%d rows have kept their replies", kept)
		}
		e.write("other.csv", numbered("once", 120))
		e.ask("other.csv", []string{"120 of 120 rows succeeded"}, "--schema", "schema.json", "--out", "other.jsonl")
	})
}

func TestRowsThatHaveChangedRunAgainOnRequest(t *testing.T) {
	onBothRunners(t, func(e *exam) {
		e.write("in.jsonl", `{"custom_id":"a","text":"echo a"}`+"\n"+`{"custom_id":"b","text":"echo b"}`+"\n"+`{"custom_id":"c","text":"echo c"}`)
		e.ask("in.jsonl", []string{"3 of 3 rows succeeded"})
		e.write("in.jsonl", `{"custom_id":"b","text":"echo B"}`+"\n"+`{"custom_id": "a", "text": "echo a"}`)
		e.ask("in.jsonl", []string{"add --redo-changed"})
		e.ask("in.jsonl", []string{"2 of 2 rows succeeded", "1 row had changed"}, "--redo-changed", "--table", "t.csv")
		e.hasAsked("echo B:1 echo a:1 echo b:1 echo c:1")
		contains(e.T, e.read("t.csv"), "custom_id,text,answer,error\r\nb,echo B,B,\r\na,echo a,a,\r\n")
		if kept, replaced := strings.Count(e.read("out.jsonl"), "\n"), strings.Count(e.read("out.jsonl.replaced"), "\n"); kept != 2 || replaced != 2 {
			e.Errorf("%d lines are kept and %d replaced, want 2 of each", kept, replaced)
		}
	})
}

func TestARowThatMakesTheSameRequestKeepsItsAnswer(t *testing.T) {
	onBothRunners(t, func(e *exam) {
		e.write("in.csv", "text,note\necho a,\necho b,\necho c,\necho d,\n")
		e.ask("in.csv", []string{"4 of 4 rows succeeded"})
		e.write("in.csv", "text,note\necho a,seen\necho c,\necho d,\necho e,\n")
		e.ask("in.csv", []string{"4 of 4 rows succeeded", "1 answer is of a row that is gone"}, "--redo-changed")
		e.ask("in.csv", []string{"4 of 4 rows succeeded"}, "--table", "t.csv")
		e.hasAsked("echo a:1 echo b:1 echo c:1 echo d:1 echo e:1")
		contains(e.T, e.read("t.csv"), "echo a,seen,a,\r\necho c,,c,\r\necho d,,d,\r\necho e,,e,\r\n")
	})
}

func TestATableFeedsTheNextStageWithoutItsFailedRows(t *testing.T) {
	onBothRunners(t, func(e *exam) {
		e.write("in.csv", "zip,text\n00501,echo echo =1+1\n00502,refused\n")
		for i, table := range []string{"one.jsonl", "one.csv", "one.xlsx"} {
			e.ask("in.csv", []string{"1 of 2 rows succeeded"}, "--table", table)
			e.ask(table, []string{"1 row is left out", "1 of 1 rows succeeded"},
				"--template", strings.Replace(askTemplate, "text", "answer", 1), "--out", fmt.Sprint(i, ".out"), "--table", "two.xlsx")
			book, err := excelize.OpenFile(filepath.Join(e.dir, "two.xlsx"))
			rig.Must(e, err)
			rows, err := book.GetRows("Sheet1")
			formula, _ := book.GetCellFormula("Sheet1", "E2")
			rig.Must(e, errors.Join(err, book.Close()))
			const want = `[["zip" "text" "answer" "error" "answer_2" "error_2"] ["00501" "echo echo =1+1" "echo =1+1" "" "=1+1"] ` +
				`["00502" "refused" "" "line 3: HTTP 400: Bad Request" "" "left out, since it has failed before"]]`
			if got := fmt.Sprintf("%q", rows); got != want || formula != "" {
				e.Errorf("after %s the workbook has %s, and the formula %q", table, got, formula)
			}
		}
		contains(e.T, e.read("one.jsonl"), `{"zip":"00501","text":"echo echo =1+1","answer":"echo =1+1"}`+"\n"+`{"zip":"00502","text":"refused","answer":null,"error":"line 3`)
		e.hasAsked("echo =1+1:3 echo echo =1+1:1 refused:1")
	})
}

func TestARowThatRunsAgainReplacesItsOwnFile(t *testing.T) {
	d := newDesk(t, map[string]string{"in/a.png": "first"})
	args := []string{"in", "--url", "/look", "--template", `{"image": "{{base64 path}}"}`, "--save", "seen/{{name}}", "--redo-changed"}
	d.batch("1 of 1 rows succeeded", 1, args...)
	d.write("in/a.png", "second")
	d.batch("1 of 1 rows succeeded", 2, args...)
	if _, err := os.Stat(filepath.Join(d.dir, "out.jsonl.jobs")); d.read("seen/a.png") != "second" || err == nil {
		t.Errorf("the file has %q, and the notes are left: %v", d.read("seen/a.png"), err == nil)
	}
}
