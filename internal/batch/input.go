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

	"github.com/sluice/sluice/internal/httptask"
)

// Source says where the requests are.
type Source struct {
	// Path is a file, or "-" for Stdin.
	Path  string
	Stdin io.Reader
	// URL is the path to call for rows that name none.
	URL string
	// Template, if set, is the body for each row of a CSV or TSV file, or a file that holds it.
	Template string
}

// Input is a file of requests that has been read through once. Only a few dozen
// bytes of each row are kept; the rows themselves are read again to be sent.
type Input struct {
	// FirstURL is the path of the first row that has one.
	FirstURL string

	name     string
	url      string
	template *template
	file     *os.File
	spooled  bool

	rows map[digest]entry
}

type entry struct {
	sum  digest
	line uint32
	// answered is set if the output has the row's line.
	answered bool
}

// Open reads and indexes a source. Its errors are InputErrors.
func Open(ctx context.Context, s Source) (*Input, error) {
	in := &Input{name: s.Path, url: s.URL, rows: map[digest]entry{}}
	err := in.configure(s)
	if err == nil {
		err = in.open(s)
	}
	if err == nil {
		err = in.scan(ctx, func(r *row) error {
			in.rejectRepeat(r)
			in.FirstURL = cmp.Or(in.FirstURL, r.payload.URL)
			in.rows[r.key] = entry{sum: r.sum, line: uint32(r.line)}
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
	if _, err := httptask.ParsePath(s.URL); s.URL != "" && err != nil {
		return fmt.Errorf("--%w", err)
	}
	switch extension := strings.ToLower(filepath.Ext(s.Path)); {
	case extension == ".xlsx" || extension == ".xls" || extension == ".gz" || extension == ".zip":
		return fmt.Errorf("%s is not a text file: unpack it, or save it as CSV or JSON Lines", s.Path)
	case s.Template == "" && (extension == ".csv" || extension == ".tsv"):
		return fmt.Errorf(`%s is a table, and needs --template with the request's body, such as '{"input": "{{text}}"}'`, s.Path)
	case s.Template == "":
		return nil
	case strings.Contains(s.URL, "{{"):
		return errors.New("--url is the same for every row, and cannot name a column; for a path of each row's own, use JSON Lines")
	case s.URL == "":
		return errors.New("--template needs --url, the path to call")
	}
	if in.template, err = loadTemplate(s.Template); err != nil {
		return fmt.Errorf("--template: %w", err)
	}
	return nil
}

// open copies a pipe to a temporary file, since the input is read twice.
func (in *Input) open(s Source) (err error) {
	stream := s.Stdin
	if s.Path == "-" {
		in.name = "standard input"
	} else {
		if in.file, err = os.Open(s.Path); err != nil {
			return err
		}
		if info, err := in.file.Stat(); err != nil || info.Mode().IsRegular() {
			return err
		}
		pipe := in.file
		defer func() { _ = pipe.Close() }()
		stream = pipe
	}
	if in.file, err = os.CreateTemp("", "sluice-input-"); err != nil {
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

// Rows is the number of rows, bad ones too.
func (in *Input) Rows() int { return len(in.rows) }

func (in *Input) rejectRepeat(r *row) {
	if first, seen := in.rows[r.key]; seen && int(first.line) < r.line {
		r.reject(fmt.Errorf("the custom_id %.80q is already used on line %d", r.payload.CustomID, first.line))
	}
}

func (in *Input) scan(ctx context.Context, visit func(*row) error) error {
	source := newLines(io.NewSectionReader(in.file, 0, math.MaxInt64))
	next := jsonRows(source, in.url)
	if in.template != nil {
		t := &table{in: source, template: in.template, url: in.url}
		if err := t.findHeader(); err != nil {
			return fmt.Errorf("%s: %w", in.name, err)
		}
		next = t.next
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

// unanswered visits the rows that have no line in the output yet.
func (in *Input) unanswered(ctx context.Context, visit func(*row) error) error {
	seen := 0
	err := in.scan(ctx, func(r *row) error {
		in.rejectRepeat(r)
		known := in.rows[r.key]
		if seen++; known.sum != r.sum {
			return fmt.Errorf("%s: line %d changed while the batch ran; run the command again", in.name, r.line)
		} else if known.answered {
			return nil
		}
		return visit(r)
	})
	if err == nil && seen != len(in.rows) {
		return fmt.Errorf("%s was cut short while the batch ran", in.name)
	}
	return err
}
