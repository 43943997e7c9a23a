package upstream

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"regexp"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/throttle"
)

// This file works out what a call may cost in money, and what it did.

func withCost(r throttle.Request, unit string, n int64) throttle.Request {
	if r.Cost == nil {
		r.Cost = throttle.Cost{}
	}
	r.Cost[unit] = n
	return r
}

// withSpend adds the most that a call with a body may cost.
func withSpend(spec *limit.Spec, r throttle.Request, body []byte) throttle.Request {
	price, known := spec.PriceOf(limit.Request(r))
	if !known && spec.HasBudget() {
		// With tokens and no spend, the limiter refuses it for want of a price.
		return withCost(r, InputTokens, r.Cost[InputTokens])
	} else if !known {
		return r
	}
	root := gjson.ParseBytes(body)
	// No token is shorter than a byte, and the JSON around a message outweighs the tokens that frame it.
	input := int64(len(body)) + mediaBytes(root, 0)
	var output, choices int64 = 0, 1
	for _, object := range []gjson.Result{root, root.Get("generationConfig"), root.Get("generation_config")} {
		most, n := outputOf(object)
		output, choices = max(output, most), max(choices, n)
	}
	return withCost(r, throttle.Spend, price.Most(input, cmp.Or(output, price.MaxOutput)*choices))
}

// outputOf reads the cap on a call's output, or 0, and how many answers it asks for.
func outputOf(object gjson.Result) (most, choices int64) {
	choices = 1
	object.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens":
			most = max(most, int64(min(value.Num, 1e9)))
		case "n", "best_of", "candidateCount", "candidate_count":
			choices = max(choices, int64(min(value.Num, 1000)))
		}
		return true
	})
	return most, choices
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

// streamEnd matches what the providers send once a stream's usage is final.
var streamEnd = regexp.MustCompile(`\[DONE\]|message_delta|response\.(completed|incomplete)|"finishReason"|"choices": ?\[\]`)

// isBilled reports whether a call may have been carried out, by its reply's status or by the error that it got instead.
func isBilled(status int, err error) bool {
	const cloudflareTimeout = 524
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" {
		return false
	}
	return status < 300 || status == http.StatusGatewayTimeout || status == cloudflareTimeout
}

// settleSpend charges a call for its usage. One whose usage is missing or cut short keeps its estimate.
func (c *call) settleSpend(cut bool) {
	r := c.payer.Request()
	price, known := c.payer.Limiter().Spec().PriceOf(r)
	if !known {
		return
	}
	spend := r.Cost[limit.UnitSpend]
	if c.unbilled {
		spend = 0
	} else if tokens, found := c.meter.billed(); found {
		final := !cut && (!c.seen.stream || streamEnd.Match(c.seen.bytes()))
		if used := price.Of(tokens); final || used > spend {
			spend = used
		}
	}
	c.payer.Settle(limit.Cost{limit.UnitSpend: spend})
}
