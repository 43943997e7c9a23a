// Package input reads the rows of a batch, and makes a request of each.
package input

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/encoding"

	"github.com/sluice/sluice/internal/answer"
	"github.com/sluice/sluice/internal/scratch"
)

// Input is a file of requests that has been read through once. Only a few dozen
// bytes of each row are kept; the rows themselves are read again to be sent.
type Input struct {
	// Name is the file's, and Unit what its rows are counted in, such as "line". Both are for messages.
	Name, Unit string
	// Notices has what the user should know of how the file was read.
	Notices []string
	// FirstURL is the path of the first row that has one.
	FirstURL string
	// Index has an entry for each row, by its key.
	Index map[Digest]Entry
	// LastLine is that of the last row which this run is for.
	LastLine int
	// LeftOut counts the rows that an earlier batch has failed.
	LeftOut int
	// HasTenants is set if the rows are not all one tenant's.
	HasTenants bool

	file *os.File
	// isCopy is set if the file is a temporary one, of a pipe.
	isCopy   bool
	format   format
	encoding encoding.Encoding
	// url is for batch lines that name none, and separator is the one that the file's name suggests.
	url, separator string
	// recipe is nil for batch lines. With it comes a sheet, or else the fields of the records.
	recipe *recipe
	sheet  *sheet
	fields *fieldList
	// workbook is set for a workbook, and paths for a folder.
	workbook *workbook
	paths    []string
	names    *names

	// taken counts the rows that this run is for. hasMetadata is set if any row has.
	taken       int
	hasMetadata bool
}

// Entry is what is kept of a row.
type Entry struct {
	Sum  Digest
	Line uint32
	// WantsJSON is set if the request asks for an answer in JSON.
	WantsJSON bool
	// Answered is set if the output has the row's line, and Succeeded if that is of a success. FailedBefore is set if
	// the row is retried after failures that were found to be its own, and that would otherwise be taken for an outage.
	Answered, Succeeded, FailedBefore bool
	leftOut                           bool
}

// Open reads and indexes a source. Each of its errors is an Error.
func Open(ctx context.Context, s Source) (*Input, error) {
	in := &Input{Name: s.Path, url: s.URL, Index: map[Digest]Entry{}, names: newNames(s.Save)}
	err := in.prepare(ctx, s)
	if err == nil {
		err = in.index(ctx, s.First)
	}
	if err != nil {
		in.Close()
		return nil, Error{err}
	}
	return in, nil
}

func (in *Input) index(ctx context.Context, first int) error {
	var firstTenant string
	var lack *lackError
	var anyFits, byColumns bool
	err := in.scan(ctx, func(r *Row) error {
		in.FirstURL = cmp.Or(in.FirstURL, r.Payload.URL)
		if len(in.Index) == 0 {
			firstTenant = r.Payload.Tenant
		}
		in.HasTenants = in.HasTenants || r.Payload.Tenant != firstTenant
		in.Index[r.Key] = Entry{Sum: r.Sum, Line: uint32(r.Line), WantsJSON: answer.IsAskedInJSON(r.Payload.Body), leftOut: r.LeftOut}
		in.hasMetadata = in.hasMetadata || r.Metadata != nil
		if in.fields != nil {
			in.fields.add(r.record)
			byColumns = len(in.Index) == 1 && isStoredByColumns(r.record)
		}
		if errors.Is(r.Fault, errNeedsLocal) {
			return r.Fault
		}
		lacking, lacks := errors.AsType[*lackError](r.Fault)
		lack, anyFits = cmp.Or(lack, lacking), anyFits || !lacks && !r.LeftOut && r.record.Exists()
		if r.LeftOut {
			in.LeftOut++
		} else if first == 0 || in.taken < first {
			in.taken, in.LastLine = in.taken+1, r.Line
		}
		return nil
	})
	if err == nil && byColumns {
		return fmt.Errorf(`%s: this is a table that is stored by columns, and would be one row. In pandas, save it with to_json(orient="records")`, in.Name)
	}
	if err == nil && lack != nil && !anyFits {
		return fmt.Errorf("%s: no record has the fields %q; the first has %.40q. If the records are a list within it, pipe in jq .NAME, with - as the file",
			in.Name, lack.lacks, lack.has[:min(len(lack.has), 20)])
	}
	return err
}

// Close releases the files.
func (in *Input) Close() {
	if in.isCopy {
		scratch.Discard(in.file)
	} else {
		_ = in.file.Close() // it has only been read, if it was opened at all
	}
	if in.workbook != nil {
		scratch.Discard(in.workbook.spool)
	}
}

