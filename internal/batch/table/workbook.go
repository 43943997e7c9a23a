package table

import (
	"archive/zip"
	"errors"
	"io"
	"regexp"
	"strconv"

	"github.com/xuri/excelize/v2"

	"github.com/sluice/sluice/internal/batch/input"
)

// maxWorkbookRows leaves one row for the header.
const maxWorkbookRows = excelize.TotalRows - 1

// workbookWriter writes an .xlsx file. Its text is stored as text, and so is never taken for a formula or a number.
type workbookWriter struct {
	book *excelize.File
	rows *excelize.StreamWriter
	// written counts the rows, with the header.
	written int
}

func newWorkbookWriter(to io.Writer, header []string) (*workbookWriter, error) {
	w := &workbookWriter{book: excelize.NewFile()}
	// Or else the library would pack the whole file in memory.
	w.book.SetZipWriter(func(io.Writer) excelize.ZipWriter { return zip.NewWriter(to) })
	var err error
	w.rows, err = w.book.NewStreamWriter(w.book.GetSheetName(0))
	if err == nil {
		err = w.write(textCells(header), false)
	}
	if err != nil {
		return nil, errors.Join(err, w.book.Close())
	}
	return w, nil
}

// exactNumber matches the numbers that a spreadsheet holds and shows as numbers. It would give a longer one, such as an ID, an exponent.
var exactNumber = regexp.MustCompile(`^-?\d{1,11}(\.\d+)?([eE]-\d\d?)?$`)

func (w *workbookWriter) write(cells []*input.Cell, _ bool) error {
	values := make([]any, len(cells))
	for i, cell := range cells {
		switch {
		case cell == nil || cell.Text == "":
		case exactNumber.MatchString(cell.JSON):
			values[i], _ = strconv.ParseFloat(cell.JSON, 64) // it has matched
		default:
			values[i] = fitted(cell.Text)
		}
	}
	w.written++
	return w.rows.SetRow("A"+strconv.Itoa(w.written), values)
}

func (w *workbookWriter) end() error {
	err := w.rows.Flush()
	if err == nil {
		err = w.book.Write(io.Discard)
	}
	return errors.Join(err, w.book.Close())
}
