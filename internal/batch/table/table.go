// Package table writes a batch's rows with their answers beside them.
package table

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/answer"
	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/batch/results"
	"github.com/sluice/sluice/internal/httptask"
)

// Table is a file of the input's rows with their answers beside them.
type Table struct {
	// extension is that of the name which was given, and says what is written.
	path, extension string
	extracts        []extract
}

// writer writes a table in one format.
type writer interface {
	// write takes a cell for each column of the header, of which the error is the last. A record may lack some, which are nil.
	// lacksAnswer is set for a row that a further batch should leave out.
	write(cells []*input.Cell, lacksAnswer bool) error
	// end follows the last row, or an error.
	end() error
}

// New checks a path and each COLUMN=PATH, before any call is made. read has the other files that the run reads.
func New(path string, extracts []string, in *input.Input, out string, read ...string) (*Table, error) {
	t := &Table{path: results.Resolve(path), extension: strings.ToLower(filepath.Ext(path))}
	info, _ := os.Stat(path)
	isRead := slices.ContainsFunc(append(read, out), func(other string) bool {
		same, _ := os.Stat(other)
		return os.SameFile(info, same)
	})
	absolute, _ := filepath.Abs(path)
	absoluteOut, _ := filepath.Abs(out)
	switch {
	case slices.Contains([]string{".xls", ".ods", ".parquet"}, t.extension):
		return nil, input.Errorf("--table writes .csv, .tsv, .xlsx or .jsonl, and not %s", t.extension)
	case in.Is(info), isRead, slices.Contains(results.OwnFiles(absoluteOut), absolute):
		return nil, input.Errorf("--table %s must be a file of its own: not the input, --out, the template, the schema or the config", path)
	case path == "-" || info != nil && !info.Mode().IsRegular():
		return nil, input.Errorf("--table %s must be a regular file", path)
	case t.extension == ".xlsx" && len(in.Index) > maxWorkbookRows:
		return nil, input.Errorf("--table %s: a workbook holds %d rows, and the input has %d; use .csv or .jsonl", path, maxWorkbookRows, len(in.Index))
	}
	probe, err := os.CreateTemp(filepath.Dir(t.path), ".sluice-")
	if err != nil {
		return nil, input.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	taken := append(in.Header(), "error", input.FailedField)
	for _, text := range extracts {
		e, fault := parseExtract(text)
		if fault == nil && has(taken, e.column) {
			fault = fmt.Errorf("the table has a column %q already", e.column)
		}
		taken, t.extracts = append(taken, e.column), append(t.extracts, e)
		if fault != nil {
			err = input.Errorf("--extract %.80s: %w", text, fault)
		}
	}
	return t, errors.Join(err, probe.Close(), os.Remove(probe.Name()))
}

// hasFiles reports whether the rows save files. A fleet's producer knows that only from their results.
func hasFiles(out string) (found bool) {
	_ = results.EachLine(out, func(_ int, line []byte) error { // writing the table meets any error
		found = found || bytes.Contains(line, []byte(`"files":[{"path":`)) && gjson.GetBytes(line, "response.files").Exists()
		return nil
	})
	return found
}

func has(header []string, column string) bool {
	return slices.ContainsFunc(header, func(name string) bool { return input.ColumnName(name) == input.ColumnName(column) })
}

// unique numbers a column of ours if the input has one of that name.
func unique(header []string, column string) string {
	name := column
	for n := 2; has(header, name); n++ {
		name = fmt.Sprint(column, "_", n)
	}
	return name
}

func (t *Table) newWriter(to io.Writer, header []string, in *input.Input) (writer, error) {
	switch {
	case t.extension == ".xlsx":
		return newWorkbookWriter(to, header)
	case t.extension == ".jsonl" || t.extension == ".ndjson":
		return newRecordWriter(to, header), nil
	case t.extension == ".tsv":
		return newCSVWriter(to, header, '\t')
	case in.HasSemicolons(): // Excel then expects them
		return newCSVWriter(to, header, ';')
	}
	return newCSVWriter(to, header, ',')
}

// Batch is what a table is made of.
type Batch struct {
	Input *input.Input
	Out   string
	// OfAI is set if the replies are an AI provider's.
	OfAI bool
	// Progress takes warnings.
	Progress io.Writer
}

// layout is the columns of one writing of a table, and how many cells of each extract have been filled.
type layout struct {
	Batch
	header    []string
	extracts  []extract
	withFiles bool

	answered int
	filled   []int
	// hides is set for an extract that has taken a field of a reply, where its answer has one too.
	hides map[extract]bool
}

func (t *Table) layoutFor(b Batch) *layout {
	l := &layout{Batch: b, header: b.Input.Header(), extracts: t.extracts, withFiles: hasFiles(b.Out), hides: map[extract]bool{}}
	if len(l.extracts) == 0 && !l.withFiles {
		l.extracts = []extract{{column: unique(l.header, "answer")}}
	}
	for _, e := range l.extracts {
		l.header = append(l.header, e.column)
	}
	for i := 0; l.withFiles && i < len(fileColumns); i++ {
		l.header = append(l.header, unique(l.header, fileColumns[i]))
	}
	l.header, l.filled = append(l.header, unique(l.header, "error")), make([]int, len(l.extracts))
	return l
}

func (l *layout) writeRow(out writer, r *input.Row, result *httptask.Result) error {
	var good *answer.Answer
	if result != nil && result.OK() {
		good = new(results.AnswerOf(*result))
		l.answered++
	}
	cells, anyFilled := l.Input.CellsOf(r), false
	for i, e := range l.extracts {
		cell := e.from(good, l.OfAI)
		cells = append(cells, cell)
		if cell.Text != "" {
			l.filled[i]++
			anyFilled = true
			l.hides[e] = l.hides[e] || e.path != "" && good.Hides(e.path)
		}
	}
	if l.withFiles {
		cells = append(cells, fileCells(result)...)
	}
	problem := errorOf(r, result, good)
	if problem == "" && l.OfAI && !l.withFiles && !anyFilled {
		problem = "warning: the answer has no value for any column"
	}
	// What the token cap has cut may be meant, and is worth passing on.
	lacksAnswer := problem != "" && (!anyFilled || good.Cut != answer.ByTokenCap)
	return out.write(append(cells, &input.Cell{Text: problem}), lacksAnswer)
}

// Write makes the table anew from the output, and warns of replies that leave a column empty.
func (t *Table) Write(ctx context.Context, b Batch) error {
	l := t.layoutFor(b)
	err := results.Replace(t.path, func(file *os.File) error {
		out, err := t.newWriter(file, l.header, b.Input)
		if err != nil {
			return err
		}
		err = results.Join(ctx, b.Input, b.Out, func(r *input.Row, result *httptask.Result) error { return l.writeRow(out, r, result) })
		return errors.Join(err, out.end())
	})
	if err != nil {
		return fmt.Errorf("the results are safe in %s, but the table cannot be written; if a program has it open, close that and run the command again: %w", b.Out, err)
	}
	for i, e := range l.extracts {
		if l.hides[e] {
			_, _ = fmt.Fprintf(b.Progress, "The column %s has the reply's own %s. For the one in the model's answer, run again with --extract %[1]s=%[3]s%[2]s.\n", e.column, e.path, answer.InText)
		}
		if l.answered > 0 && l.filled[i] == 0 && e.path != "" {
			_, _ = fmt.Fprintf(b.Progress, "No reply has %s, so the column %s is empty. Paths begin inside response.body in %s.\n", e.path, e.column, b.Out)
		} else if l.filled[i] < l.answered {
			_, _ = fmt.Fprintf(b.Progress, "%d of the %d good replies leave the column %s empty; %s has them whole.\n", l.answered-l.filled[i], l.answered, e.column, b.Out)
		}
	}
	return nil
}
