package usage

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

// answer is what a reply has shown of the model's answer, under the names that the AI providers use.
type answer struct {
	// textBytes is the size of the text and the tool arguments so far.
	// unknownBytes stands for that in a reply of an unknown shape.
	textBytes, unknownBytes int64
	// finished counts the choices that have had their last part. ended is set once the whole answer has.
	finished int64
	ended    bool
	// marked is set once an event's name has said so, whatever its data.
	marked bool
	// countsAsItGoes is set for a stream that gives its usage so far, long before its end.
	countsAsItGoes bool
	tier           string
	id             string
	// queued is set while the reply says that the work goes on at the API, whether or not anyone listens.
	queued bool
}

// lastEvent matches the types of the events after which a stream has no more of its answer, and its usage is final.
var lastEvent = regexp.MustCompile(`^(message_delta|message_stop|response\.(completed|incomplete|failed)|` +
	`interaction\.completed?|image_\w+\.completed|transcript\.text\.done|speech\.audio\.done)$`)

// envelopes are the fields in which an event may wrap the object that a whole reply would be.
var envelopes = []string{"response", "message", "interaction"}

// readEvent takes in one event of a stream.
func (a *answer) readEvent(event gjson.Result) {
	kind := cmp.Or(event.Get("type").Str, event.Get("event_type").Str)
	isAudio := strings.HasSuffix(kind, "audio.delta")
	event.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "choices", "candidates":
			a.readChoices(value)
			a.countsAsItGoes = a.countsAsItGoes || key.Str == "candidates"
		case "usage":
			a.ended = a.ended || value.IsObject() && !event.Get("choices.0").Exists()
		case "promptFeedback":
			a.ended = a.ended || value.Get("blockReason").Exists()
		case "delta":
			if !isAudio {
				a.textBytes += textBytes(value, 0)
			}
		case "response", "message", "interaction":
			a.readLabels(value)
			a.queued = a.queued || value.Get("background").Bool()
		}
		return true
	})
	a.readLabels(event)
	a.countsAsItGoes = a.countsAsItGoes || kind == "message_start"
	if lastEvent.MatchString(kind) {
		a.ended, a.queued = true, false
	}
}

// maxUnknownText is how much of a reply of an unknown shape is taken for its text. A larger one is mostly data, such as an image.
const maxUnknownText = 4000

// readWhole takes in a reply that is one object.
func (a *answer) readWhole(reply gjson.Result) {
	hasKnownShape := false
	reply.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "choices", "candidates":
			hasKnownShape = true
			a.readChoices(value)
		case "content", "output", "outputs", "message", "text":
			hasKnownShape = true
			a.textBytes += textBytes(value, 0)
		case "status":
			a.queued = value.Str == "queued" || value.Str == "in_progress"
		}
		return true
	})
	a.readLabels(reply)
	if !hasKnownShape {
		a.unknownBytes = min(int64(len(reply.Raw)), maxUnknownText)
	}
}

func (a *answer) readChoices(choices gjson.Result) {
	for _, choice := range choices.Array() {
		a.textBytes += textBytes(choice, 0)
		if choice.Get("finish_reason").Str+choice.Get("finishReason").Str != "" {
			a.finished++
		}
	}
}

// vertexTiers has the service tiers for which Vertex AI has names of its own.
var vertexTiers = map[string]string{"ON_DEMAND_PRIORITY": "priority", "ON_DEMAND_FLEX": "flex"}

func (a *answer) readLabels(object gjson.Result) {
	object.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "id":
			a.id = cmp.Or(a.id, strings.Clone(value.Str))
		case "service_tier":
			a.tier = cmp.Or(strings.Clone(value.Str), a.tier)
		case "usage", "usageMetadata":
			named := cmp.Or(value.Get("service_tier").Str, value.Get("serviceTier").Str)
			a.tier = cmp.Or(strings.Clone(strings.ToLower(named)), vertexTiers[value.Get("trafficType").Str], a.tier)
		}
		return true
	})
}

// deepestAnswer is how deep an answer's text may be nested.
const deepestAnswer = 8

// textBytes is the size of the text and the tool arguments in a part of an answer.
func textBytes(value gjson.Result, depth int) (size int64) {
	if value.Type != gjson.JSON || depth == deepestAnswer {
		return int64(len(value.Str))
	}
	isList := value.IsArray()
	value.ForEach(func(key, item gjson.Result) bool {
		switch key.Str {
		case "input", "args", "arguments":
			if item.IsObject() {
				size += int64(len(item.Raw))
			}
			size += int64(len(item.Str))
		case "text", "content", "partial_json", "thinking", "reasoning", "reasoning_content", "refusal", "transcript",
			"delta", "message", "parts", "summary", "tool_calls", "function", "function_call", "functionCall":
			size += textBytes(item, depth+1)
		default:
			if isList {
				size += textBytes(item, depth+1)
			}
		}
		return true
	})
	return size
}
