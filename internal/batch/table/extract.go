package table

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/httptask"
)

// extract is a column that is read from each reply. With no path, it is the answer.
type extract struct{ column, path string }

var (
	// Paths are also taken as jq and JSONPath write them, and from the top of a result's line.
	pathStart = regexp.MustCompile(`^\$?\.?(response\.body\.)?`)
	pathIndex = regexp.MustCompile(`\[(\d+)\]`)
)

// ReplyPath returns as GJSON has it a path into a reply that a user has typed.
func ReplyPath(text string) string {
	path := pathIndex.ReplaceAllString(pathStart.ReplaceAllString(strings.TrimSpace(text), ""), ".$1")
	return strings.TrimPrefix(path, ".")
}

func parseExtract(text string) (extract, error) {
	column, path, _ := strings.Cut(text, "=")
	e := extract{strings.TrimSpace(column), ReplyPath(path)}
	if e.column == "" || e.path == "" {
		return e, errors.New("write COLUMN=PATH, as in tokens=usage.total_tokens")
	}
	return e, nil
}

// answerPaths is where the AI providers put an answer's text, in one piece or several.
var answerPaths = []string{
	"choices.0.message.content", "choices.0.message.refusal", "choices.0.text",
	`output.#(type=="message")#.content.#.text|@flatten`, `content.#(type=="text")#.text`,
	"candidates.0.content.parts.#(thought!=~true)#.text",
}

// from returns a reply's value. An answer that is no AI's text is the whole reply.
func (e extract) from(result *httptask.Result, ofAI bool) string {
	if result == nil || !result.OK() {
		return ""
	}
	body := gjson.ParseBytes(result.Response.Body)
	if e.path != "" {
		return cellOf(body.Get(e.path))
	}
	for i := 0; ofAI && i < len(answerPaths); i++ {
		var text strings.Builder
		pieces := body.Get(answerPaths[i]).Array()
		for _, piece := range pieces {
			text.WriteString(cellOf(piece))
		}
		if len(pieces) > 0 {
			return text.String()
		}
	}
	return cellOf(body)
}

// cellOf keeps a number as it was written.
func cellOf(value gjson.Result) string {
	if value.Type == gjson.String || value.Type == gjson.Null {
		return value.Str
	}
	return value.Raw
}

func errorOf(result *httptask.Result) string {
	switch {
	case result == nil:
		return "not run yet"
	case result.OK():
		return ""
	case result.Error != nil:
		return result.Error.Message
	}
	body := gjson.ParseBytes(result.Response.Body)
	message := cmp.Or(body.Get("error.message").Str, body.Get("message").Str, body.Get("error").Str, cellOf(body))
	return strings.TrimSuffix(fmt.Sprintf("HTTP %d: %.500s", result.Response.StatusCode, message), ": ")
}
