package table

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/answer"
	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/httptask"
)

// extract is a column that is read from each reply. With no path, it is the answer.
type extract struct{ column, path string }

func parseExtract(text string) (extract, error) {
	column, path, _ := strings.Cut(text, "=")
	e := extract{strings.TrimSpace(column), answer.Path(path)}
	if e.column == "" || e.path == "" {
		return e, errors.New("write COLUMN=PATH, as in tokens=usage.total_tokens")
	}
	return e, nil
}

// noValue is the cell of a row that has no answer, or none at a path.
var noValue = &input.Cell{JSON: "null"}

// from returns a reply's value. An answer that is no AI's text is the whole reply.
func (e extract) from(a *answer.Answer, ofAI bool) *input.Cell {
	if a == nil {
		return noValue
	}
	value := a.Reply()
	if e.path != "" {
		value = a.Get(e.path)
	} else if text, hasText := a.Text(); hasText && ofAI {
		return &input.Cell{Text: text}
	}
	if !value.Exists() {
		return noValue
	}
	return new(input.CellOf(value))
}

// errorOf is a row's last cell. It also marks an answer that is cut short, and is no failure.
func errorOf(r *input.Row, result *httptask.Result, a *answer.Answer) string {
	switch {
	case r.LeftOut:
		return "left out, since it has failed before"
	case result == nil:
		return "not run yet"
	case result.OK() && a.Cut != "":
		return fmt.Sprintf("warning: the answer was %s (%s)", a.Cut.Words(), a.Reason)
	case result.OK():
		return ""
	case result.Error != nil:
		return result.Error.Message
	}
	body := gjson.ParseBytes(result.Response.Body)
	message := cmp.Or(body.Get("error.message").Str, body.Get("message").Str, body.Get("error").Str, input.CellOf(body).Text)
	return strings.TrimSuffix(fmt.Sprintf("HTTP %d: %.500s", result.Response.StatusCode, message), ": ")
}

// fileColumns say where a row's files are, and what they are. A cell has a line for each file.
var fileColumns = []string{"file", "size", "type"}

func fileCells(result *httptask.Result) []*input.Cell {
	var paths, sizes, types []string
	if result != nil && result.OK() {
		for _, f := range result.Response.Files {
			paths, sizes, types = append(paths, f.Path), append(sizes, fmt.Sprint(f.Size)), append(types, f.Type)
		}
	}
	size := &input.Cell{Text: strings.Join(sizes, "\n")}
	if len(sizes) == 1 {
		size.JSON = size.Text
	}
	return []*input.Cell{{Text: strings.Join(paths, "\n")}, size, {Text: strings.Join(types, "\n")}}
}
