package input

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	neturl "net/url"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/httptask"
)

// EnvelopeKeys are the fields of a batch line.
var EnvelopeKeys = []string{"custom_id", "method", "url", "body", "params", "tenant", "priority", "affinity", "member", "cost", "headers", "metadata"}

// parse reads one of the providers' batch lines, or a bare body. url is the path for a line that names none.
func (r *Row) parse(line []byte, url string) error {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(line, &fields); err != nil {
		return httptask.Explain(err)
	} else if fields == nil {
		return errors.New("not a JSON object")
	}
	gemini := isGemini(fields)
	if gemini {
		fields["custom_id"], fields["body"] = fields["key"], fields["request"]
		maps.DeleteFunc(fields, func(name string, value json.RawMessage) bool {
			return name == "key" || name == "request" || value == nil
		})
	}
	id := gjson.ParseBytes(fields["custom_id"])
	switch id.Type {
	case gjson.Null, gjson.String:
	case gjson.Number:
		id.Str = id.Raw
	default:
		return errors.New("custom_id must be a string")
	}
	defer func() { r.Payload.CustomID = id.Str }()
	r.Metadata = fields["metadata"]

	if url != "" && !gemini && !isEnvelope(fields) {
		r.Payload = httptask.Payload{URL: url, Body: bareBody(line, fields)}
		return r.Payload.Check()
	}
	var envelope struct {
		httptask.Payload
		ID json.RawMessage `json:"custom_id"` // hides the payload's, which cannot be a number
	}
	if err := json.Unmarshal(line, &envelope); err != nil {
		return httptask.Explain(err)
	}
	r.Payload = envelope.Payload
	if params := fields["params"]; params != nil && r.Payload.Body == nil {
		r.Payload.Body, url = params, cmp.Or(url, "/v1/messages")
	}
	if gemini {
		r.Payload.Body = fields["body"]
		if model := gjson.GetBytes(r.Payload.Body, "model").Str; model != "" {
			action := ":embedContent"
			if gjson.GetBytes(r.Payload.Body, "contents").Exists() {
				action = ":generateContent"
			}
			url = cmp.Or(url, "/v1beta/models/"+neturl.PathEscape(strings.TrimPrefix(model, "models/"))+action)
		}
	}
	r.Unread = strayKeys(fields)
	r.Payload.URL = cmp.Or(r.Payload.URL, url)
	if r.Payload.URL == "" && gemini {
		return errors.New("the row names no model: give --url, as in /v1beta/models/MODEL:generateContent")
	} else if r.Payload.URL == "" {
		return errors.New("the row has no url: add one, or give --url for a file of bare request bodies")
	}
	if len(r.Unread) > 0 && r.Payload.Body == nil && !strings.EqualFold(r.Payload.Method, "GET") {
		return fmt.Errorf("the row has no body, and its field %.40q would not be sent", r.Unread[0])
	}
	return r.Payload.Check()
}

// strayKeys lists the keys that a batch line does not have.
func strayKeys(fields map[string]json.RawMessage) (stray []string) {
	for key := range fields {
		if !slices.Contains(EnvelopeKeys, strings.ToLower(key)) {
			stray = append(stray, key)
		}
	}
	slices.Sort(stray)
	return stray
}

// isGemini tells one of Gemini's batch lines, whose request is the body and whose key names the row.
func isGemini(fields map[string]json.RawMessage) bool {
	if fields["body"] != nil || fields["custom_id"] != nil || !bytes.HasPrefix(fields["request"], []byte("{")) {
		return false
	}
	return gjson.GetBytes(fields["request"], "contents").Exists() || gjson.GetBytes(fields["request"], "content").Exists() && fields["key"] != nil
}

// isEnvelope tells a batch line from a bare body, which may have a "body" or a "url" of its own.
func isEnvelope(fields map[string]json.RawMessage) bool {
	wraps := bytes.HasPrefix(fields["body"], []byte("{")) || bytes.HasPrefix(fields["params"], []byte("{"))
	if fields["custom_id"] != nil {
		return wraps || fields["url"] != nil && fields["method"] != nil
	}
	return wraps && len(strayKeys(fields)) == 0
}

// bareBody leaves out the fields that are not sent, and keeps the rest as written.
func bareBody(line []byte, fields map[string]json.RawMessage) []byte {
	if fields["metadata"] == nil && fields["custom_id"] == nil {
		return line
	}
	return objectOf(membersBut(gjson.ParseBytes(line), "metadata", "custom_id"))
}
