package pack

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/bits"
	"net/http"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
)

// Shares splits an amount that is not negative among some items, by their tokens. The shares add up to it exactly.
func Shares(amount int64, items []*Item) []int64 {
	var all, sofar uint64
	for _, item := range items {
		all += uint64(item.Tokens)
	}
	shares, given := make([]int64, len(items)), int64(0)
	for i, item := range items {
		sofar += uint64(item.Tokens)
		high, low := bits.Mul64(uint64(amount), sofar)
		due, _ := bits.Div64(high, low, all)
		shares[i], given = int64(due)-given, int64(due)
	}
	return shares
}

// Split gives each item the result that a call of its own would have had, with its share of the call's usage and cost.
// It returns nil if only smaller calls can tell: the call has failed as one bad input could make it, or its reply lacks an embedding.
func Split(items []*Item, result httptask.Result, cost int64) []httptask.Result {
	var bodies []json.RawMessage
	if result.OK() {
		bodies = splitReply(items, result.Response.Body)
	}
	if bodies == nil && !failsEveryInput(result) {
		return nil
	}
	each := make([]httptask.Result, len(items))
	for i, share := range Shares(cost, items) {
		response := *result.Response
		if bodies != nil {
			response.Body = bodies[i]
		}
		each[i] = httptask.Result{Response: &response, Error: result.Error, Packed: len(items)}
		if result.Spend != "" {
			each[i].Spend = json.Number(limit.FormatMoney(share))
		}
	}
	return each
}

// failsEveryInput reports whether the API has refused the model or the route.
func failsEveryInput(result httptask.Result) bool {
	return result.Response != nil && slices.Contains([]int{http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed}, result.Response.StatusCode)
}

func splitReply(items []*Item, body json.RawMessage) []json.RawMessage {
	listField, usageField := "data", "usage"
	if items[0].isGemini {
		listField, usageField = "embeddings", "usageMetadata"
	}
	var reply object
	var embeddings []object
	if json.Unmarshal(body, &reply) != nil || json.Unmarshal(reply[listField], &embeddings) != nil || len(embeddings) != len(items) {
		return nil
	}
	delete(reply, listField)
	usages, bodies := splitUsage(items, reply[usageField]), make([]json.RawMessage, len(items))
	for position, embedding := range embeddings {
		i, err := strconv.Atoi(string(embedding["index"]))
		if err != nil {
			i = position
		}
		if embedding == nil || i < 0 || i >= len(items) || bodies[i] != nil {
			return nil
		}
		own := maps.Clone(reply)
		if items[0].isGemini {
			own["embedding"] = encode(embedding)
		} else {
			own[listField] = fmt.Appendf(nil, "[%s]", embedding.with("index", json.RawMessage("0")))
		}
		bodies[i] = own.with(usageField, usages[i])
	}
	return bodies
}

// maxUsageDepth is how far down in a usage its counts are looked for.
const maxUsageDepth = 4

func splitUsage(items []*Item, usage json.RawMessage) []json.RawMessage {
	return splitCounts(items, gjson.ParseBytes(usage), maxUsageDepth)
}

// splitCounts returns a value for each item, with its share of every whole number in it. A missing value stays nil.
func splitCounts(items []*Item, value gjson.Result, depth int) []json.RawMessage {
	each := make([]json.RawMessage, len(items))
	count, err := strconv.ParseInt(value.Raw, 10, 64)
	switch {
	case !value.Exists():
	case err == nil && count >= 0:
		for i, share := range Shares(count, items) {
			each[i] = strconv.AppendInt(nil, share, 10)
		}
	case value.IsObject() && depth > 0:
		fields := map[string][]json.RawMessage{}
		for name, field := range value.Map() {
			fields[name] = splitCounts(items, field, depth-1)
		}
		for i := range each {
			own := object{}
			for name, shares := range fields {
				own[name] = shares[i]
			}
			each[i] = encode(own)
		}
	default:
		each = slices.Repeat([]json.RawMessage{json.RawMessage(value.Raw)}, len(items))
	}
	return each
}
