package batch

import (
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/sluice/sluice/internal/httptask"
)

func TestCellsStayText(t *testing.T) {
	for cell, want := range map[string]string{
		"=1+1": "'=1+1", " @SUM(A1)": "' @SUM(A1)", "- a point": "'- a point", "+1 555 0100": "'+1 555 0100", "-1+1": "'-1+1", "\tx": "'\tx",
		"-5": "-5", "-1.234,5": "-1.234,5", "+3e-2": "+3e-2", "a=b": "a=b", "": "",
	} {
		if got := asText(cell); got != want {
			t.Errorf("%q became %q, want %q", cell, got, want)
		}
	}
	if got := asText(strings.Repeat("😀", 20_000)); len(utf16.Encode([]rune(got))) > maxCell || !strings.HasSuffix(got, "😀"+cutNote) {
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
		if got := (extract{}).from(&httptask.Result{Response: &httptask.Response{StatusCode: 200, Body: []byte(body)}}, true); got != "one two" {
			t.Errorf("%s gave %q", body, got)
		}
	}
}

func TestPathsAsPeopleWriteThem(t *testing.T) {
	result := &httptask.Result{Response: &httptask.Response{StatusCode: 200, Body: []byte(`{"a":[{"n":12345678901234567890,"json":"{\"n\":12345678901234567890}"}]}`)}}
	for _, path := range []string{"a.0.n", "a[0].n", ".a[0].n", "$.a[0].n", "response.body.a.0.n", "a.0.json.@fromstr.n"} {
		e, err := parseExtract("column=" + path)
		if got := e.from(result, false); err != nil || got != "12345678901234567890" {
			t.Errorf("%s gave %q, %v", path, got, err)
		}
	}
}

func TestCellsInAURLStayOneValue(t *testing.T) {
	reads(t, Source{URL: "/users/{{ID}}?q={{q}}"}, "id,q\na/b?c#d e,x&y=z é\n..,1\n,1\n",
		`{"custom_id":"auto-1","url":"/users/a%2Fb%3Fc%23d%20e?q=x%26y%3Dz+%C3%A9"}{"id":"a/b?c#d e","q":"x&y=z é"}
line 3: the column "id" is "..", which would make the url another path
line 4: the column "id" is "", which would make the url another path
`)
}

func TestNamedEncoding(t *testing.T) {
	want := `{"custom_id":"auto-1","url":"/x","body":{"p": "Say: café €", "n": 1}}` + "\n"
	for text, name := range map[string]string{"prompt,n\ncaf\xe9 \x80,1\n": "CP1252", "\uFEFFprompt,n\ncafé €,1\n": "latin1", "prompt,n\ncafé €,1\n": "utf8"} {
		reads(t, Source{URL: chat.URL, Template: chat.Template, Encoding: name}, text, want)
	}
}

func TestGeminisBatchLines(t *testing.T) {
	reads(t, Source{}, `{"key":"a","request":{"model":"models/m","contents":[]}}`+"\n"+`{"request":{"contents":[]}}`,
		`{"custom_id":"a","url":"/v1beta/models/m:generateContent","body":{"model":"models/m","contents":[]}}
line 2: the row names no model: give --url, as in /v1beta/models/MODEL:generateContent
`)
	reads(t, Source{URL: "/x"}, `{"key":"k","request":{"other":1}}`, `{"custom_id":"auto-1","url":"/x","body":{"key":"k","request":{"other":1}}}`+"\n")
}
