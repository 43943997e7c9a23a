package table

import (
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/sluice/sluice/internal/answer"
)

func TestCellsStayText(t *testing.T) {
	for cell, want := range map[string]string{
		"=1+1": "'=1+1", " @SUM(A1)": "' @SUM(A1)", "- a point": "'- a point", "+1 555 0100": "'+1 555 0100", "-1+1": "'-1+1", "\tx": "'\tx",
		"-5": "-5", "-1.234,5": "-1.234,5", "+3e-2": "+3e-2", "a=b": "a=b", "": "",
	} {
		if got := AsText(cell); got != want {
			t.Errorf("%q became %q, want %q", cell, got, want)
		}
	}
	if got := AsText(strings.Repeat("😀", 20_000)); len(utf16.Encode([]rune(got))) > maxCell || !strings.HasSuffix(got, "😀"+cutNote) {
		t.Errorf("a long cell ends in %q", got[len(got)-60:])
	}
}

func TestAnswerIsFoundInEachProvidersReply(t *testing.T) {
	for _, body := range []string{
		`{"choices":[{"message":{"content":"one two"}}]}`,
		`{"choices":[{"message":{"content":null,"refusal":"one two"}}]}`,
		`{"output":[{"type":"reasoning","content":[{"text":"hm"}]},{"type":"message","content":[{"text":"one"},{"text":" two"}]}]}`,
		`{"content":[{"type":"thinking","thinking":"hm"},{"type":"text","text":"one"},{"type":"text","text":" two"}]}`,
		`{"candidates":[{"content":{"parts":[{"text":"hm","thought":true},{"text":"one"},{"text":" two"}]}}]}`,
	} {
		if got := (extract{}).from(new(answer.Read([]byte(body), "")), true).Text; got != "one two" {
			t.Errorf("%s gave %q", body, got)
		}
	}
}

func TestPathsAsPeopleWriteThem(t *testing.T) {
	result := new(answer.Read([]byte(`{"a":[{"n":12345678901234567890,"json":"{\"n\":12345678901234567890}"}]}`), ""))
	for _, path := range []string{"a.0.n", "a[0].n", ".a[0].n", "$.a[0].n", "response.body.a.0.n", "a.0.json.@fromstr.n"} {
		e, err := parseExtract("column=" + path)
		if got := e.from(result, false).Text; err != nil || got != "12345678901234567890" {
			t.Errorf("%s gave %q, %v", path, got, err)
		}
	}
}
