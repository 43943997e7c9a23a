package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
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

	name     string
	url      string
	encoding encoding.Encoding
	// sheet is nil for JSON Lines. It has the header once the file has been read.
	sheet *sheet
	// paths is nil unless the input is a folder.
	paths []string
	names *names
	// taken counts the rows that this run is for, of which the last is on lastLine.
	taken, lastLine int
	// hasMetadata is set if any row has, and hasTenants if the rows are not all firstTenant's.
	hasMetadata, hasTenants bool
	firstTenant             string
	file                    *os.File
	spooled                 bool

	rows map[digest]entry
}

type entry struct {
	sum  digest
	line uint32
	// answered is set if the output has the row's line. failedBefore is set if the row is retried after
	// failures that were found to be its own, and that would otherwise be taken for an outage.
	answered, failedBefore bool
	// succeeded is set if that line is of a success.
	succeeded bool
}

// Open reads and indexes a source. Its errors are InputErrors.
func Open(ctx context.Context, s Source) (*Input, error) {
	in := &Input{name: s.Path, url: s.URL, rows: map[digest]entry{}, names: newNames(s.Save)}
	err := in.configure(s)
	if err == nil {
		err = in.open(s)
	}
	if err == nil {
		err = in.scan(ctx, func(r *row) error {
			in.rejectRepeat(r)
			in.FirstURL = cmp.Or(in.FirstURL, r.payload.URL)
			if len(in.rows) == 0 {
				in.firstTenant = r.payload.Tenant
			}
			in.hasTenants = in.hasTenants || r.payload.Tenant != in.firstTenant
			in.rows[r.key] = entry{sum: r.sum, line: uint32(r.line)}
			in.hasMetadata = in.hasMetadata || r.metadata != nil
			if s.First == 0 || in.taken < s.First {
				in.taken, in.lastLine = in.taken+1, r.line
			}
			return nil
		})
	}
	if err != nil {
		in.Close()
		return nil, InputError{err}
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
		in.name = "standard input"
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

// Rows is the number of rows that this run is for, bad ones too.
func (in *Input) Rows() int { return in.taken }

// Later is the number of unanswered rows that Source.First has left for another run.
func (in *Input) Later() (n int) {
	for _, e := range in.rows {
		if int(e.line) > in.lastLine && !e.answered {
			n++
		}
	}
	return n
}

// shape stands for all that makes requests of a sheet's rows. It is empty for JSON Lines.
func (in *Input) shape() string {
	if in.sheet == nil {
		return ""
	}
	text := fmt.Append(nil, in.sheet.template, in.sheet.url)
	if in.sheet.form != nil {
		text = fmt.Append(text, in.sheet.form)
	}
	return digestOf(text).String()
}

func (in *Input) rejectRepeat(r *row) {
	if first, seen := in.rows[r.key]; seen && int(first.line) < r.line {
		r.reject(fmt.Errorf("the custom_id %.80q is already used on line %d", r.payload.CustomID, first.line))
	}
	in.names.check(r)
}

// reader returns what reads the rows from the start, one at a time.
func (in *Input) reader() (func() (*row, error), error) {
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

func (in *Input) scan(ctx context.Context, visit func(*row) error) error {
	next, err := in.reader()
	if err != nil {
		return fmt.Errorf("%s: %w", in.name, err)
	}
	for n := 1; ctx.Err() == nil; n++ {
		r, err := next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s: %w", in.name, err)
		}
		r.identify(n)
		if err := visit(r); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// unanswered visits this run's rows that have no line in the output yet.
func (in *Input) unanswered(ctx context.Context, visit func(*row) error) error {
	return in.again(ctx, func(r *row) error {
		if in.rows[r.key].answered || r.line > in.lastLine {
			return nil
		}
		return visit(r)
	})
}

// again visits every row, and sees that the file has not changed.
func (in *Input) again(ctx context.Context, visit func(*row) error) error {
	seen := 0
	err := in.scan(ctx, func(r *row) error {
		in.rejectRepeat(r)
		seen++
		if in.rows[r.key].sum != r.sum {
			return fmt.Errorf("%s: line %d changed while the batch ran; run the command again", in.name, r.line)
		}
		return visit(r)
	})
	if err == nil && seen != len(in.rows) {
		return fmt.Errorf("%s was cut short while the batch ran", in.name)
	}
	return err
}
