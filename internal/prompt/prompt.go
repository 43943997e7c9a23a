// Package prompt measures a request's JSON body, under the names that the AI providers use.
package prompt

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"
)

// These are rules of thumb, which no provider states. Settlement corrects them.
const (
	bytesPerToken = 4
	mediaTokens   = 1000
	deepestPrompt = 16
)

// Files is the field in which the JSON that stands for a form has the number of the form's files.
const Files = "@files"

const maxFiles = 1000

// Size is what a body asks for, in tokens.
type Size struct {
	// Input is an estimate.
	Input int64
	// Cap is the most output of one answer, or 0 if the body names none.
	Cap, Answers int64
}

// Measure reads a body.
func Measure(body []byte) Size {
	var size int64
	s := Size{Answers: 1}
	var read func(key, value gjson.Result) bool
	nested := false
	read = func(key, value gjson.Result) bool {
		switch key.Str {
		case "messages", "input", "prompt", "system", "instructions", "tools", "contents", "content", "systemInstruction", "requests":
			size += promptBytes(value, 0)
		case "max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens":
			s.Cap = max(s.Cap, wholeUpTo(value, 1e9))
		case "n", "best_of", "candidateCount", "candidate_count":
			s.Answers = max(s.Answers, wholeUpTo(value, 1000))
		case Files:
			size += wholeUpTo(value, maxFiles) * mediaTokens * bytesPerToken
		case "generationConfig", "generation_config":
			if !nested {
				nested = true
				value.ForEach(read)
			}
		}
		return true
	}
	gjson.ParseBytes(body).ForEach(read)
	s.Input = Tokens(size)
	return s
}

// Tokens estimates the tokens of a text of so many bytes.
func Tokens(bytes int64) int64 { return (bytes + bytesPerToken - 1) / bytesPerToken }

// wholeUpTo reads a number, which a form gives in quotes. What is no number above zero is 0.
func wholeUpTo(value gjson.Result, most float64) int64 {
	if n := value.Float(); n > 0 {
		return int64(min(n, most))
	}
	return 0
}

// maxTierBytes is the longest name of a service tier.
const maxTierBytes = 64

// Tier returns the service tier that a body asks for, or "".
func Tier(body []byte) string {
	tier := cmp.Or(Field(body, "service_tier").Str, strings.ToLower(Field(body, "serviceTier").Str))
	return strings.Clone(tier[:min(len(tier), maxTierBytes)])
}

// Field returns the value at a path of a body. Of two fields with one name at the top, it is the last, which the API reads.
func Field(body []byte, path string) (found gjson.Result) {
	root := gjson.ParseBytes(body)
	if gjson.Escape(path) != path || !root.IsObject() {
		return root.Get(path)
	}
	root.ForEach(func(key, value gjson.Result) bool {
		if key.Str == path {
			found = value
		}
		return true
	})
	return found
}

// MostInput is the most input tokens that a body can be. No token is shorter than a
// byte, and the JSON around a message outweighs the tokens that frame it.
func MostInput(body []byte) int64 { return int64(len(body)) + mediaBytes(gjson.ParseBytes(body), 0) }

// promptBytes is the size of the text in a prompt. An image or a file counts as
// a fixed number of tokens, and a number as a token that is already encoded.
func promptBytes(value gjson.Result, depth int) (size int64) {
	switch {
	case value.Type == gjson.Number:
		return bytesPerToken
	case value.Type == gjson.String && strings.HasPrefix(value.Str, "data:") && strings.Contains(value.Str[:min(len(value.Str), 100)], ";base64,"):
		return mediaTokens * bytesPerToken
	case value.Type != gjson.JSON:
		return int64(len(value.Str))
	case depth == deepestPrompt:
		return int64(len(value.Raw))
	}
	value.ForEach(func(key, item gjson.Result) bool {
		switch key.Str {
		case "role", "type", "cache_control":
		case "data":
			size += min(promptBytes(item, depth+1), mediaTokens*bytesPerToken)
		default:
			size += promptBytes(item, depth+1)
		}
		return true
	})
	return size
}

// mediaBytes corrects the size of a body so that each image or file in it counts alike, however it is given.
func mediaBytes(value gjson.Result, depth int) (correction int64) {
	const each = mediaTokens * bytesPerToken
	if !value.IsObject() && !value.IsArray() || depth == deepestPrompt {
		return 0
	}
	value.ForEach(func(key, item gjson.Result) bool {
		switch key.Str {
		case "image_url", "input_audio", "file", "file_id", "file_url", "file_data", "fileData", "inlineData", "inline_data":
			correction += each - int64(len(item.Raw))
		case Files:
			correction += wholeUpTo(item, maxFiles) * each
		case "source":
			if kind := item.Get("type").Str; kind == "base64" || kind == "url" || kind == "file" {
				correction += each - int64(len(item.Raw))
			}
		default:
			correction += mediaBytes(item, depth+1)
		}
		return true
	})
	return correction
}
