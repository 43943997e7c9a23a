package input

import (
	"archive/zip"
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/xuri/excelize/v2"
)

// book returns a workbook whose second sheet has a title, and a row for each kind of cell.
func book(t *testing.T) string {
	f := excelize.NewFile()
	_, err := f.NewSheet("Orders")
	errs := []error{err, f.SetCellValue("Sheet1", "A1", "Read me"), f.SetCellValue("Orders", "A1", "A title")}
	errs = append(errs, f.SetSheetRow("Orders", "B3", &[]string{"Shown\nas", "last"}))
	day := time.Date(2026, 2, 1, 0, 0, 0, 0, time.UTC)
	for i, style := range []excelize.Style{{CustomNumFmt: new("00000")}, {CustomNumFmt: new("dd/mm/yyyy")}, {NumFmt: 14}, {NumFmt: 10}, {}, {}} {
		cell := "B" + string(rune('4'+i))
		id, err := f.NewStyle(&style)
		errs = append(errs, err, f.SetCellValue("Orders", cell, []any{501, day, day, 0.125, "007", 0.1 + 0.2}[i]), f.SetCellStyle("Orders", cell, cell, id))
	}
	data, err := f.WriteToBuffer()
	if err := errors.Join(append(errs, err, f.Close())...); err != nil {
		t.Fatal(err)
	}
	return data.String()
}

func TestAWorkbooksCellsAreReadAsTheyAreShown(t *testing.T) {
	s := Source{URL: "/x", Template: `{"p":"{{shown as}}{{last}}"}`}
	var want string
	for i, shown := range []string{"00501", "01/02/2026", "2026-02-01", "12.50%", "007", "0.3"} {
		want += `{"custom_id":"auto-` + string(rune('1'+i)) + `","url":"/x","body":{"p":"` + shown + `"}}` + "\n"
	}
	reads(t, s, book(t), want)
	s.Sheet = "orders"
	reads(t, s, book(t), want)
	for sheet, fault := range map[string]string{"Sheet1": "no header has the columns", "Sales": `the workbook has ["Sheet1" "Orders"]`} {
		s.Sheet = sheet
		if _, err := read(t, s, book(t)); err == nil || !strings.Contains(err.Error(), fault) {
			t.Errorf("the sheet %s gave %v", sheet, err)
		}
	}
	reads(t, Source{URL: "/x", Template: `{"p":"{{a}}"}`, Columns: []string{"a"}}, book(t), `{"custom_id":"auto-1","url":"/x","body":{"p":"Read me"}}`+"\n")
}

// repacked returns a workbook with some of its parts replaced.
func repacked(t *testing.T, parts map[string]string) string {
	original := book(t)
	from, err := zip.NewReader(strings.NewReader(original), int64(len(original)))
	var packed bytes.Buffer
	to, errs := zip.NewWriter(&packed), []error{err}
	for _, part := range from.File {
		if parts[part.Name] == "" {
			errs = append(errs, to.Copy(part))
			continue
		}
		w, err := to.Create(part.Name)
		_, writeErr := io.WriteString(w, parts[part.Name])
		errs = append(errs, err, writeErr)
	}
	if err := errors.Join(append(errs, to.Close())...); err != nil {
		t.Fatal(err)
	}
	return packed.String()
}

func TestAFormulaWithNoResultIsNotSentAsAnEmptyCell(t *testing.T) {
	f := excelize.NewFile()
	err := f.SetCalcProps(&excelize.CalcPropsOptions{FullCalcOnLoad: new(true)})
	stream, streamErr := f.NewStreamWriter("Sheet1")
	err = errors.Join(err, streamErr, stream.SetRow("A1", []any{"name", "greeting"}))
	err = errors.Join(err, stream.SetRow("A2", []any{"x", excelize.Cell{Formula: `"Hello "&A2`, Value: 0}}), stream.Flush())
	data, writeErr := f.WriteToBuffer()
	if err := errors.Join(err, writeErr, f.Close()); err != nil {
		t.Fatal(err)
	}
	_, err = read(t, Source{URL: "/x", Template: `{"p":"{{greeting}}"}`}, data.String())
	if err == nil || !strings.Contains(err.Error(), "the formula in B2 has not been worked out") {
		t.Errorf("got %v", err)
	}
	if _, err := read(t, Source{URL: "/x", Template: `{"p":"{{name}}"}`}, data.String()); err != nil {
		t.Errorf("a formula that is not sent gave %v", err)
	}
}

func TestASmallWorkbookCannotUnpackToMuch(t *testing.T) {
	const sheet, strs = "xl/worksheets/sheet1.xml", "xl/sharedStrings.xml"
	for name, parts := range map[string]map[string]string{
		"a large part": {sheet: strings.Repeat(" ", 60<<20)},
		"a long string that many cells share": {
			strs:  `<sst xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><si><t>` + strings.Repeat("a", 30_000) + "</t></si></sst>",
			sheet: "<worksheet><sheetData>" + strings.Repeat(`<row><c t="s"><v>0</v></c></row>`, 5000) + "</sheetData></worksheet>",
		},
	} {
		s := Source{URL: "/x", Template: `{"p":"{{a}}"}`, Columns: []string{"a"}}
		if _, err := read(t, s, repacked(t, parts)); err == nil || !strings.Contains(err.Error(), "unpacks to over") {
			t.Errorf("%s gave %v", name, err)
		}
	}
}
