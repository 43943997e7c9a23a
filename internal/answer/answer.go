// Package answer reads a model's answer out of a reply, whichever provider's it is, and checks it.
package answer

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"
)

// Cut says why an answer is not all that the model would have said. It is empty for one that is.
type Cut string

// The ways in which an answer is cut short.
const (
	ByTokenCap Cut = "token_cap"
	ByFilter   Cut = "filter"
	ByRefusal  Cut = "refusal"
	ByError    Cut = "error"
)

// Cuts lists them.
var Cuts = [...]Cut{ByTokenCap, ByFilter, ByRefusal, ByError}

// Words says what has happened to an answer, after "it was".
func (c Cut) Words() string {
	return map[Cut]string{
		ByTokenCap: "cut short by the token cap", ByFilter: "cut short by a content filter",
		ByRefusal: "refused by the model", ByError: "cut short by a fault of the model",
	}[c]
}

// cutBy has the providers' reasons for an answer's end, in lower case.
var cutBy = map[string]Cut{
	"length": ByTokenCap, "model_length": ByTokenCap, "max_tokens": ByTokenCap, "max_output_tokens": ByTokenCap, "model_context_window_exceeded": ByTokenCap,
	"content_filter": ByFilter, "safety": ByFilter, "recitation": ByFilter, "blocklist": ByFilter, "prohibited_content": ByFilter, "spii": ByFilter,
	"language": ByFilter, "image_safety": ByFilter, "image_prohibited_content": ByFilter, "image_recitation": ByFilter, "model_armor": ByFilter,
	"refusal": ByRefusal, "error": ByError, "malformed_function_call": ByError, "unexpected_tool_call": ByError, "other": ByError,
}

// Answer is a good reply, as far as it is a model's answer.
type Answer struct {
	Cut Cut
	// Reason is the provider's own word for the cut.
	Reason string

	// reply is the whole reply. That of a stream has been put together from its events.
	reply gjson.Result
	// isModels is set if the reply has the shape of a model's answer. It may then have text, or the arguments of a tool.
	isModels, hasText bool
	text, arguments   string
}

// Read takes a reply's body as a result keeps it: JSON, or else a string of its text.
func Read(body []byte, contentType string) Answer {
	a := Answer{reply: gjson.ParseBytes(body)}
	if whole := assemble(a.reply, contentType); whole.Exists() {
		a.reply = whole
	}
	if !a.reply.IsObject() {
		return a
	}
	// One pass finds the fields, since a reply may be large and be no answer at all.
	fields := map[string]gjson.Result{}
	a.reply.ForEach(func(key, value gjson.Result) bool {
		fields[key.Str] = value
		return true
	})
	switch {
	case fields["choices"].Get("0").IsObject():
		a.readChoices(fields["choices"])
	case fields["candidates"].Get("0").IsObject() || fields["promptFeedback"].Exists():
		a.readCandidates(fields["candidates"], fields["promptFeedback"])
	case fields["output"].Get("0.type").Exists() || fields["incomplete_details"].IsObject():
		a.readOutput(fields["output"], fields["incomplete_details"])
	case fields["content"].IsArray() && (fields["stop_reason"].Exists() || fields["content"].Get("0.type").Exists()):
		a.isModels, a.arguments = true, fields["content"].Get(`#(type=="tool_use").input`).Raw
		a.addText(fields["content"].Get(`#(type=="text")#.text`))
		a.noteEnd(fields["stop_reason"].Str)
	case fields["outputs"].Get("0.type").Exists():
		a.isModels = true
		a.addText(fields["outputs"].Get(`#(type=="text")#.text`))
	}
	return a
}

func (a *Answer) addText(pieces gjson.Result) {
	for _, piece := range pieces.Array() {
		if piece.Type == gjson.Null {
			continue
		}
		// Some look-alikes of OpenAI's give a list of parts.
		a.text, a.hasText = a.text+cmp.Or(piece.Str, piece.Get("text").Str), true
	}
}

func (a *Answer) noteEnd(reason string) {
	if cut := cutBy[strings.ToLower(reason)]; cut != "" && a.Cut == "" {
		a.Cut, a.Reason = cut, reason
	}
}

// addRefusal has a refusal's words stand for the text, if there is none.
func (a *Answer) addRefusal(words string) {
	if words != "" {
		a.noteEnd("refusal")
		a.text, a.hasText = cmp.Or(a.text, words), true
	}
}

func (a *Answer) readChoices(choices gjson.Result) {
	first := choices.Get("0")
	a.isModels, a.arguments = true, first.Get("message.tool_calls.0.function.arguments").Str
	a.addText(first.Get("message.content"))
	a.addText(first.Get("text"))
	a.addRefusal(first.Get("message.refusal").Str)
	for _, choice := range choices.Array() {
		a.noteEnd(choice.Get("finish_reason").Str)
	}
}

func (a *Answer) readCandidates(candidates, feedback gjson.Result) {
	parts := candidates.Get("0.content.parts")
	a.isModels, a.arguments = true, parts.Get("#(functionCall).functionCall.args").Raw
	a.addText(parts.Get("#(thought!=~true)#.text"))
	for _, candidate := range candidates.Array() {
		a.noteEnd(candidate.Get("finishReason").Str)
	}
	if reason := feedback.Get("blockReason").Str; reason != "" {
		a.Cut, a.Reason = ByFilter, reason
	}
}

func (a *Answer) readOutput(output, incomplete gjson.Result) {
	parts := output.Get(`#(type=="message")#.content|@flatten`)
	a.isModels, a.arguments = true, output.Get(`#(type=="function_call").arguments`).Str
	a.addText(parts.Get("#.text"))
	a.addRefusal(parts.Get(`#(type=="refusal").refusal`).Str)
	a.noteEnd(incomplete.Get("reason").Str)
}

// Text returns the model's text. With none, as for a call of a tool or a reply that is no model's, it reports false.
func (a Answer) Text() (string, bool) { return a.text, a.hasText || a.Cut != "" }

// Reply returns the whole reply.
func (a Answer) Reply() gjson.Result { return a.reply }

// checked is the text that should be JSON: the model's, a tool's arguments, or else the whole reply.
func (a Answer) checked() string {
	switch {
	case a.arguments != "" && wholeJSON(a.text) == "": // a model may say some words before it calls a tool
		return a.arguments
	case a.isModels:
		return a.text
	case a.reply.Type == gjson.String:
		return a.reply.Str
	}
	return a.reply.Raw
}
