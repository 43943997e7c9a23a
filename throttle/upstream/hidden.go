package upstream

import (
	"bytes"
	"cmp"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"
)

// This file reads the errors that come with a 2xx: in its body, or as a stream's last event.

func isStream(header http.Header) bool {
	return strings.HasPrefix(strings.ToLower(header.Get("Content-Type")), "text/event-stream")
}

// excerpt keeps the part of a body that can hold such an error: all of a small one, or the end of a stream.
type excerpt struct {
	stream, large bool
	// most is the size of the largest body that is kept.
	most int
	kept []byte
}

// maxRuledBytes is the largest JSON of a 2xx that the rules of WithRules see.
const maxRuledBytes = 16 << 20

func (d Dialect) newExcerpt(resp *http.Response, holdsFiles bool) excerpt {
	e := excerpt{stream: isStream(resp.Header), most: maxErrorBytes}
	kind := resp.Header.Get("Content-Type")
	mayBeJSON := kind == "" || isJSON(resp.Header) || strings.HasPrefix(kind, "text/")
	if mayBeJSON && !holdsFiles && d.looksIntoAnswers(heard{status: resp.StatusCode, header: resp.Header}) {
		e.most = maxRuledBytes
	}
	return e
}

func isJSON(header http.Header) bool {
	kind, _, _ := strings.Cut(strings.ToLower(header.Get("Content-Type")), ";")
	return strings.HasSuffix(kind, "/json") || strings.HasSuffix(kind, "+json")
}

func (e *excerpt) add(chunk []byte) {
	if e.large {
		return
	}
	e.kept = append(e.kept, chunk...)
	if len(e.kept) > 2*maxErrorBytes && e.stream {
		e.kept = e.kept[:copy(e.kept, e.kept[len(e.kept)-maxErrorBytes:])]
	} else if len(e.kept) > e.most && !e.stream {
		e.large, e.kept = true, nil
	}
}

// lastEvent returns the name and data of a stream's last event, not counting "[DONE]".
func lastEvent(stream []byte) (name string, data []byte) {
	var nextName string
	var nextData []byte
	flush := func() {
		if text := bytes.TrimSpace(nextData); (nextName != "" || len(text) > 0) && string(text) != "[DONE]" && nextName != "ping" {
			name, data = nextName, text
		}
		nextName, nextData = "", nil
	}
	for line := range bytes.Lines(stream[max(len(stream)-2*maxErrorBytes, 0):]) {
		field, value, _ := bytes.Cut(bytes.TrimSpace(line), []byte(":"))
		value = bytes.TrimSpace(value)
		switch {
		case len(bytes.TrimSpace(line)) == 0:
			flush()
		case string(field) == "event":
			nextName = string(value)
		case string(field) == "data":
			nextData = append(append(nextData, value...), '\n')
		}
	}
	flush()
	return name, data
}

// unwrap returns the error that Gemini puts last in an array, or else the body.
func unwrap(body []byte) []byte {
	if bytes.HasPrefix(bytes.TrimSpace(body), []byte("[")) {
		if last := gjson.GetBytes(body, "@reverse.0"); last.Get("error").IsObject() {
			return []byte(last.Raw)
		}
	}
	return body
}

// statusOfType is the status with which providers send each type of error when they can.
var statusOfType = []struct {
	word   string
	status int
}{
	{"overloaded", statusOverloaded}, {"rate_limit", 429}, {"insufficient_quota", 429}, {"authentication", 401},
	{"invalid_", 400}, {"context_length", 400}, {"content_filter", 400},
}

// statusOf is the status that the error in a body would have had, or 0 if it does not say.
func statusOf(body []byte) int {
	if code := gjson.GetBytes(body, "error.code").Int(); code >= 400 && code < 600 {
		return int(code)
	}
	words := gjson.GetBytes(body, "[error.type,error.code,code]").Raw
	for _, known := range statusOfType {
		if strings.Contains(words, known.word) {
			return known.status
		}
	}
	return 0
}

// hidden finds the error in a 2xx. It returns the rule that found it, and the error with the status that stands for it.
func (d Dialect) hidden(h heard) (Rule, heard) {
	stream := isStream(h.header)
	if !stream && len(h.body) > maxErrorBytes {
		h.body, h.unread = nil, true
	}
	h.body = unwrap(h.body)
	rule := firstMatch(d.Hidden, h)
	kind := gjson.GetBytes(h.body, "type").Str
	if h.event == "response.failed" || kind == "response.failed" {
		h.event, h.body = "error", []byte(gjson.GetBytes(h.body, "response").Raw)
	}
	endsInError := stream && (h.event == "error" || kind == "error" || gjson.GetBytes(h.body, "error").IsObject())
	if rule == nil && !endsInError {
		return Rule{Class: Accepted}, h
	}
	h.status = cmp.Or(statusOf(h.body), http.StatusBadRequest)
	if stream {
		h.status = cmp.Or(statusOf(h.body), http.StatusInternalServerError)
	}
	return *cmp.Or(rule, &Rule{}), h
}
