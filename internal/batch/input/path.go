package input

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/sluice/sluice/internal/httptask"
)

// path is a --url in which {{column}} may stand for a cell.
type path struct{ pattern }

func parsePath(source string) (path, error) {
	p, whole := parsePattern(source)
	if !whole {
		return path{p}, errors.New("url has a {{ that names no column; write one as in /users/{{id}}")
	}
	_, err := httptask.ParsePath(strings.Join(p.texts, "x"))
	return path{p}, err
}

// fill escapes each cell, so that it stays one segment of the path or one value of the query.
func (p path) fill(cell func(field) string) (string, error) {
	text := p.texts[0]
	for i, f := range p.fields {
		value := strings.TrimSpace(cell(f))
		escaped := url.QueryEscape(value)
		if !strings.Contains(text, "?") {
			escaped = strings.ReplaceAll(escaped, "+", "%20")
			if strings.Trim(value, ".") == "" {
				return "", fmt.Errorf("the column %q is %q, which would make the url another path", f.column, value)
			}
		}
		text += escaped + p.texts[i+1]
	}
	return text, nil
}
