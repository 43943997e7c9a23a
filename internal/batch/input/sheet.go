package input

import (
	"bytes"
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

// sheet reads the rows of a CSV or TSV file.
type sheet struct {
	in *lines
	recipe
	separator string
	// header is as it was written, and columns as it is compared.
	header, columns []string
}

// findHeader looks for the first line that has every column that is named.
// That line also tells the separator.
func (t *sheet) findHeader() error {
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
			header, _ := splitCells(line, separator, func() (string, error) { return "", io.EOF })
			names := slices.Clone(header)
			for i := range names {
				names[i] = ColumnName(names[i])
			}
			if len(names) < 2 && separator != "\n" || line == "" {
				continue
			}
			lacks := t.missing(names)
			if len(lacks) == 0 {
				t.separator, t.header, t.columns = separator, header, names
				return t.checkHeader()
			}
			if len(lacks) < len(missing) || len(lacks) == len(missing) && len(nearest) < 2 && len(names) > len(nearest) {
				nearest, missing = names, lacks
			}
		}
	}
	return fmt.Errorf("no header has the columns %q; the nearest has %.40q", missing, nearest[:min(len(nearest), 20)])
}

func (t *sheet) missing(names []string) (lacks []string) {
	for _, column := range t.named(names) {
		if !slices.Contains(names, column) && !slices.Contains(lacks, column) {
			lacks = append(lacks, column)
		}
	}
	return lacks
}

func (t *sheet) checkHeader() error {
	seen := map[string]bool{}
	for _, name := range t.columns {
		if seen[name] && name != "" {
			return fmt.Errorf("line %d: the header has the column %q twice", t.in.number, name)
		}
		seen[name] = true
	}
	return t.check(t.columns)
}

func (t *sheet) line() (string, error) {
	line, err := t.in.next()
	if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 && t.header == nil {
		return "", notUTF8(t.in.number)
	}
	return string(line), err
}

func (t *sheet) next() (*Row, error) {
	for {
		line, err := t.line()
		r := &Row{Line: t.in.number}
		if errors.Is(err, errTooLong) {
			r.Fault = err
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
		if err == nil && wholeRows && t.in.number > r.Line {
			err = fmt.Errorf("a quote opens here and closes on line %d, but the lines between look like rows; put such cells in quotes, and double the quotes in them", t.in.number)
		}
		if err != nil {
			// Where the next row begins is now anyone's guess.
			return nil, fmt.Errorf("line %d: %w", r.Line, err)
		}
		if !blank(cells) {
			r.Cells, r.Fault = cells, t.fill(r, cells)
			return r, nil
		}
	}
}

func blank(cells []string) bool { return strings.TrimSpace(strings.Join(cells, "")) == "" }

// fill makes a request of a record. Columns that have no other use come back as metadata.
func (t *sheet) fill(r *Row, cells []string) (err error) {
	values := make(map[string]string, len(cells))
	for i, name := range t.columns {
		if i < len(cells) && name != "" {
			values[name] = cells[i]
		} else if name != "" {
			err = fmt.Errorf("the row has %d cells, and none for the column %q", len(cells), name)
		}
	}
	r.Payload = httptask.Payload{CustomID: strings.TrimSpace(values["custom_id"]), Tenant: strings.TrimSpace(values["tenant"])}
	switch {
	case err != nil:
		return err
	case !blank(cells[min(len(t.columns), len(cells)):]):
		return fmt.Errorf("the row has %d cells and the header %d; put a cell that holds %q in quotes", len(cells), len(t.columns), t.separator)
	}
	if err := t.recipe.fill(r, values, t.columns, t.separator == ";"); err != nil {
		return err
	}
	if len(values) > 0 {
		r.Metadata, err = httptask.Line(values)
	}
	return err
}
