package input

import (
	"archive/zip"
	"bufio"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/scratch"
	"github.com/xuri/excelize/v2"
)

// A workbook may unpack to leastUnpacked and maxRatio times its own size, and so may the text of its cells.
// The library holds in memory all but its sheets and their strings, so those other parts have bounds of their own.
const (
	leastUnpacked = 32 << 20
	maxRatio      = 200
	maxOtherXML   = 48 << 20
	maxOtherParts = 256 << 20
	// maxSheetInMemory is the size above which a sheet or its strings are unpacked to the disk.
	maxSheetInMemory = 2 << 20
)

// workbook is one sheet of an .xlsx file. Its cells are read once, as they are shown, into a temporary file.
type workbook struct {
	*sheet
	spool *os.File
}

type workbookRow struct {
	Number int
	Cells  []string
}

var streamedPart = regexp.MustCompile(`(?i)^xl/(worksheets/sheet|sharedstrings\.xml$)`)

// checkPacking returns a workbook's parts and how large it may become, if it is one and is within that.
func checkPacking(file *os.File, path string) (archive *zip.Reader, most int64, err error) {
	info, err := file.Stat()
	if err != nil {
		return nil, 0, err
	}
	archive, err = zip.NewReader(file, info.Size())
	if err != nil {
		return nil, 0, fmt.Errorf("the workbook is damaged or cut short: %w", err)
	}
	if !slices.ContainsFunc(archive.File, func(part *zip.File) bool { return strings.HasSuffix(strings.ToLower(part.Name), "workbook.xml") }) {
		return nil, 0, zipArchive.refusal(path)
	}
	most = leastUnpacked + maxRatio*info.Size()
	var all, others float64
	for _, part := range archive.File {
		size := float64(part.UncompressedSize64)
		all += size
		if !streamedPart.MatchString(part.Name) || size <= maxSheetInMemory {
			others += size
		}
		if !streamedPart.MatchString(part.Name) && strings.HasSuffix(part.Name, ".xml") && size > maxOtherXML {
			others = math.Inf(1)
		}
	}
	if all > float64(most) || others > maxOtherParts {
		return nil, 0, errUnpacksTooLarge
	}
	return archive, most, nil
}

var errUnpacksTooLarge = fmt.Errorf("the workbook unpacks to over %d times its size, or has over %d MiB besides its cells; save the sheet as CSV", maxRatio, maxOtherParts>>20)

func (in *Input) openWorkbook(ctx context.Context, s Source) error {
	archive, most, err := checkPacking(in.file, s.Path)
	if err != nil {
		return err
	}
	// A date whose form follows the reader's country is given in the one form that cannot be misread.
	options := excelize.Options{UnzipSizeLimit: most, UnzipXMLSizeLimit: maxSheetInMemory, ShortDatePattern: "yyyy-mm-dd"}
	var book *excelize.File
	if in.isCopy {
		book, err = excelize.OpenReader(io.NewSectionReader(in.file, 0, math.MaxInt64), options)
	} else {
		book, err = excelize.OpenFile(s.Path, options)
	}
	if book != nil {
		defer func() { _ = book.Close() }()
	}
	if err != nil {
		return fmt.Errorf("the workbook cannot be read: %w", err)
	}
	in.workbook = &workbook{sheet: in.sheet}
	name, headerRow, err := in.chooseSheet(book, s.Sheet)
	if err != nil {
		return err
	}
	if err := in.workbook.checkFormulas(archive, book, name, headerRow); err != nil {
		return err
	}
	return in.workbook.unpack(ctx, book, name, headerRow, most)
}

// eachRow visits a sheet's rows that are not blank, until visit returns an error.
func eachRow(book *excelize.File, name string, visit func(workbookRow) error) error {
	rows, err := book.Rows(name)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	for number := 1; rows.Next(); number++ {
		cells, err := rows.Columns()
		if err != nil {
			return fmt.Errorf("row %d: %w", number, err)
		}
		if blank(cells) {
			continue
		}
		if err := visit(workbookRow{number, cells}); err != nil {
			return err
		}
	}
	return rows.Error()
}

