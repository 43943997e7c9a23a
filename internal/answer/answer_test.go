package answer_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/answer"
)

func quoted(text string) string {
	data, _ := json.Marshal(text)
	return string(data)
}

func whole(body string) answer.Answer { return answer.Read([]byte(body), "") }

func streamed(events ...string) answer.Answer {
	return answer.Read([]byte(quoted("data: "+strings.Join(events, "\r\n\r\ndata:")+"\n\ndata: [DONE]\n\n")), "text/event-stream")
}

func chat(text, end string) answer.Answer {
	return whole(`{"id":"c","choices":[{"message":{"content":` + quoted(text) + `},"finish_reason":"` + end + `"}]}`)
}

func TestEachProvidersCutIsFound(t *testing.T) {
	for body, want := range map[string]answer.Cut{
		`{"choices":[{"message":{"content":"a"},"finish_reason":"stop"}]}`:                           "",
		`{"choices":[{"message":{"content":null},"finish_reason":"tool_calls"}]}`:                    "",
		`{"choices":[{"finish_reason":"stop"},{"text":"a","finish_reason":"length"}]}`:               answer.ByTokenCap,
		`{"choices":[{"message":{},"finish_reason":"content_filter"}]}`:                              answer.ByFilter,
		`{"choices":[{"message":{"refusal":"no"},"finish_reason":"stop"}]}`:                          answer.ByRefusal,
		`{"status":"incomplete","output":[],"incomplete_details":{"reason":"max_output_tokens"}}`:    answer.ByTokenCap,
		`{"output":[{"type":"reasoning"}],"incomplete_details":{"reason":"content_filter"}}`:         answer.ByFilter,
		`{"output":[{"type":"message","content":[{"type":"refusal","refusal":"no"}]}]}`:              answer.ByRefusal,
		`{"content":[{"type":"text","text":"a"}],"stop_reason":"max_tokens"}`:                        answer.ByTokenCap,
		`{"content":[],"stop_reason":"refusal"}`:                                                     answer.ByRefusal,
		`{"content":[{"type":"text","text":"a"}],"stop_reason":"stop_sequence"}`:                     "",
		`{"candidates":[{"content":{"role":"model"},"finishReason":"MAX_TOKENS"}]}`:                  answer.ByTokenCap,
		`{"candidates":[{"finishReason":"RECITATION"}]}`:                                             answer.ByFilter,
		`{"promptFeedback":{"blockReason":"OTHER"}}`:                                                 answer.ByFilter,
		`{"object":"subscription","status":"incomplete","length":3,"content":"text","output":["a"]}`: "",
	} {
		if got := whole(body).Cut; got != want {
			t.Errorf("%s is cut by %q, want %q", body, got, want)
		}
	}
}

func TestAStreamsAnswerIsItsText(t *testing.T) {
	const gemini1, gemini2 = `{"candidates":[{"content":{"parts":[{"text":"hm","thought":true},{"text":"[1"}]}}]}`,
		`{"candidates":[{"content":{"parts":[{"text":"2]"}]},"finishReason":"MAX_TOKENS"}],"usageMetadata":{"n":7}}`
	for path, a := range map[string]answer.Answer{
		"usage.total_tokens": streamed(`{"choices":[]}`, `{"choices":[{"index":0,"delta":{"content":"[1"}},{"index":1,"delta":{"content":"x"}}]}`,
			`{"choices":[{"delta":{"content":"2]"},"finish_reason":"length"}],"usage":null}`, `{"choices":[],"usage":{"total_tokens":7}}`),
		"usage.input_tokens": streamed(`{"type":"message_start","message":{"usage":{"input_tokens":7}}}`,
			`{"type":"content_block_delta","delta":{"thinking":"hm"}}`, `{"type":"content_block_delta","delta":{"text":"[12]"}}`,
			`{"type":"message_delta","delta":{"stop_reason":"max_tokens"},"usage":{"output_tokens":2}}`),
		"usage.n": streamed(`{"type":"response.output_text.delta","delta":"[12]"}`,
			`{"type":"response.incomplete","response":{"incomplete_details":{"reason":"max_output_tokens"},"usage":{"n":7}}}`),
		"usageMetadata.n":         streamed(gemini1, gemini2),
		"usageMetadata.@values.0": whole("[" + gemini1 + "," + gemini2 + "]"),
	} {
		if text, _ := a.Text(); text != "[12]" || a.Cut != answer.ByTokenCap || a.Get(path).Int() != 7 {
			t.Errorf("the text is %q, cut by %q, and %s is %v", text, a.Cut, path, a.Get(path))
		}
	}
}

