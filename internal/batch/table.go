package batch

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/httptask"
)

// headerWithin is how many lines may stand above the header.
const headerWithin = 20

// The last separator is in no line, and so reads a file of one column.
var separators = []string{",", ";", "\t", "|", "\n"}

// table reads the rows of a CSV or TSV file.
type table struct {
	in        *lines
	template  *template
	url       string
	separator string
	columns   []string
}

// findHeader looks for the first line that has every column of the template.
// That line also tells the separator.
func (t *table) findHeader() error {
	var nearest []string
	missing := t.missing(nil)
	for t.in.number < headerWithin {
		line, err := t.line()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		for _, separator := range separators {
			names, _ := splitCells(line, separator, func() (string, error) { return "", io.EOF })
			for i := range names {
				names[i] = columnName(names[i])
			}
			if len(names) < 2 && separator != "\n" || line == "" {
				continue
			}
			lacks := t.missing(names)
			if len(lacks) == 0 {
				t.separator, t.columns = separator, names
				return t.checkHeader()
			}
			if len(lacks) < len(missing) || len(lacks) == len(missing) && len(nearest) < 2 && len(names) > len(nearest) {
				nearest, missing = names, lacks
			}
		}
	}
	return fmt.Errorf("no header has the template's columns %q; the nearest has %.40q", missing, nearest[:min(len(nearest), 20)])
}

func (t *table) missing(names []string) (lacks []string) {
	for _, h := range t.template.holes {
		if !slices.Contains(names, h.column) && !slices.Contains(lacks, h.column) {
			lacks = append(lacks, h.column)
		}
	}
	return lacks
}

func (t *table) checkHeader() error {
	seen := map[string]bool{}
	for _, name := range t.columns {
		if seen[name] && name != "" {
			return fmt.Errorf("line %d: the header has the column %q twice", t.in.number, name)
		}
		seen[name] = true
	}
	return nil
}

func (t *table) line() (string, error) {
	line, err := t.in.next()
	return string(line), err
}

func (t *table) next() (*row, error) {
	for {
		line, err := t.line()
		r := &row{line: t.in.number}
		if errors.Is(err, errTooLong) {
			r.fault = err
			return r, nil
		} else if err != nil {
			return nil, err
		}
		// Many programs quote nothing in a TSV, so a quote may only seem to join rows.
		wholeRows := t.separator == "\t" && strings.Count(line, "\t") == len(t.columns)-1
		cells, err := splitCells(line, t.separator, func() (string, error) {
			more, err := t.line()
			wholeRows = wholeRows && strings.Count(more, "\t") == len(t.columns)-1
			return more, err
		})
		if err == nil && wholeRows && t.in.number > r.line {
			err = fmt.Errorf("a quote opens here and closes on line %d, but the lines between look like rows; put such cells in quotes, and double the quotes in them", t.in.number)
		}
		if err != nil {
			// Where the next row begins is now anyone's guess.
			return nil, fmt.Errorf("line %d: %w", r.line, err)
		}
		if !blank(cells) {
			r.fault = t.fill(r, cells)
			return r, nil
		}
	}
}

func blank(cells []string) bool { return strings.TrimSpace(strings.Join(cells, "")) == "" }

// fill makes a request of a record. Columns that have no other use come back as metadata.
func (t *table) fill(r *row, cells []string) (err error) {
	values := make(map[string]string, len(cells))
	for i, name := range t.columns {
		if i < len(cells) && name != "" {
			values[name] = cells[i]
		} else if name != "" {
			err = fmt.Errorf("the row has %d cells, and none for the column %q", len(cells), name)
		}
	}
	r.payload = httptask.Payload{CustomID: strings.TrimSpace(values["custom_id"]), Tenant: strings.TrimSpace(values["tenant"]), URL: t.url}
	switch {
	case slices.ContainsFunc(cells, func(cell string) bool { return !utf8.ValidString(cell) }):
		return errNotUTF8
	case err != nil:
		return err
	case !blank(cells[min(len(t.columns), len(cells)):]):
		return fmt.Errorf("the row has %d cells and the header %d; put a cell that holds %q in quotes", len(cells), len(t.columns), t.separator)
	}
	if r.payload.Body, err = t.template.fill(func(column string) string { return values[column] }, t.separator == ";"); err != nil {
		return err
	}
	delete(values, "custom_id")
	for _, h := range t.template.holes {
		delete(values, h.column)
	}
	if len(values) > 0 {
		r.metadata, err = httptask.Line(values)
	}
	return err
}
