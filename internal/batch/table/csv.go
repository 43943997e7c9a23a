package table

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"io"
	"regexp"
	"strings"
	"unicode/utf16"
)

// csvWriter writes CSV as Excel reads it: with a byte-order mark, and CRLF between rows.
type csvWriter struct {
	out    *bufio.Writer
	record bytes.Buffer
	csv    *csv.Writer
}

func newCSVWriter(to io.Writer, separator rune) *csvWriter {
	w := &csvWriter{out: bufio.NewWriter(to)}
	w.csv = csv.NewWriter(&w.record)
	w.csv.Comma = separator
	_, _ = w.out.WriteString("\uFEFF") // flush reports any error
	return w
}

// write ends the row itself, since UseCRLF would also change the line breaks inside cells.
func (w *csvWriter) write(cells []string) {
	for i, cell := range cells {
		cells[i] = asText(cell)
	}
	w.record.Reset()
	_ = w.csv.WriteAll([][]string{cells}) // a buffer takes all
	_, _ = w.out.Write(append(bytes.TrimSuffix(w.record.Bytes(), []byte("\n")), "\r\n"...))
}

func (w *csvWriter) flush() error { return w.out.Flush() }

var (
	formula = regexp.MustCompile(`^[\t\r]|^\s*[-+=@＝＋－＠]`)
	number  = regexp.MustCompile(`^\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?%?$`)
)

const (
	// maxCell is the most UTF-16 units in one of Excel's cells. It spills any more into further rows.
	maxCell = 32_767
	cutNote = "… [cut short: the rest is in the results file]"
)

// asText keeps a spreadsheet from running a cell as a formula, or breaking it up.
func asText(cell string) string {
	cell = strings.ToValidUTF8(cell, "\uFFFD") // a file's name need not be text
	if formula.MatchString(cell) && !number.MatchString(cell) {
		cell = "'" + cell
	}
	if len(cell) > maxCell {
		if units := utf16.Encode([]rune(cell)); len(units) > maxCell {
			return strings.TrimSuffix(string(utf16.Decode(units[:maxCell-len(cutNote)])), "\uFFFD") + cutNote
		}
	}
	return cell
}
