package input

import (
	"archive/zip"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/xuri/excelize/v2"
)

// checkFormulas refuses a sheet in which a column that is sent has a formula with no result. A program that
// writes workbooks leaves those blank or at 0, and asks the spreadsheet program to work them out on opening.
func (w *workbook) checkFormulas(archive *zip.Reader, book *excelize.File, name string, headerRow int) error {
	if calculation := book.WorkBook.CalcPr; calculation == nil || calculation.FullCalcOnLoad == nil || !*calculation.FullCalcOnLoad {
		return nil
	}
	part, err := openSheetPart(archive, book, name)
	if err != nil {
		return fmt.Errorf("the workbook cannot be read: %w", err)
	}
	defer func() { _ = part.Close() }()
	sent := w.named(emptyRow(w.columns))
	return eachBlankFormula(part, func(cell string) error {
		column, row, err := excelize.CellNameToCoordinates(cell)
		isData := err == nil && row > headerRow && column <= len(w.columns)
		if isData && slices.ContainsFunc(sent, func(f field) bool { return f.column == w.columns[column-1] }) {
			return fmt.Errorf("the formula in %s has not been worked out yet; open the workbook in a spreadsheet program, and save it", cell)
		}
		return nil
	})
}

// openSheetPart opens the XML of a sheet.
func openSheetPart(archive *zip.Reader, book *excelize.File, name string) (io.ReadCloser, error) {
	file, err := archive.Open("xl/_rels/workbook.xml.rels")
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	var parts struct {
		Relationship []struct {
			ID     string `xml:"Id,attr"`
			Target string `xml:"Target,attr"`
		}
	}
	if err := xml.NewDecoder(file).Decode(&parts); err != nil {
		return nil, err
	}
	for _, sheet := range book.WorkBook.Sheets.Sheet {
		for _, part := range parts.Relationship {
			if sheet.Name == name && sheet.ID == part.ID {
				return archive.Open("xl/worksheets/" + filepath.Base(part.Target))
			}
		}
	}
	return nil, fmt.Errorf("the sheet %.40q is missing from it", name)
}

// eachBlankFormula visits the names of the cells that have a formula, and a number of 0 or none for its result.
func eachBlankFormula(sheet io.Reader, visit func(cell string) error) error {
	decoder := xml.NewDecoder(sheet)
	for {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		start, isStart := token.(xml.StartElement)
		if !isStart || start.Name.Local != "c" {
			continue
		}
		var cell struct {
			Name    string  `xml:"r,attr"`
			Type    string  `xml:"t,attr"`
			Formula *string `xml:"f"`
			Result  string  `xml:"v"`
		}
		if err := decoder.DecodeElement(&cell, &start); err != nil {
			return err
		}
		if cell.Formula != nil && cell.Type != "str" && (cell.Result == "" || cell.Result == "0") {
			if err := visit(cell.Name); err != nil {
				return err
			}
		}
	}
}