func TestAValueComesOnlyFromWholeJSON(t *testing.T) {
	for text, want := range map[string]string{
		`{"score":125}`: "125", "```json\n{\"score\":125}\n```\n": "125", "```{\"score\":125}```": "125", "\uFEFF {\"score\":125}": "125",
		`{"score":12`: "", "```json\n{\"score\":12": "", `Sure: {"score":125}`: "", `{"score":125} {"score":1}`: "", `{"score":125,}`: "",
	} {
		for _, path := range []string{"choices.0.message.content.@fromstr.score", "choices.0.message.content|@fromstr|score", "score"} {
			if got := chat(text, "stop").Get(path).Raw; got != want {
				t.Errorf("%s of %q is %q, want %q", path, text, got, want)
			}
		}
	}
	if got := answer.Read([]byte(quoted(`[7,12`)), "application/json").Get("1"); got.Exists() {
		t.Errorf("a reply that is cut short gave %v", got)
	}
}

func TestWhichAnswersMiss(t *testing.T) {
	const schema = `{"type":"object","properties":{"score":{"type":"integer"}},"required":["score"]}`
	var none, bySchema, byWrapped answer.Checks
	for checks, text := range map[*answer.Checks]string{&bySchema: schema, &byWrapped: `{"type":"json_schema","json_schema":{"name":"a","schema":` + schema + `}}`} {
		if err := checks.UseSchema("schema.json", text); err != nil {
			t.Fatal(err)
		}
	}
	byPath := answer.Checks{Required: []string{"score"}}
	tool := whole(`{"content":[{"type":"tool_use","input":{"score":1}}],"stop_reason":"tool_use"}`)
	for i, c := range []struct {
		checks    answer.Checks
		answer    answer.Answer
		wantsJSON bool
		want      string
		final     bool
	}{
		{none, chat("It began", "length"), false, "", false},
		{none, chat("12", "length"), true, "cut short by the token cap (length)", true},
		{none, chat("", "content_filter"), true, "cut short by a content filter", false},
		{none, chat("Sure!", "stop"), true, `not whole JSON: "Sure!"`, false},
		{none, whole(`{"id":"a job's"}`), true, "", false},
		{bySchema, chat("```json\n{\"score\":1}\n```", "stop"), false, "", false},
		{bySchema, tool, false, "", false},
		{bySchema, whole(`{"score":1}`), false, "", false},
		{bySchema, chat(`{"score":"1"}`, "stop"), false, "does not fit the schema: at '/score': got string, want integer", false},
		{byWrapped, chat(`{}`, "stop"), false, "missing property 'score'", false},
		{byPath, chat(`{"score":0}`, "stop"), false, "", false},
		{byPath, chat(`{"score":null}`, "stop"), false, "no value at score", false},
		{byPath, chat(`{"score":12`, "length"), false, "token cap", true},
	} {
		miss := c.checks.Judge(c.answer, c.wantsJSON)
		if (miss == nil) != (c.want == "") || miss != nil && (!strings.Contains(miss.Reason, c.want) || miss.Final != c.final) {
			t.Errorf("case %d gave %+v, want %q", i, miss, c.want)
		}
	}
}

func TestABadSchemaSaysWhy(t *testing.T) {
	for text, want := range map[string]string{"{\n\"type\": }": "not valid JSON, on line 2", `{"type":"text"}`: "it is no JSON Schema: at '/type'"} {
		if err := new(answer.Checks).UseSchema("schema.json", text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", text, err)
		}
	}
}

func TestWhichRequestsAskForJSON(t *testing.T) {
	for body, want := range map[string]bool{
		`{"response_format":{"type":"json_object"}}`: true, `{"text":{"format":{"type":"json_schema"}}}`: true,
		`{"output_config":{"format":{"type":"json_schema"}}}`: true, `{"generationConfig":{"responseMimeType":"application/json"}}`: true,
		`{"response_format":"b64_json"}`: false, `{"response_format":{"type":"text"},"input":"json_object"}`: false,
	} {
		if answer.IsAskedInJSON([]byte(body)) != want {
			t.Errorf("%s: want %v", body, want)
		}
	}
}
