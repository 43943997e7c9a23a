package answer

import (
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

var (
	// Paths are also taken as jq and JSONPath write them, and from the top of a result's line.
	pathStart = regexp.MustCompile(`^\$?\.?(response\.body\.)?`)
	pathIndex = regexp.MustCompile(`\[(\d+)\]`)
	fence     = regexp.MustCompile("(?s)^(?:```+|~~~+)[A-Za-z0-9]*\\s*(.*?)\\s*(?:```+|~~~+)$")
)

// Path returns as GJSON has it a path into a reply that a user has typed.
func Path(text string) string {
	path := pathIndex.ReplaceAllString(pathStart.ReplaceAllString(strings.TrimSpace(text), ""), ".$1")
	return strings.TrimPrefix(path, ".")
}

// unfenced returns a text without the code fence around it, if it has one.
func unfenced(text string) string {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\uFEFF"))
	if found := fence.FindStringSubmatch(text); found != nil {
		return found[1]
	}
	return text
}

// wholeJSON returns the JSON that a text is, or "". GJSON would find values in text that is cut short, and some of them wrong.
func wholeJSON(text string) string {
	if text = unfenced(text); gjson.Valid(text) {
		return text
	}
	return ""
}

// fromWhole takes the place of GJSON's modifier @fromstr.
const fromWhole = "fromwhole"

func init() {
	gjson.AddModifier(fromWhole, func(value, _ string) string {
		if parsed := gjson.Parse(value); parsed.Type == gjson.String {
			return wholeJSON(parsed.Str)
		}
		return value
	})
}

// InText opens a path that leads only into the JSON that a model's text is.
const InText = "answer."

// Get returns the value at a path in the reply or, if that has none, in the JSON that the answer's text is.
func (a Answer) Get(path string) gjson.Result {
	path = strings.ReplaceAll(path, "@fromstr", "@"+fromWhole)
	// GJSON would look into a string's own quotes too.
	if a.reply.Type == gjson.JSON || strings.HasPrefix(path, "@") {
		if value := a.reply.Get(path); value.Exists() || !a.isModels {
			return value
		}
	}
	within := gjson.Parse(wholeJSON(a.checked()))
	if within.Type != gjson.JSON {
		return gjson.Result{}
	}
	if value := within.Get(path); value.Exists() {
		return value
	}
	return within.Get(strings.TrimPrefix(path, InText))
}

// Hides reports whether a path finds a field of the reply, although the answer's JSON has one there too.
func (a Answer) Hides(path string) bool {
	return a.isModels && a.reply.Get(path).Exists() && a.Get(InText+path).Exists()
}

// required is Get for a value that must be there. Every reply has its own id, type and the like, so those can only mean the answer's.
func (a Answer) required(path string) gjson.Result {
	isOfEveryReply := !strings.Contains(path, ".") && a.reply.Get(path).Type == gjson.String
	if a.isModels && (isOfEveryReply && wholeJSON(a.checked()) != "" || a.Hides(path)) {
		return a.Get(InText + path)
	}
	return a.Get(path)
}
