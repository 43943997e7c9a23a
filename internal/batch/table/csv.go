package table

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"io"
	"regexp"
	"strings"
	"unicode/utf16"

	"github.com/sluice/sluice/internal/batch/input"
)

// csvWriter writes CSV as Excel reads it: with a byte-order mark, and CRLF between rows.
type csvWriter struct {
	out    *bufio.Writer
	record bytes.Buffer
	csv    *csv.Writer
}

func newCSVWriter(to io.Writer, header []string, separator rune) (*csvWriter, error) {
	w := &csvWriter{out: bufio.NewWriter(to)}
	w.csv = csv.NewWriter(&w.record)
	w.csv.Comma = separator
	_, _ = w.out.WriteString("\uFEFF") // the next write reports any error
	return w, w.write(textCells(header), false)
}

func textCells(texts []string) (cells []*input.Cell) {
	for _, text := range texts {
		cells = append(cells, &input.Cell{Text: text})
	}
	return cells
}

// write ends the row itself, since UseCRLF would also change the line breaks inside cells.
func (w *csvWriter) write(cells []*input.Cell, _ bool) error {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if cell != nil {
			texts[i] = AsText(cell.Text)
		}
	}
	w.record.Reset()
	_ = w.csv.WriteAll([][]string{texts}) // a buffer takes all
	_, err := w.out.Write(append(bytes.TrimSuffix(w.record.Bytes(), []byte("\n")), "\r\n"...))
	return err
}

func (w *csvWriter) end() error { return w.out.Flush() }

var (
	formula = regexp.MustCompile(`^[\t\r]|^\s*[-+=@＝＋－＠]`)
	number  = regexp.MustCompile(`^\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?%?$`)
)

// AsText keeps a spreadsheet from running a cell of CSV as a formula.
func AsText(cell string) string {
	if formula.MatchString(cell) && !number.MatchString(cell) {
		cell = "'" + cell
	}
	return fitted(cell)
}

const (
	// maxCell is the most UTF-16 units in one of Excel's cells. It spills any more into further rows.
	maxCell = 32_767
	cutNote = "… [cut short: the rest is in the results file]"
)

// fitted returns as much of a text as a spreadsheet's cell holds.
func fitted(cell string) string {
	cell = strings.ToValidUTF8(cell, "\uFFFD") // a file's name need not be text
	if len(cell) > maxCell {
		if units := utf16.Encode([]rune(cell)); len(units) > maxCell {
			return strings.TrimSuffix(string(utf16.Decode(units[:maxCell-len(cutNote)])), "\uFFFD") + cutNote
		}
	}
	return cell
}
