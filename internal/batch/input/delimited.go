package input

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"
)

// oneColumn is a separator that is in no line.
const oneColumn = "\n"

var separators = []string{",", ";", "\t", "|", oneColumn}

// maxAhead is how many lines are read to find the header, or the separator.
const maxAhead = 200

// delimited reads the rows of a CSV or TSV file.
type delimited struct {
	*sheet
	in *lines
	// ahead has the lines that have been looked at, and not yet read. failure is the error that follows them.
	ahead   []string
	failure error
	// number is that of the last line that was read.
	number int
}

// openDelimited reads up to the first row. preferred is the separator that the file's name suggests, or "".
func openDelimited(t *sheet, in *lines, preferred string) (*delimited, error) {
	d := &delimited{sheet: t, in: in}
	if t.given != nil {
		return d, d.findSeparator(preferred)
	}
	return d, d.findHeader()
}

// peek returns a line that is yet to be read, counted from 0.
func (d *delimited) peek(index int) (string, error) {
	for len(d.ahead) <= index && d.failure == nil {
		line, err := d.in.next()
		switch {
		case !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 && d.number == 0:
			d.failure = notUTF8(d.in.number)
		case err != nil:
			d.failure = err
		default:
			d.ahead = append(d.ahead, string(line))
		}
	}
	if index < len(d.ahead) {
		return d.ahead[index], nil
	}
	return "", d.failure
}

func (d *delimited) line() (string, error) {
	line, err := d.peek(0)
	if err == nil {
		d.skip(1)
	} else if errors.Is(err, errTooLong) {
		d.number, d.failure = d.number+1, nil
	}
	return line, err
}

func (d *delimited) skip(lines int) { d.ahead, d.number = d.ahead[lines:], d.number+lines }

// peekCells splits the record that begins some lines ahead, and says how many lines it has. It has no cells if a quote stays open.
func (d *delimited) peekCells(index int, separator string) (cells []string, lines int) {
	first, _ := d.peek(index)
	lines = 1
	cells, err := splitCells(first, separator, func() (string, error) {
		if index+lines >= maxAhead {
			return "", io.EOF
		}
		lines++
		return d.peek(index + lines - 1)
	})
	if err != nil {
		return nil, 1
	}
	return cells, lines
}

// findHeader looks for the first record that has every column that is named. That record also tells the separator.
// A line within a quoted cell begins no record.
func (d *delimited) findHeader() error {
	search := d.newSearch()
	for index := 0; index < headerWithin; {
		if _, err := d.peek(index); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		longest := 1
		for _, separator := range separators {
			cells, lines := d.peekCells(index, separator)
			longest = max(longest, lines)
			if (len(cells) > 1 || separator == oneColumn) && !blank(cells) && search.fits(cells) {
				d.separator = separator
				d.skip(index + lines)
				if err := d.useHeader(cells); err != nil {
					return fmt.Errorf("line %d: %w", index+1, err)
				}
				return nil
			}
		}
		index += longest
	}
	return search.failure()
}

// findSeparator takes the one by which most of the first records have as many cells as --columns names.
func (d *delimited) findSeparator(preferred string) error {
	if err := d.useGiven(); err != nil {
		return err
	}
	candidates := slices.Insert(slices.Clone(separators), 0, "\t")
	if preferred != "" {
		candidates = slices.Insert(candidates, 0, preferred)
	}
	if len(d.given) == 1 {
		candidates = []string{oneColumn}
	}
	// rival is another separator that fits as well as the best.
	best, widest, rival := 0, 0, ""
	for _, separator := range candidates {
		fitting, first := d.countFitting(separator)
		widest = max(widest, first)
		if fitting > best {
			best, d.separator, rival = fitting, separator, ""
		} else if fitting > 0 && fitting == best && separator != d.separator && d.separator != "\t" {
			rival = separator
		}
	}
	if rival != "" {
		return fmt.Errorf("either %q or %q could separate the cells; put a header on top, such as %q, in place of --columns", d.separator, rival, strings.Join(d.given, rival))
	}
	if best == 0 && d.failure != nil && !errors.Is(d.failure, io.EOF) {
		return d.failure
	}
	if best == 0 && widest > 0 {
		return fmt.Errorf("--columns names %d columns, and the first row has %d cells; name each, and leave empty those that you do not need", len(d.given), widest)
	}
	for line, err := d.peek(0); err == nil && strings.TrimSpace(line) == ""; line, err = d.peek(0) {
		d.skip(1)
	}
	if cells, lines := d.peekCells(0, d.separator); best > 0 && d.isGivenHeader(cells) {
		d.skip(lines)
	}
	return nil
}

// countFitting counts the first records that a separator gives the right number of cells, and the cells of the very first.
func (d *delimited) countFitting(separator string) (fitting, first int) {
	for index := 0; index < headerWithin; {
		if _, err := d.peek(index); err != nil {
			break
		}
		cells, lines := d.peekCells(index, separator)
		index += lines
		if blank(cells) {
			continue
		}
		if first == 0 {
			first = len(cells)
		}
		if len(cells) >= len(d.given) && blank(cells[len(d.given):]) {
			fitting++
		}
	}
	return fitting, first
}

func (d *delimited) next() (*Row, error) {
	for {
		line, err := d.line()
		start := d.number
		if errors.Is(err, errTooLong) {
			return &Row{Line: start, Fault: err}, nil
		} else if err != nil {
			return nil, err
		}
		// Many programs quote nothing in a TSV, so a quote may only seem to join rows.
		wholeRows := d.separator == "\t" && strings.Count(line, "\t") == len(d.columns)-1
		cells, err := splitCells(line, d.separator, func() (string, error) {
			more, err := d.line()
			wholeRows = wholeRows && strings.Count(more, "\t") == len(d.columns)-1
			return more, err
		})
		if err == nil && wholeRows && d.number > start {
			err = fmt.Errorf("a quote opens here and closes on line %d, but the lines between look like rows; put such cells in quotes, and double the quotes in them", d.number)
		}
		if err != nil {
			// Where the next row begins is now anyone's guess.
			return nil, fmt.Errorf("line %d: %w", start, err)
		}
		if !blank(cells) {
			return d.rowOf(start, cells), nil
		}
	}
}
