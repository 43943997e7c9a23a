package upstream

import (
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/throttle"
)

// These are rules of thumb, which no provider states. Settlement corrects them.
const (
	bytesPerToken = 4
	mediaTokens   = 1000
	deepestPrompt = 16
)

func tokenCost(total, input, output int64) throttle.Cost {
	return throttle.Cost{Tokens: min(total, limit.MaxUnits), InputTokens: input, OutputTokens: output}
}

// estimator measures a body's prompt and the output that it allows, under the
// names that the providers use, and has charge turn them into a cost.
func estimator(charge func(input, output int64) throttle.Cost) func([]byte) throttle.Cost {
	return func(body []byte) throttle.Cost {
		var size int64
		root := gjson.ParseBytes(body)
		output, choices := outputOf(root)
		root.ForEach(func(key, value gjson.Result) bool {
			switch key.Str {
			case "messages", "input", "prompt", "system", "instructions", "tools", "contents", "content", "systemInstruction", "requests":
				size += promptBytes(value, 0)
			}
			return true
		})
		return charge((size+bytesPerToken-1)/bytesPerToken, output*choices)
	}
}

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
		case "role", "type":
		case "data":
			size += min(promptBytes(item, depth+1), mediaTokens*bytesPerToken)
		default:
			size += promptBytes(item, depth+1)
		}
		return true
	})
	return size
}
