package input

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/sluice/sluice/internal/httptask"
)

// path is a --url in which {{column}} may stand for a cell.
type path struct {
	// texts has one more entry than columns: they alternate.
	texts, columns []string
}

func parsePath(source string) (path, error) {
	p := path{texts: placeholder.Split(source, -1)}
	for _, found := range placeholder.FindAllStringSubmatch(source, -1) {
		p.columns = append(p.columns, ColumnName(found[1]))
	}
	sample := strings.Join(p.texts, "x")
	if strings.Contains(sample, "{{") {
		return p, errors.New("url has a {{ that names no column; write one as in /users/{{id}}")
	}
	_, err := httptask.ParsePath(sample)
	return p, err
}

// fill escapes each cell, so that it stays one segment of the path or one value of the query.
func (p path) fill(cell func(column string) string) (string, error) {
	text := p.texts[0]
	for i, column := range p.columns {
		value := strings.TrimSpace(cell(column))
		escaped := url.QueryEscape(value)
		if !strings.Contains(text, "?") {
			escaped = strings.ReplaceAll(escaped, "+", "%20")
			if strings.Trim(value, ".") == "" {
				return "", fmt.Errorf("the column %q is %q, which would make the url another path", column, value)
			}
		}
		text += escaped + p.texts[i+1]
	}
	return text, nil
}
