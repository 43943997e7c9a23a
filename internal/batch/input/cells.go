package input

import (
	"errors"
	"fmt"
	"io"
	"strings"
)

// splitCells splits a record of CSV or TSV that begins with line. A quoted cell
// may go on over the lines that more returns.
//
// Files written by hand or by cut and paste hold quotes that are only text, as in
// `"Hi," she said`. encoding/csv either refuses those or silently joins rows.
// Here a cell is quoted only if its closing quote also ends it.
func splitCells(line, separator string, more func() (string, error)) ([]string, error) {
	var cells []string
	for found := true; found; {
		cell, rest, quoted, err := cutQuoted(line, separator, more)
		if err != nil {
			return nil, err
		}
		if quoted {
			line, found = strings.CutPrefix(rest, separator)
		} else {
			cell, line, found = strings.Cut(line, separator)
		}
		cells = append(cells, cell)
	}
	return cells, nil
}

var errOpenQuote = errors.New(`a cell opens with a quote that is not closed; write a quote inside a quoted cell as ""`)

func cutQuoted(line, separator string, more func() (string, error)) (cell, rest string, quoted bool, err error) {
	rest, quoted = strings.CutPrefix(strings.TrimLeft(line, " "), `"`)
	var value strings.Builder
	for spans := false; quoted; {
		before, after, found := strings.Cut(rest, `"`)
		value.WriteString(before)
		switch end := strings.TrimLeft(after, " "); {
		case !found:
			rest, err = more()
			if errors.Is(err, io.EOF) {
				return "", "", false, errOpenQuote
			} else if err != nil {
				return "", "", false, err
			} else if value.Len() > mostRowBytes {
				return "", "", false, fmt.Errorf("%w, or %w", errTooLong, errOpenQuote)
			}
			value.WriteByte('\n')
			spans = true
		case strings.HasPrefix(after, `"`):
			value.WriteByte('"')
			rest = after[1:]
		case end == "" || strings.HasPrefix(end, separator):
			return value.String(), end, true, nil
		case spans:
			return "", "", false, errOpenQuote
		default:
			quoted = false
		}
	}
	return "", "", false, nil
}
