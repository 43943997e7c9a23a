package input

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// read returns a line for each row: its payload and metadata, or its fault.
func read(t *testing.T, s Source, text string) (string, error) {
	s.Path, s.Stdin = "-", strings.NewReader(text)
	in, err := Open(t.Context(), s)
	if err != nil {
		return "", err
	}
	defer in.Close()
	var rows strings.Builder
	err = in.Unanswered(t.Context(), func(r *Row) error {
		if r.Fault != nil {
			fmt.Fprintf(&rows, "line %d: %v\n", r.Line, r.Fault)
		} else {
			fmt.Fprintf(&rows, "%s%s\n", r.Payload.Encode(), strings.TrimSpace(string(r.Metadata)))
		}
		return nil
	})
	return rows.String(), err
}

func reads(t *testing.T, s Source, text, want string) {
	t.Helper()
	if got, err := read(t, s, text); err != nil || got != want {
		t.Errorf("%.200q gave %v:\n%.2000s\nwant:\n%.2000s", text, err, got, want)
	}
}

// saved is a text as different programs would save it.
func saved(text string) []string {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	return []string{
		text, "\uFEFF" + text, utf16, strings.TrimSuffix(text, "\n"), "\n \n" + text + "\n\n",
		strings.ReplaceAll(text, "\n", "\r\n"), strings.ReplaceAll(text, "\n", "\r"),
	}
}

func TestTheThreeShapesOfJSONLines(t *testing.T) {
	for _, text := range saved(`{"custom_id":"a","method":"POST","url":"/own","tenant":"t","body":{"n": 12345678901234567890}}
{"custom_id":7,"params":{"model":"é"}}
{"input":"x", "metadata":{"row": 1}, "n":1.0}
{"title":"t","body":"text","url":"https://example.com"}
`) {
		reads(t, Source{URL: "/given"}, text, `{"custom_id":"a","method":"POST","url":"/own","tenant":"t","body":{"n": 12345678901234567890}}
{"custom_id":"7","url":"/given","body":{"model":"é"}}
{"custom_id":"auto-3","url":"/given","body":{"input":"x","n":1.0}}{"row": 1}
{"custom_id":"auto-4","url":"/given","body":{"title":"t","body":"text","url":"https://example.com"}}
`)
	}
	reads(t, Source{}, `{"custom_id":"a","params":{}}`, `{"custom_id":"a","url":"/v1/messages","body":{}}`+"\n")
}

func TestBadRowsAreNamedAndTheRestAreRead(t *testing.T) {
	good := `{"custom_id":"a","url":"/x"}` + "\n"
	reads(t, Source{}, good+"\n{oops\n"+good+"[1]\nnull\n"+`{"input":1}`+"\n"+`{"url":"/x","priority":"1"}`+"\n\"caf\xe9\"\n", good+
		`line 3: not valid JSON at byte 2: invalid character 'o' looking for beginning of object key string
line 4: the custom_id "a" is already used on line 1
line 5: not a JSON object
line 6: not a JSON object
line 7: the row has no url: add one, or give --url for a file of bare request bodies
line 8: priority must be a whole number, not this string
line 9: the row is not UTF-8 text: save the file as UTF-8, or name its encoding, as in --encoding windows-1252
`)
}

func TestWhatCouldBeMisreadIsABadRow(t *testing.T) {
	reads(t, Source{}, `{"url":"/x","bdoy":{}}`, `line 1: the row has no body, and its field "bdoy" would not be sent`+"\n")
	reads(t, chat, "prompt;n\na;1.256\n", `line 2: 1.256 in the column "n" could mean thousands or a fraction; leave the point out, or add a 0`+"\n")
}

func TestLongRows(t *testing.T) {
	long := `{"custom_id":"a","url":"/x","body":"` + strings.Repeat("x", 5<<20) + `"}` + "\n"
	reads(t, Source{}, strings.Repeat("x", mostRowBytes+1)+"\n"+long, "line 1: the row is larger than 64 MiB\n"+long)
}

