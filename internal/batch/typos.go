package batch

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/batch/input"
	"github.com/tidwall/gjson"
)

// bodyFields are those of the AI providers' requests that people type most.
var bodyFields = []string{
	"model", "messages", "input", "prompt", "system", "contents", "content", "instructions", "temperature", "tools", "stream",
	"max_tokens", "max_completion_tokens", "max_output_tokens", "response_format", "dimensions", "metadata", "custom_id", "tenant",
}

// maxTypos bounds the names that are remembered, so that each is warned of once.
const maxTypos = 1000

// typos warns of names that look mistyped.
type typos struct {
	Job
	seen map[string]bool
}

// newTypos looks at a sheet's columns.
func newTypos(j Job) *typos {
	t := &typos{j, map[string]bool{}}
	columns := j.Input.Columns()
	for _, column := range columns {
		if meant := nearest(column, []string{"custom_id", "tenant"}); meant != "" && !slices.Contains(columns, meant) {
			_, _ = fmt.Fprintf(j.Progress, "%s: warning: the column %.40q has no meaning to Sluice; is it %q?\n", j.Input.Name, column, meant)
		}
	}
	return t
}

func (t *typos) inRow(r *row) {
	warn := func(name, words string) {
		if !t.seen[name] && len(t.seen) < maxTypos {
			t.seen[name] = true
			_, _ = fmt.Fprintf(t.Progress, "%s: %s: warning: the field %.40q %s\n", t.Input.Name, r.Place(), name, words)
		}
	}
	for _, name := range r.Unread {
		if meant := nearest(name, input.EnvelopeKeys); meant != "" {
			warn(name, fmt.Sprintf("is not read; is it %q?", meant))
		} else {
			warn(name, "is not read, and not sent")
		}
	}
	known := bodyFields
	if t.API.Dialect.Estimate == nil {
		known = []string{"metadata", "custom_id", "tenant"}
	}
	gjson.ParseBytes(r.Payload.Body).ForEach(func(key, _ gjson.Result) bool {
		if meant := nearest(key.Str, known); meant != "" {
			warn(strings.Clone(key.Str), fmt.Sprintf("is sent in the body; is it %q?", meant))
		}
		return true
	})
}

// nearest returns a known name that is one slip of the fingers away from another, or "".
func nearest(name string, known []string) string {
	name = strings.ToLower(name)
	if len(name) < 3 || slices.Contains(known, name) {
		return ""
	}
	i := slices.IndexFunc(known, func(meant string) bool {
		a, b := name, meant
		for a != "" && b != "" && a[0] == b[0] {
			a, b = a[1:], b[1:]
		}
		for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
			a, b = a[:len(a)-1], b[:len(b)-1]
		}
		// What is left is a letter that was added, dropped or changed, or two that were swapped.
		return len(a) <= 1 && len(b) <= 1 || len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0]
	})
	if i < 0 {
		return ""
	}
	return known[i]
}
