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

	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/batch/results"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/tidwall/gjson"
)

// Table is a spreadsheet of the input's rows with their answers beside them.
type Table struct {
	path     string
	extracts []extract
}

// New checks a path and each COLUMN=PATH, before any call is made. read has the other files that the run reads.
func New(path string, extracts []string, in *input.Input, out string, read ...string) (*Table, error) {
	t := &Table{path: results.Resolve(path)}
	info, _ := os.Stat(path)
	isRead := slices.ContainsFunc(append(read, out), func(other string) bool {
		same, _ := os.Stat(other)
		return os.SameFile(info, same)
	})
	absolute, _ := filepath.Abs(path)
	absoluteOut, _ := filepath.Abs(out)
	switch extension := strings.ToLower(filepath.Ext(path)); {
	case extension == ".xlsx" || extension == ".xls":
		return nil, input.Errorf("--table writes CSV, which Excel opens: end its name in .csv")
	case in.Is(info), isRead, slices.Contains(results.OwnFiles(absoluteOut), absolute):
		return nil, input.Errorf("--table %s must be a file of its own: not the input, --out, the template or the config", path)
	case path == "-" || info != nil && !info.Mode().IsRegular():
		return nil, input.Errorf("--table %s must be a regular file", path)
	}
	probe, err := os.CreateTemp(filepath.Dir(t.path), ".sluice-")
	if err != nil {
		return nil, input.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	taken := append(in.Header(), "error")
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

// fileColumns say where a row's files are, and what they are. A cell has a line for each file.
var fileColumns = []string{"file", "size", "type"}

func fileCells(result *httptask.Result) []string {
	var paths, sizes, types []string
	if result != nil && result.OK() {
		for _, f := range result.Response.Files {
			paths, sizes, types = append(paths, f.Path), append(sizes, fmt.Sprint(f.Size)), append(types, f.Type)
		}
	}
	return []string{strings.Join(paths, "\n"), strings.Join(sizes, "\n"), strings.Join(types, "\n")}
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

// separator is the input's semicolon, since Excel then expects one, and else what the table's name says.
func (t *Table) separator(in *input.Input) rune {
	if strings.EqualFold(filepath.Ext(t.path), ".tsv") {
		return '\t'
	} else if in.HasSemicolons() {
		return ';'
	}
	return ','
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

// Write makes the table anew from the output, and warns of replies that leave a column empty.
func (t *Table) Write(ctx context.Context, j Batch) error {
	in, header, extracts := j.Input, j.Input.Header(), t.extracts
	width := len(header)
	withFiles := hasFiles(j.Out)
	if len(extracts) == 0 && !withFiles {
		extracts = []extract{{column: unique(header, "answer")}}
	}
	for _, e := range extracts {
		header = append(header, e.column)
	}
	for i := 0; withFiles && i < len(fileColumns); i++ {
		header = append(header, unique(header, fileColumns[i]))
	}
	answered, filled := 0, make([]int, len(extracts))
	err := results.Replace(t.path, func(file *os.File) error {
		out := newCSVWriter(file, t.separator(in))
		out.write(append(header, unique(header, "error")))
		return errors.Join(results.Join(ctx, in, j.Out, func(r *input.Row, result *httptask.Result) error {
			cells := in.CellsOf(r, width)
			for i, e := range extracts {
				cells = append(cells, e.from(result, j.OfAI))
				if cells[width+i] != "" {
					filled[i]++
				}
			}
			if result != nil && result.OK() {
				answered++
			}
			if withFiles {
				cells = append(cells, fileCells(result)...)
			}
			out.write(append(cells, errorOf(result)))
			return nil
		}), out.flush())
	})
	if err != nil {
		return fmt.Errorf("the results are safe in %s, but the table cannot be written; if a program has it open, close that and run the command again: %w", j.Out, err)
	}
	for i, e := range extracts {
		if answered > 0 && filled[i] == 0 && e.path != "" {
			_, _ = fmt.Fprintf(j.Progress, "No reply has %s, so the column %s is empty. Paths begin inside response.body in %s.\n", e.path, e.column, j.Out)
		} else if filled[i] < answered {
			_, _ = fmt.Fprintf(j.Progress, "%d of the %d good replies leave the column %s empty; %s has them whole.\n", answered-filled[i], answered, e.column, j.Out)
		}
	}
	return nil
}