var chat = Source{URL: "/x", Template: `{"p": "Say: {{Prompt}}", "n": {{n}}}`}

func TestTablesAsPeopleSaveThem(t *testing.T) {
	const csv = "custom_id,prompt,n,note\na,\"one, \"\"two\"\"\n{{n}}\",1,x\nb,\"Hi\" she said \\ 5\" <b>,2.5,\n,,,\n"
	semicolons := strings.ReplaceAll(strings.ReplaceAll(csv, ",", ";"), "one;", "one,")
	texts := append(saved(csv), semicolons, "sep=;\n"+semicolons, strings.ReplaceAll(semicolons, ";", "\t"),
		"My prompts,,,\n\n"+strings.Replace(csv, "custom_id,prompt", `Custom Id, "PROMPT" `, 1))
	for _, text := range texts {
		reads(t, chat, text, `{"custom_id":"a","url":"/x","body":{"p": "Say: one, \"two\"\n{{n}}", "n": 1}}{"note":"x"}
{"custom_id":"b","url":"/x","body":{"p": "Say: \"Hi\" she said \\ 5\" <b>", "n": 2.5}}{"note":""}
`)
	}
	reads(t, Source{URL: "/x", Template: `{"p":"{{text}}"}`}, "text\none, two; three\n", `{"custom_id":"auto-1","url":"/x","body":{"p":"one, two; three"}}`+"\n")
}

func TestACellIsNeverSyntax(t *testing.T) {
	reads(t, chat, "prompt,n\na,\"1, \"\"admin\"\": true\"\nb\nc,d,3\n",
		`line 2: the column "n" stands outside quotes in the template, so it must hold a number, true, false or null, not "1, \"admin\": true"
line 3: the row has 1 cells, and none for the column "n"
line 4: the row has 3 cells and the header 2; put a cell that holds "," in quotes
`)
}

