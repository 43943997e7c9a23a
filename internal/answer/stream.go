package answer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

// assemble returns the reply that a stream would have been without streaming, as far as its text,
// its end and its usage go. For any other reply, and for a stream of an unknown shape, there is none.
func assemble(body gjson.Result, contentType string) gjson.Result {
	var s stream
	switch {
	case body.Type == gjson.String && (strings.HasPrefix(contentType, "text/event-stream") || strings.HasPrefix(body.Str, "data:")):
		for line := range strings.Lines(body.Str) {
			if data, isData := strings.CutPrefix(line, "data:"); isData && gjson.Valid(data) {
				s.add(gjson.Parse(data))
			}
		}
	case body.IsArray() && (body.Get("0.candidates").Exists() || body.Get("0.promptFeedback").Exists()):
		for _, event := range body.Array() {
			s.add(event)
		}
	}
	return gjson.Parse(s.whole())
}

type shape int

const (
	chat shape = iota + 1
	messages
	candidates
)

// stream is what the events so far have said of the first answer.
type stream struct {
	shape                    shape
	text, refusal, arguments strings.Builder
	end, model               string
	// usage has each count's latest JSON. feedback is Gemini's of the prompt, and response OpenAI's whole reply.
	usage              map[string]json.RawMessage
	feedback, response string
}

func (s *stream) add(event gjson.Result) {
	s.model = cmp.Or(event.Get("model").Str, event.Get("message.model").Str, s.model)
	for _, path := range []string{"usage", "message.usage", "x_groq.usage", "usageMetadata"} {
		if usage := event.Get(path); usage.IsObject() {
			_ = json.Unmarshal([]byte(usage.Raw), &s.usage) // the event is valid JSON
		}
	}
	switch kind := event.Get("type").Str; {
	case event.Get("choices").Exists():
		s.addChoices(event.Get("choices"))
	case event.Get("candidates").Exists() || event.Get("promptFeedback").Exists():
		s.shape, s.feedback = candidates, cmp.Or(event.Get("promptFeedback").Raw, s.feedback)
		for _, piece := range event.Get("candidates.0.content.parts.#(thought!=~true)#.text").Array() {
			s.text.WriteString(piece.Str)
		}
		if s.arguments.Len() == 0 {
			s.arguments.WriteString(event.Get("candidates.0.content.parts.#(functionCall).functionCall.args").Raw)
		}
		s.end = cmp.Or(event.Get("candidates.0.finishReason").Str, s.end)
	case strings.HasPrefix(kind, "content_block_") || strings.HasPrefix(kind, "message_"):
		s.shape, s.end = messages, cmp.Or(event.Get("delta.stop_reason").Str, s.end)
		s.text.WriteString(event.Get("content_block.text").Str + event.Get("delta.text").Str)
		s.arguments.WriteString(event.Get("delta.partial_json").Str)
	case kind == "response.output_text.delta":
		s.text.WriteString(event.Get("delta").Str)
	case kind == "response.completed" || kind == "response.incomplete":
		s.response = event.Get("response").Raw
	}
}

func (s *stream) addChoices(choices gjson.Result) {
	s.shape = chat
	for _, choice := range choices.Array() {
		if choice.Get("index").Int() == 0 {
			s.text.WriteString(choice.Get("delta.content").Str + choice.Get("text").Str)
			s.refusal.WriteString(choice.Get("delta.refusal").Str)
			s.arguments.WriteString(choice.Get("delta.tool_calls.#(index==0).function.arguments").Str)
			s.end = cmp.Or(choice.Get("finish_reason").Str, s.end)
		}
	}
}

func encoded[T any](value T) string {
	data, _ := json.Marshal(value) // strings and valid JSON cannot fail
	return string(data)
}

func (s *stream) whole() string {
	text, end, usage, model := encoded(s.text.String()), encoded(s.end), encoded(s.usage), encoded(s.model)
	arguments := s.arguments.String()
	if s.text.Len() == 0 && arguments != "" {
		text = "null"
	}
	switch s.shape {
	case chat:
		var tools string
		if arguments != "" {
			tools = fmt.Sprintf(`,"tool_calls":[{"function":{"arguments":%s}}]`, encoded(arguments))
		}
		return fmt.Sprintf(`{"model":%s,"choices":[{"message":{"content":%s,"refusal":%s%s},"finish_reason":%s}],"usage":%s}`,
			model, text, encoded(s.refusal.String()), tools, end, usage)
	case messages:
		var tool string
		if gjson.Valid(arguments) {
			tool = `,{"type":"tool_use","input":` + arguments + "}"
		}
		return fmt.Sprintf(`{"model":%s,"content":[{"type":"text","text":%s}%s],"stop_reason":%s,"usage":%s}`, model, text, tool, end, usage)
	case candidates:
		var tool string
		if arguments != "" {
			tool = `,{"functionCall":{"args":` + arguments + "}}"
		}
		return fmt.Sprintf(`{"candidates":[{"content":{"parts":[{"text":%s}%s]},"finishReason":%s}],"promptFeedback":%s,"usageMetadata":%s}`,
			text, tool, end, cmp.Or(s.feedback, "null"), usage)
	}
	// A look-alike of the Responses API may leave the text out of its last event.
	if s.text.Len() > 0 && !gjson.Get(s.response, "output.0").Exists() {
		return fmt.Sprintf(`{"output":[{"type":"message","content":[{"type":"output_text","text":%s}]}],"incomplete_details":%s,"usage":%s}`,
			text, cmp.Or(gjson.Get(s.response, "incomplete_details").Raw, "null"), cmp.Or(gjson.Get(s.response, "usage").Raw, "null"))
	}
	return s.response
}
