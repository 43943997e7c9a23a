// Package pack makes one embeddings call of several, and splits its reply again.
package pack

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/internal/prompt"
)

const (
	// MaxRows is OpenAI's bound on the inputs of a call, and maxGeminiRows is Gemini's.
	MaxRows       = 2048
	maxGeminiRows = 100
	// MaxTokens keeps a call under OpenAI's 300,000, for a text that has half as many tokens again as its estimate.
	MaxTokens = 200_000
	// A reply is expected to take bytesPerDimension for each number, as OpenAI prints them. A request that names no size may get mostDimensions.
	bytesPerDimension, mostDimensions = 32, 3072

	geminiOne, geminiMany = ":embedContent", ":batchEmbedContents"
)

// object is a JSON object whose values stay as they are written.
type object map[string]json.RawMessage

// with returns the object's text with one value changed, or with nil, left out.
func (o object) with(name string, value json.RawMessage) json.RawMessage {
	changed := maps.Clone(o)
	changed[name] = value
	if value == nil {
		delete(changed, name)
	}
	return encode(changed)
}

func encode[T any](value T) json.RawMessage {
	text, _ := httptask.Line(value) // it is made of JSON that has been read
	return text[:len(text)-1]
}

// Item is a request for the embedding of one input.
type Item struct {
	// Kind is equal for the items that may share a call.
	Kind input.Digest
	// Tokens is an estimate.
	Tokens int64

	payload  httptask.Payload
	isGemini bool
	// fields is the body, and text its input.
	fields object
	text   json.RawMessage
}

// ItemOf returns a row's item, or nil if the row must have a call of its own.
func ItemOf(r *input.Row) *Item {
	p := r.Payload
	path, _, _ := strings.Cut(p.URL, "?")
	item := &Item{payload: p, isGemini: strings.HasSuffix(path, geminiOne)}
	isEmbedding := p.HTTPMethod() == http.MethodPost && (item.isGemini || strings.HasSuffix("/"+path, "/embeddings"))
	if r.Fault != nil || !isEmbedding || len(r.Local.Inserts)+len(r.Local.Parts) > 0 || json.Unmarshal(p.Body, &item.fields) != nil {
		return nil
	}
	field := "input"
	item.text = oneInput(item.fields[field])
	if item.isGemini {
		field = "content"
		item.text = item.fields[field]
	}
	if item.text == nil {
		return nil
	}
	others := p
	others.CustomID, others.Cost, others.Body = "", nil, item.fields.with(field, nil)
	// One call takes texts or lists of tokens, but not both.
	item.Kind = input.DigestOf(others.Encode(), item.text[:1], encode(slices.Sorted(maps.Keys(p.Cost))))
	item.Tokens = max(prompt.Measure(p.Body).Input, 1)
	return item
}

// oneInput returns the text or the list of tokens that is all of OpenAI's input, or nil.
func oneInput(raw json.RawMessage) json.RawMessage {
	value := gjson.ParseBytes(raw)
	if items := value.Array(); value.IsArray() && len(items) == 1 && items[0].Type != gjson.Number {
		value = items[0]
	}
	if value.Type == gjson.String || value.IsArray() && value.Get("0").Type == gjson.Number {
		return json.RawMessage(value.Raw)
	}
	return nil
}

// MostRows is how many items of this kind one call may have, if its reply is to fit in some bytes.
func (i *Item) MostRows(maxReplyBytes int64) int {
	dimensions := gjson.GetBytes(i.payload.Body, "[dimensions,output_dimension,outputDimensionality].0").Int()
	fit := int(maxReplyBytes / bytesPerDimension / cmp.Or(max(dimensions, 0), mostDimensions))
	if i.isGemini {
		return min(fit, maxGeminiRows)
	}
	return min(fit, MaxRows)
}

// Join returns the call for some items of one kind.
func Join(items []*Item) httptask.Payload {
	first := items[0]
	joined, texts := first.payload, make([]json.RawMessage, len(items))
	joined.Cost = price.Amounts{}
	for i, item := range items {
		texts[i] = item.text
		if first.isGemini {
			texts[i] = item.fields.with("model", geminiModel(joined.URL))
		}
		for unit, amount := range item.payload.Cost {
			if limit.IsBuiltIn(unit) {
				joined.Cost[unit] = max(joined.Cost[unit], amount)
			} else {
				joined.Cost[unit] += amount
			}
		}
	}
	joined.Body = first.fields.with("input", encode(texts))
	if first.isGemini {
		joined.URL, joined.Body = strings.Replace(joined.URL, geminiOne, geminiMany, 1), encode(object{"requests": encode(texts)})
	}
	return joined
}

// geminiModel is the name that each request of a call to a URL must repeat.
func geminiModel(url string) json.RawMessage {
	path, _, _ := strings.Cut(url, geminiOne)
	return encode("models/" + path[strings.LastIndex(path, "/")+1:])
}
