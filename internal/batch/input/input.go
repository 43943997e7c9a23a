// Package input reads the rows of a batch, and makes a request of each.
package input

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/filestore"
	"github.com/sluice/sluice/internal/httptask"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
)

// Source says where the requests are.
type Source struct {
	// Path is a file, a folder, or "-" for Stdin.
	Path  string
	Stdin io.Reader
	// URL is the path to call for rows that name none. For a CSV or TSV file it may name columns.
	URL string
	// Template, if set, is the body for each row of a CSV or TSV file, or a file that holds it.
	Template string
	// Form has each field of a multipart form, as NAME=TEXT or NAME=@FILE.
	Form []string
	// Save is where the rows' files go, or nil.
	Save *filestore.Target
	// ReadsFiles is set if this process makes the calls, and so can send local files. Those in Secret are never sent.
	// Own has the run's other files, which are no rows of a folder.
	ReadsFiles  bool
	Secret, Own []string
	// Encoding is the name of the file's, if that is not UTF-8.
	Encoding string
	// First, if it is not 0, leaves all later rows for another run.
	First int
}

// Input is a file of requests that has been read through once. Only a few dozen
// bytes of each row are kept; the rows themselves are read again to be sent.
type Input struct {
	// FirstURL is the path of the first row that has one.
	FirstURL string

	// Name is the file's, for messages.
	Name string
	// Index has an entry for each row, by its key.
	Index map[Digest]Entry
	// LastLine is that of the last row which this run is for.
	LastLine int
	// HasTenants is set if the rows are not all one tenant's.
	HasTenants bool

	url      string
	encoding encoding.Encoding
	// sheet is nil for JSON Lines. It has the header once the file has been read.
	sheet *sheet
	// paths is nil unless the input is a folder.
	paths []string
	names *names
	// taken counts the rows that this run is for.
	taken int
	// hasMetadata is set if any row has.
	hasMetadata bool
	firstTenant string
	file        *os.File
	spooled     bool
}

// Entry is what is kept of a row.
type Entry struct {
	Sum  Digest
	Line uint32
	// Answered is set if the output has the row's line, and Succeeded if that is of a success. FailedBefore is set if
	// the row is retried after failures that were found to be its own, and that would otherwise be taken for an outage.
	Answered, Succeeded, FailedBefore bool
}

// Open reads and indexes a source. Its errors are Error.
func Open(ctx context.Context, s Source) (*Input, error) {
	in := &Input{Name: s.Path, url: s.URL, Index: map[Digest]Entry{}, names: newNames(s.Save)}
	err := in.configure(s)
	if err == nil {
		err = in.open(s)
	}
	if err == nil {
		err = in.scan(ctx, func(r *Row) error {
			in.rejectRepeat(r)
			in.FirstURL = cmp.Or(in.FirstURL, r.Payload.URL)
			if len(in.Index) == 0 {
				in.firstTenant = r.Payload.Tenant
			}
			in.HasTenants = in.HasTenants || r.Payload.Tenant != in.firstTenant
			in.Index[r.Key] = Entry{Sum: r.Sum, Line: uint32(r.Line)}
			in.hasMetadata = in.hasMetadata || r.Metadata != nil
			if s.First == 0 || in.taken < s.First {
				in.taken, in.LastLine = in.taken+1, r.Line
			}
			return nil
		})
	}
	if err != nil {
		in.Close()
		return nil, Error{err}
	}
	return in, nil
}

func (in *Input) configure(s Source) (err error) {
	url, err := parsePath(s.URL)
	if s.URL != "" && err != nil {
		return fmt.Errorf("--%w", err)
	}
	in.encoding, err = htmlindex.Get(cmp.Or(s.Encoding, "utf-8"))
	if err != nil {
		return fmt.Errorf("--encoding: %.40q is not known; some that are: windows-1252, windows-1250, macintosh, shift_jis, gbk, utf-16le", s.Encoding)
	}
	c, err := newRecipe(s, url)
	if err != nil {
		return err
	}
	isSheet := s.Template != "" || len(s.Form) > 0 || len(url.columns) > 0
	switch extension := strings.ToLower(filepath.Ext(s.Path)); {
	case c.ofFolder && !isSheet:
		return fmt.Errorf("%s is a folder, and needs --url with --form, such as file=@{{path}}, or with a --template that has {{base64 path}}", s.Path)
	case c.ofFolder:
	case extension == ".xlsx" || extension == ".xls" || extension == ".gz" || extension == ".zip":
		return fmt.Errorf("%s is not a text file: unpack it, or save it as CSV or JSON Lines", s.Path)
	case !isSheet && (extension == ".csv" || extension == ".tsv"):
		return fmt.Errorf(`%s is a table, and needs --template with the request's body, such as '{"input": "{{text}}"}', or a --url such as '/users/{{id}}'`, s.Path)
	case !isSheet && len(c.named(nil)) > 0:
		return fmt.Errorf("--save: JSON Lines have no column %q; a file's name can have %s", c.named(nil)[0], strings.Join(httptask.TaskFields, ", "))
	case !isSheet:
		return nil
	case len(url.columns) > 0 && (extension == ".jsonl" || extension == ".ndjson"):
		return errors.New("--url can name the columns only of CSV or TSV; in JSON Lines, give each line its own url")
	}
	if s.URL == "" {
		return errors.New("--template and --form need --url, the path to call")
	}
	in.sheet = &sheet{recipe: c}
	if c.ofFolder {
		return in.listFolder(s)
	}
	return nil
}

