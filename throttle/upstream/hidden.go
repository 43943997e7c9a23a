package upstream

import (
	"bytes"
	"cmp"
	"net/http"
	"slices"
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
	kept          []byte
}

func (e *excerpt) add(chunk []byte) {
	if e.large {
		return
	}
	e.kept = append(e.kept, chunk...)
	if len(e.kept) > 2*maxErrorBytes && e.stream {
		e.kept = e.kept[:copy(e.kept, e.kept[len(e.kept)-maxErrorBytes:])]
	} else if len(e.kept) > maxErrorBytes && !e.stream {
		e.large, e.kept = true, nil
	}
}

func (e *excerpt) bytes() []byte { return e.kept }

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

// hidden finds the error in a 2xx. It returns the rule that found it, the error's own body, and the status that stands for it.
func (d Dialect) hidden(status int, header http.Header, body []byte) (rule Rule, inner []byte, as int) {
	var event string
	stream := isStream(header)
	if stream {
		event, body = lastEvent(body)
	} else if len(body) > maxErrorBytes {
		return rule, nil, 0
	}
	body = unwrap(body)
	i := slices.IndexFunc(d.Hidden, func(r Rule) bool {
		return (r.Event == "" || r.Event == event) && r.matches(status, header, body)
	})
	if failed := gjson.GetBytes(body, "response"); event == "response.failed" || gjson.GetBytes(body, "type").Str == "response.failed" {
		event, body = "error", []byte(failed.Raw)
	}
	if i >= 0 {
		rule = d.Hidden[i]
	} else if !stream || event != "error" && !gjson.GetBytes(body, "error").IsObject() && gjson.GetBytes(body, "type").Str != "error" {
		return rule, nil, 0
	}
	if stream {
		return rule, body, cmp.Or(statusOf(body), http.StatusInternalServerError)
	}
	return rule, body, cmp.Or(statusOf(body), http.StatusBadRequest)
}