// Is reports whether a file is the input.
func (in *Input) Is(file os.FileInfo) bool {
	own, _ := in.file.Stat()
	return os.SameFile(own, file)
}

// Columns returns a sheet's columns as they are compared, or nil.
func (in *Input) Columns() []string {
	if in.sheet == nil {
		return nil
	}
	return in.sheet.columns
}

// HasSemicolons reports whether semicolons separate a sheet's cells.
func (in *Input) HasSemicolons() bool { return in.sheet != nil && in.sheet.separator == ";" }

// Rows is the number of rows that this run is for, bad ones too.
func (in *Input) Rows() int { return in.taken }

// Later is the number of unanswered rows that Source.First has left for another run.
func (in *Input) Later() (n int) {
	for _, e := range in.Index {
		if int(e.Line) > in.LastLine && !e.Answered && !e.leftOut {
			n++
		}
	}
	return n
}

// Shape stands for all that makes requests of the rows. It is empty for batch lines.
func (in *Input) Shape() string {
	if in.recipe == nil {
		return ""
	}
	text := fmt.Append(nil, in.recipe.template, in.recipe.url)
	if in.recipe.form != nil {
		text = fmt.Append(text, in.recipe.form)
	}
	return DigestOf(text).String()
}

func (in *Input) scan(ctx context.Context, visit func(*Row) error) error {
	next, err := in.reader()
	if err != nil {
		return fmt.Errorf("%s: %w", in.Name, err)
	}
	for n := 1; ctx.Err() == nil; n++ {
		r, err := next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s: %w", in.Name, err)
		}
		r.Unit = in.Unit
		r.identify(n)
		if first, seen := in.Index[r.Key]; seen && int(first.Line) < r.Line {
			r.reject(fmt.Errorf("the custom_id %.80q is already used on %s %d", r.Payload.CustomID, in.Unit, first.Line))
		}
		in.names.check(r)
		if err := visit(r); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// IsUnanswered reports whether a row is one of this run's, and has no line in the output yet.
func (in *Input) IsUnanswered(r *Row) bool {
	return !in.Index[r.Key].Answered && r.Line <= in.LastLine && !r.LeftOut
}

// Unanswered visits those rows.
func (in *Input) Unanswered(ctx context.Context, visit func(*Row) error) error {
	return in.Each(ctx, func(r *Row) error {
		if !in.IsUnanswered(r) {
			return nil
		}
		return visit(r)
	})
}

// errFound ends a search.
var errFound = errors.New("found")

// Any reports whether some row passes a test. It reads no further than the first that does.
func (in *Input) Any(ctx context.Context, test func(*Row) bool) (bool, error) {
	err := in.Each(ctx, func(r *Row) error {
		if test(r) {
			return errFound
		}
		return nil
	})
	if errors.Is(err, errFound) {
		return true, nil
	}
	return false, err
}

// Each visits every row, and sees that the file has not changed.
func (in *Input) Each(ctx context.Context, visit func(*Row) error) error {
	seen := 0
	err := in.scan(ctx, func(r *Row) error {
		seen++
		if in.Index[r.Key].Sum != r.Sum {
			return fmt.Errorf("%s: %s changed while the batch ran; run the command again", in.Name, r.Place())
		}
		return visit(r)
	})
	if err == nil && seen != len(in.Index) {
		return fmt.Errorf("%s was cut short while the batch ran", in.Name)
	}
	return err
}

// Header is the input's own. For batch lines, it is what says which row a line is.
func (in *Input) Header() []string {
	switch {
	case in.sheet != nil:
		return slices.Clone(in.sheet.header)
	case in.fields != nil:
		return slices.Clone(in.fields.names)
	case in.hasMetadata:
		return []string{"custom_id", "metadata"}
	}
	return []string{"custom_id"}
}

// CellsOf returns as many cells as the header has, where one that a record lacks is nil. A bad row's further ones join its last.
func (in *Input) CellsOf(r *Row) []*Cell {
	switch {
	case in.fields != nil:
		return in.fields.cellsOf(r.record)
	case in.sheet == nil && in.hasMetadata:
		return []*Cell{{Text: r.Payload.CustomID}, {Text: string(r.Metadata), JSON: cmp.Or(string(r.Metadata), "null")}}
	case in.sheet == nil:
		return []*Cell{{Text: r.Payload.CustomID}}
	}
	width := len(in.sheet.header)
	texts := append(slices.Clone(r.cells), make([]string, max(width-len(r.cells), 0))...)
	if !blank(texts[width:]) {
		texts[width-1] = strings.Join(texts[width-1:], in.sheet.separator)
	}
	cells := make([]*Cell, width)
	for i := range cells {
		cells[i] = &Cell{Text: texts[i]}
	}
	return cells
}
