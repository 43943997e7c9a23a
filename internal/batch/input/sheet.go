package input

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/httptask"
)

// headerWithin is how many lines may stand above the header.
const headerWithin = 20

// sheet makes rows of the cells under a header, whether those come from text, a workbook or a folder.
type sheet struct {
	recipe
	// given is the header that --columns gives, or nil.
	given []string
	// header is as it was written, and columns as it is compared.
	header, columns []string
	separator       string
}

// cellMap is the cells of a sheet's row, by their columns.
type cellMap map[string]string

func (m cellMap) cell(f field) (Cell, bool) {
	text, found := m[f.column]
	return Cell{Text: text}, found
}

func columnsOf(header []string) []string {
	columns := make([]string, len(header))
	for i, name := range header {
		columns[i] = ColumnName(name)
	}
	return columns
}

// emptyRow stands for any row under some columns.
func emptyRow(columns []string) cellMap {
	row := cellMap{}
	for _, column := range columns {
		row[column] = ""
	}
	return row
}

// headerSearch remembers the line that came nearest to being the header.
type headerSearch struct {
	sheet            *sheet
	nearest, lacking []string
}

func (t *sheet) newSearch() *headerSearch {
	return &headerSearch{sheet: t, lacking: t.lacks(cellMap{})}
}

// fits reports whether some cells have every column that is named.
func (s *headerSearch) fits(cells []string) bool {
	names := columnsOf(cells)
	lacks := s.sheet.lacks(emptyRow(names))
	if len(lacks) < len(s.lacking) || len(lacks) == len(s.lacking) && len(s.nearest) < 2 && len(names) > len(s.nearest) {
		s.nearest, s.lacking = names, lacks
	}
	return len(lacks) == 0
}

func (s *headerSearch) failure() error {
	return fmt.Errorf("no header has the columns %q; the nearest has %.40q. If there is no header, name the columns with --columns",
		s.lacking, s.nearest[:min(len(s.nearest), 20)])
}

func (t *sheet) useHeader(header []string) error {
	t.header, t.columns = header, columnsOf(header)
	for i, name := range t.columns {
		if name != "" && slices.Contains(t.columns[:i], name) {
			return fmt.Errorf("the header has the column %q twice", name)
		}
	}
	return t.check(emptyRow(t.columns))
}

// useGiven has the sheet go by --columns.
func (t *sheet) useGiven() error {
	if lacks := t.lacks(emptyRow(columnsOf(t.given))); len(lacks) > 0 {
		return fmt.Errorf("--columns does not name %q", lacks)
	}
	return t.useHeader(t.given)
}

// isGivenHeader reports whether a sheet's first row only repeats --columns.
func (t *sheet) isGivenHeader(cells []string) bool { return slices.Equal(columnsOf(cells), t.columns) }

func blank(cells []string) bool { return strings.TrimSpace(strings.Join(cells, "")) == "" }

func (t *sheet) rowOf(line int, cells []string) *Row {
	r := &Row{Line: line, cells: cells}
	r.Fault = t.fill(r, cells)
	return r
}

// fill makes a request of some cells. Columns that have no other use come back as metadata.
func (t *sheet) fill(r *Row, cells []string) (err error) {
	row := make(cellMap, len(cells))
	for i, name := range t.columns {
		if i < len(cells) && name != "" {
			row[name] = cells[i]
		} else if name != "" {
			err = fmt.Errorf("the row has %d cells, and none for the column %q", len(cells), name)
		}
	}
	r.Payload = httptask.Payload{CustomID: strings.TrimSpace(row["custom_id"]), Tenant: strings.TrimSpace(row["tenant"])}
	switch {
	case err != nil:
		return err
	case !blank(cells[min(len(t.columns), len(cells)):]):
		return fmt.Errorf("the row has %d cells and the header %d; put a cell that holds %q in quotes", len(cells), len(t.columns), t.separator)
	case t.hasFailed(row):
		r.LeftOut = true
		return nil
	}
	if err := t.recipe.fill(r, row, t.separator == ";"); err != nil {
		return err
	}
	delete(row, "custom_id")
	for _, f := range t.sent(row) {
		delete(row, f.column)
	}
	if len(row) > 0 {
		r.Metadata, err = httptask.Line(row)
	}
	return err
}

// errorColumn matches the last column of a table that a batch has written.
var errorColumn = regexp.MustCompile(`^error(_\d+)?$`)

// hasFailed reports whether a row is one that an earlier batch has failed. A spreadsheet
// has no field for that, so its row must have an error, and lack a cell that would be sent.
func (t *sheet) hasFailed(row cellMap) bool {
	if strings.EqualFold(strings.TrimSpace(row[FailedField]), "true") {
		return true
	}
	last := t.columns[len(t.columns)-1]
	if !errorColumn.MatchString(last) || strings.TrimSpace(row[last]) == "" {
		return false
	}
	return slices.ContainsFunc(t.named(row), func(f field) bool { return row[f.column] == "" })
}