// findHeader returns a sheet's header, whose number is 0 if it has none.
func (w *workbook) findHeader(book *excelize.File, name string, search *headerSearch) (header workbookRow, hasRows bool, err error) {
	seen := 0
	err = eachRow(book, name, func(row workbookRow) error {
		seen++
		if w.given == nil && search.fits(row.Cells) || w.given != nil && w.isGivenHeader(row.Cells) {
			header = row
		}
		if header.Number > 0 || w.given != nil || seen == headerWithin {
			return io.EOF
		}
		return nil
	})
	if err != nil && !errors.Is(err, io.EOF) {
		return header, false, fmt.Errorf("the sheet %.40q cannot be read: %w", name, err)
	}
	return header, seen > 0, nil
}

// chooseSheet takes the sheet that is named, or else the first visible one that has the columns. It returns the header's row too.
func (in *Input) chooseSheet(book *excelize.File, wanted string) (name string, headerRow int, err error) {
	w, all := in.workbook, book.GetSheetList()
	candidates := slices.DeleteFunc(slices.Clone(all), func(name string) bool {
		if wanted != "" {
			return !strings.EqualFold(strings.TrimSpace(name), strings.TrimSpace(wanted))
		}
		visible, _ := book.GetSheetVisible(name)
		return !visible
	})
	if len(candidates) == 0 {
		return "", 0, fmt.Errorf("there is no sheet %.60q; the workbook has %.40q", wanted, all)
	}
	if w.given != nil {
		if err := w.useGiven(); err != nil {
			return "", 0, err
		}
	}
	search := w.newSearch()
	for _, name := range candidates {
		header, hasRows, err := w.findHeader(book, name, search)
		if err != nil {
			return "", 0, err
		}
		if w.given == nil && header.Number == 0 || !hasRows {
			continue
		}
		if len(candidates) > 1 {
			in.Notices = append(in.Notices, fmt.Sprintf("Reading the sheet %.40q. The workbook has %.40q; --sheet chooses another.", name, candidates))
		}
		if w.given == nil {
			err = w.useHeader(header.Cells)
		}
		return name, header.Number, err
	}
	if w.given != nil {
		return "", 0, errors.New("the workbook has no rows")
	}
	return "", 0, fmt.Errorf("in the sheets %.40q, %w", candidates, search.failure())
}

// unpack copies the rows under the header. Cells beside the header get columns with no names.
func (w *workbook) unpack(ctx context.Context, book *excelize.File, name string, headerRow int, most int64) (err error) {
	w.spool, err = scratch.New()
	if err != nil {
		return err
	}
	out := bufio.NewWriter(w.spool)
	encoder := gob.NewEncoder(out)
	err = eachRow(book, name, func(row workbookRow) error {
		if row.Number <= headerRow {
			return nil
		}
		for len(w.header) < len(row.Cells) {
			w.header, w.columns = append(w.header, ""), append(w.columns, "")
		}
		most -= int64(len(w.header))
		for _, cell := range row.Cells {
			most -= int64(len(cell))
		}
		if most < 0 {
			return errUnpacksTooLarge
		}
		return errors.Join(context.Cause(ctx), encoder.Encode(row))
	})
	return errors.Join(err, out.Flush())
}

func (w *workbook) rows() func() (*Row, error) {
	decoder := gob.NewDecoder(bufio.NewReader(io.NewSectionReader(w.spool, 0, math.MaxInt64)))
	return func() (*Row, error) {
		var row workbookRow
		if err := decoder.Decode(&row); err != nil {
			return nil, err
		}
		// A workbook does not store the empty cells at a row's end.
		return w.rowOf(row.Number, append(row.Cells, make([]string, len(w.columns)-len(row.Cells))...)), nil
	}
}