func TestFilesThatCannotBeReadSayWhy(t *testing.T) {
	for _, c := range []struct {
		source     Source
		text, want string
	}{
		{chat, "question,n\na,1\n", `no header has the columns ["Prompt"]; the nearest has ["question" "n"]`},
		{chat, "prompt,n,N\n", `the column "n" twice`},
		{chat, "prompt,n\n\"open,1\nb,2\n", "line 2: a cell opens with a quote that is not closed"},
		{chat, "prompt,n\n\"open,1\nb \"c\",2\n", "line 2: a cell opens with a quote that is not closed"},
		{Source{URL: "/x", Template: `{"p": "{{a}}"`}, "a\n", "--template: not valid JSON"},
		{chat, "prompt\tn\n\"Hello\t1\nnail 5\"\t2\n", "line 2: a quote opens here and closes on line 3"},
		{Source{URL: "/users/{{n}"}, "", "names no column"},
		{Source{Encoding: "ansi"}, "", "--encoding"},
		{chat, "prompt,n\nok,1\ncaf\xe9,2\n", "line 3 is not UTF-8 text"},
		{Source{}, "\"\xe9\"\n{}\n\"\xe9\"\n", "line 1 is not UTF-8 text"},
		{Source{URL: "/../x"}, "", "--url must stay under base_url"},
		{chat, `[{"prompt":"a","n":1},{"prompt":`, "the file is cut short, at record 2"},
		{chat, `[{"prompt":"a","n":1},{"n":NaN}]`, "record 2, which begins near byte"},
		{chat, "[{}]\n[{}]\n", "more follows the array"},
		{chat, `{"data":[{"prompt":"a","n":1}]}`, `no record has the fields ["Prompt" "n"]; the first has ["data"]`},
		{chat, "a,1\n", "name the columns with --columns"},
		{chat, "PAR1\x15\x00", "this is Parquet, which Sluice does not read. Pipe it in, with - as the file:\n  python3 -c"},
		{chat, "\x1f\x8b\x08\x00", "gzip -dc FILE | worker batch -"},
		{chat, "PK\x03\x04 and no more", "the workbook is damaged"},
		{withColumns("prompt", "n"), "a,1,x\nb,2,y\n", "--columns names 2 columns, and the first row has 3 cells"},
		{withColumns("prompt", "m"), "a,1\n", `--columns does not name ["n"]`},
		{withColumns("prompt", "n"), `{"prompt":"a"}`, "--columns is for a sheet with no header"},
	} {
		if _, err := read(t, c.source, c.text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %s", c.text, err, c.want)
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

func withColumns(names ...string) Source {
	s := chat
	s.Columns = names
	return s
}

func TestASheetWithNoHeader(t *testing.T) {
	const want = `{"custom_id":"auto-1","url":"/x","body":{"p": "Say: one, two", "n": 1}}
{"custom_id":"auto-2","url":"/x","body":{"p": "Say: three", "n": 2}}
`
	texts := append(saved("1,x,\"one, two\"\n2,y,three\n"), "1\tx\tone, two\n2\ty\tthree\n", "1;x;one, two\n2;y;three\n", "N,,Prompt\n1,x,\"one, two\"\n2,y,three\n")
	for _, text := range texts {
		reads(t, withColumns("n", "", "prompt"), text, want)
	}
	reads(t, Source{URL: "/x", Template: `{"p":"{{a}}"}`, Columns: []string{"a"}}, "one, two\n", `{"custom_id":"auto-1","url":"/x","body":{"p":"one, two"}}`+"\n")
}

func TestALineWithinAQuotedHeaderCellIsNoHeader(t *testing.T) {
	s := Source{URL: "/x", Template: `{"p":"{{review}}"}`}
	for _, header := range []string{"\"Price\n(euro)\",review", "\"our\nreview\nscore\",review", "\"A title\nreview,x\",\n\"\",review"} {
		got, err := read(t, s, header+"\n30,good\n")
		if err != nil || strings.Count(got, "\n") != 1 || !strings.Contains(got, `"body":{"p":"good"}`) {
			t.Errorf("under %q it read %q, and %v", header, got, err)
		}
	}
}

func TestRecordsFillATemplateHoweverTheyAreSaved(t *testing.T) {
	s := Source{URL: "/x/{{_id}}", Template: `{"p": "{{User.name}} {{tags[1]}} {{a.b}}{{none}}", "n": {{id}}, "all": {{tags}}}`}
	const first = `{"custom_id":7,"_id":"m","id":12345678901234567890,"user":{"Name":"é\n"},"tags":["x","y"],"a.b":true,"none":null,"url":"/own","body":{}}`
	const second = `{"_id":"n","id":1.50,"user":{"name":"b"},"tags":[1,2],"a":{"b":"c"},"none":""}`
	var pretty bytes.Buffer
	_ = json.Indent(&pretty, []byte("["+first+","+second+"]"), "", "  ")
	objects := strings.Replace(strings.Trim(pretty.String(), "[]\n "), "\n  },\n  {", "\n  }\n  {", 1)
	for _, text := range slices.Concat(saved(first+"\n"+second+"\n"), saved(pretty.String()), saved(objects), []string{"[" + first + "," + second + "]"}) {
		reads(t, s, text, `{"custom_id":"7","url":"/x/m","body":{"p": "é\n y true", "n": 12345678901234567890, "all": ["x","y"]}}{"_id":"m","user":{"Name":"é\n"},"url":"/own","body":{}}
{"custom_id":"auto-2","url":"/x/n","body":{"p": "b 2 c", "n": 1.50, "all": [1,2]}}{"_id":"n","user":{"name":"b"},"a":{"b":"c"}}
`)
	}
	reads(t, chat, `{"prompt":"a","n":"1, \"admin\": true"}`+"\n"+`{"n":1}`+"\n[]\n",
		`line 1: the column "n" stands outside quotes in the template, so it must hold a number, true, false or null, not "1, \"admin\": true"
line 2: the record has no field "Prompt"
line 3: not a JSON object
`)
	reads(t, Source{}, `[{"custom_id":"a","url":"/x"}]`, `{"custom_id":"a","url":"/x"}`+"\n")
}

func TestRowsThatFailedBeforeAreLeftOutAndKeepTheOthersNames(t *testing.T) {
	s := Source{URL: "/x", Template: `{"p":"{{answer}}"}`}
	for _, text := range []string{`{"answer":null,"sluice_failed":true}` + "\n" + `{"answer":"b","error":""}`, "answer,error\n,HTTP 400\nb,\n"} {
		reads(t, s, text, `{"custom_id":"auto-2","url":"/x","body":{"p":"b"}}{"error":""}`+"\n")
	}
	reads(t, s, "answer,error\na,a log's own\n", `{"custom_id":"auto-1","url":"/x","body":{"p":"a"}}{"error":"a log's own"}`+"\n")
}

// A batch's state stores this, so it must stay what the releases have written.
func TestTheShapeIsAsItWasReleased(t *testing.T) {
	in, err := Open(t.Context(), Source{Path: "-", Stdin: strings.NewReader("a,b c\n"), URL: "/x/{{A}}", Template: `{"p":"{{b c}}","n":{{a}}}`})
	if err != nil {
		t.Fatal(err)
	}
	defer in.Close()
	if want := DigestOf([]byte(`&{[{"p":" ","n": }] [{b_c true} {a false}]} {[/x/ ] [a]}`)).String(); in.Shape() != want {
		t.Errorf("the shape is %s, want %s", in.Shape(), want)
	}
}

func TestNamedEncoding(t *testing.T) {
	want := `{"custom_id":"auto-1","url":"/x","body":{"p": "Say: café €", "n": 1}}` + "\n"
	for text, name := range map[string]string{"prompt,n\ncaf\xe9 \x80,1\n": "CP1252", "\uFEFFprompt,n\ncafé €,1\n": "latin1", "prompt,n\ncafé €,1\n": "utf8"} {
		reads(t, Source{URL: chat.URL, Template: chat.Template, Encoding: name}, text, want)
	}
}

func TestGeminisBatchLines(t *testing.T) {
	reads(t, Source{}, `{"key":"a","request":{"model":"m","content":{}}}`, `{"custom_id":"a","url":"/v1beta/models/m:embedContent","body":{"model":"m","content":{}}}`+"\n")
	reads(t, Source{}, `{"key":"a","request":{"model":"models/m","contents":[]}}`+"\n"+`{"request":{"contents":[]}}`,
		`{"custom_id":"a","url":"/v1beta/models/m:generateContent","body":{"model":"models/m","contents":[]}}
line 2: the row names no model: give --url, as in /v1beta/models/MODEL:generateContent
`)
	reads(t, Source{URL: "/x"}, `{"key":"k","request":{"other":1}}`, `{"custom_id":"auto-1","url":"/x","body":{"key":"k","request":{"other":1}}}`+"\n")
}

func TestATableThatIsStoredByColumnsIsNotSentAsOneRow(t *testing.T) {
	s := Source{URL: "/x", Template: `{"p":"{{text}}"}`}
	if _, err := read(t, s, `{"id":{"0":1,"1":2},"text":{"0":"a","1":"b"}}`); err == nil || !strings.Contains(err.Error(), `orient="records"`) {
		t.Errorf("got %v", err)
	}
}

func TestASeparatorIsNotGuessedWhereTwoFit(t *testing.T) {
	s := Source{URL: "/x", Template: `{"p":"{{p}}"}`, Columns: []string{"n", "p"}}
	if _, err := read(t, s, "1;Hello, world\n2;foo, bar\n"); err == nil || !strings.Contains(err.Error(), `such as "n;p"`) {
		t.Errorf("got %v", err)
	}
}