// open copies a pipe to a temporary file, since the input is read twice.
func (in *Input) open(s Source) (err error) {
	stream := s.Stdin
	if s.Path == "-" {
		in.Name = "standard input"
	} else {
		in.file, err = os.Open(s.Path)
		if err != nil {
			return err
		}
		if info, err := in.file.Stat(); err != nil || info.Mode().IsRegular() || info.IsDir() {
			return err
		}
		pipe := in.file
		defer func() { _ = pipe.Close() }()
		stream = pipe
	}
	in.file, err = os.CreateTemp("", "sluice-input-")
	if err != nil {
		return err
	}
	in.spooled = os.Remove(in.file.Name()) != nil // where an open file cannot be removed, Close does it
	_, err = io.Copy(in.file, stream)
	return err
}

// Close releases the file.
func (in *Input) Close() {
	_ = in.file.Close()
	if in.spooled {
		_ = os.Remove(in.file.Name())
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
		if int(e.Line) > in.LastLine && !e.Answered {
			n++
		}
	}
	return n
}

// Shape stands for all that makes requests of a sheet's rows. It is empty for JSON Lines.
func (in *Input) Shape() string {
	if in.sheet == nil {
		return ""
	}
	text := fmt.Append(nil, in.sheet.template, in.sheet.url)
	if in.sheet.form != nil {
		text = fmt.Append(text, in.sheet.form)
	}
	return DigestOf(text).String()
}

func (in *Input) rejectRepeat(r *Row) {
	if first, seen := in.Index[r.Key]; seen && int(first.Line) < r.Line {
		r.reject(fmt.Errorf("the custom_id %.80q is already used on line %d", r.Payload.CustomID, first.Line))
	}
	in.names.check(r)
}

// reader returns what reads the rows from the start, one at a time.
func (in *Input) reader() (func() (*Row, error), error) {
	if in.paths != nil {
		return folderRows(in.sheet, in.paths), nil
	}
	source := newLines(text(io.NewSectionReader(in.file, 0, math.MaxInt64), in.encoding))
	if in.sheet == nil {
		return jsonRows(source, in.url), nil
	}
	t := &sheet{in: source, recipe: in.sheet.recipe}
	if err := t.findHeader(); err != nil {
		return nil, err
	}
	if in.sheet.header == nil {
		in.sheet = t
	}
	return t.next, nil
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
		r.identify(n)
		if err := visit(r); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// Unanswered visits this run's rows that have no line in the output yet.
func (in *Input) Unanswered(ctx context.Context, visit func(*Row) error) error {
	return in.Each(ctx, func(r *Row) error {
		if in.Index[r.Key].Answered || r.Line > in.LastLine {
			return nil
		}
		return visit(r)
	})
}

// Each visits every row, and sees that the file has not changed.
func (in *Input) Each(ctx context.Context, visit func(*Row) error) error {
	seen := 0
	err := in.scan(ctx, func(r *Row) error {
		in.rejectRepeat(r)
		seen++
		if in.Index[r.Key].Sum != r.Sum {
			return fmt.Errorf("%s: line %d changed while the batch ran; run the command again", in.Name, r.Line)
		}
		return visit(r)
	})
	if err == nil && seen != len(in.Index) {
		return fmt.Errorf("%s was cut short while the batch ran", in.Name)
	}
	return err
}

// Header is the input's own. For JSON Lines, it is what says which row a line is.
func (in *Input) Header() []string {
	if in.sheet != nil {
		return slices.Clone(in.sheet.header)
	} else if in.hasMetadata {
		return []string{"custom_id", "metadata"}
	}
	return []string{"custom_id"}
}

// CellsOf returns as many cells as the header has. A bad row's further ones join its last.
func (in *Input) CellsOf(r *Row, width int) []string {
	cells := r.Cells
	if in.sheet == nil {
		cells = []string{r.Payload.CustomID, string(r.Metadata)}[:width]
	} else if len(cells) > width && !blank(cells[width:]) {
		cells[width-1] = strings.Join(cells[width-1:], in.sheet.separator)
	}
	return append(cells, make([]string, width)...)[:width]
}
