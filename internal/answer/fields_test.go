package answer

import (
	"strconv"
	"strings"
	"testing"
)

func message(text string, blocks ...string) Answer {
	content := strings.Join(append([]string{`{"type":"text","text":` + strconv.Quote(text) + "}"}, blocks...), ",")
	return Read([]byte(`{"id":"msg_1","type":"message","content":[`+content+`],"stop_reason":"end_turn"}`), "")
}

func TestAReplysOwnFieldsDoNotStandForTheAnswers(t *testing.T) {
	a, checks := message(`{"type":"billing"}`), Checks{Required: []string{"type"}}
	if got := a.Get("answer.type").Str; got != "billing" || !a.Hides("type") || a.Hides("id") {
		t.Errorf("got %q, hidden %v", got, a.Hides("type"))
	}
	if checks.Judge(a, false) != nil || checks.Judge(message("{}"), false) == nil {
		t.Error("the reply's type was taken for the answer's")
	}
}

func TestASchemaJudgesTheValueThatAPathFinds(t *testing.T) {
	var checks Checks
	if err := checks.UseSchema("s.json", `{"required":["v"],"properties":{"v":{"maximum":5}}}`); err != nil {
		t.Fatal(err)
	}
	streamed := strconv.Quote(`data: {"candidates":[{"content":{"parts":[{"functionCall":{"args":{"v":3}}}]},"finishReason":"STOP"}]}` + "\n\n")
	for name, a := range map[string]Answer{
		"a key in several objects": message(`{"a":[{"v":"v"},"v","v",{"v":1}],"v":3}`),
		"words before a tool":      message("Let me note that.", `{"type":"tool_use","input":{"v":3}}`),
		"a streamed tool":          Read([]byte(streamed), "text/event-stream"),
	} {
		if miss := checks.Judge(a, false); miss != nil || a.Get("v").Int() != 3 {
			t.Errorf("%s gave %v and %v", name, miss, a.Get("v"))
		}
	}
	if checks.Judge(message(`{"v":99,"a":{},"v":3}`), false) == nil {
		t.Error("a key passed that is there twice")
	}
}
