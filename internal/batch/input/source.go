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
	"strings"

	"golang.org/x/text/encoding/htmlindex"

	"github.com/sluice/sluice/internal/filestore"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/scratch"
)

// Source says where the requests are.
type Source struct {
	// Path is a file, a folder, or "-" for Stdin.
	Path  string
	Stdin io.Reader
	// URL is the path to call for rows that name none. It may name columns.
	URL string
	// Template, if set, is the body for each row, or a file that holds it.
	Template string
	// Form has each field of a multipart form, as NAME=TEXT or NAME=@FILE.
	Form []string
	// Columns is the header of a sheet that has none, and Sheet names one of a workbook's.
	Columns []string
	Sheet   string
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

// prepare checks the source's settings, opens it, and finds how it is to be read.
func (in *Input) prepare(ctx context.Context, s Source) error {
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
	if s.Template != "" || len(s.Form) > 0 || len(url.fields) > 0 {
		in.recipe = &c
	}
	if in.recipe != nil && s.URL == "" {
		return errors.New("--template and --form need --url, the path to call")
	}
	if err := in.open(s); err != nil {
		return err
	}
	in.format = asFolder
	if !c.ofFolder {
		in.format, err = in.findFormat(s.Path)
	}
	if err == nil {
		err = in.fit(ctx, s, c)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", in.Name, err)
	}
	return nil
}

// fit sees that the settings suit the format, and readies its reader.
func (in *Input) fit(ctx context.Context, s Source, c recipe) error {
	if in.format == unsure {
		in.format = map[bool]format{false: asJSONLines, true: asDelimited}[in.recipe != nil || s.Columns != nil]
	}
	in.Unit = in.format.unit()
	in.separator = map[string]string{".csv": ",", ".tsv": "\t"}[strings.ToLower(filepath.Ext(s.Path))]
	switch {
	case s.Sheet != "" && in.format != asWorkbook:
		return errors.New("--sheet is for an .xlsx workbook, and this is none")
	case s.Columns != nil && (in.format.isJSON() || in.format == asFolder):
		return errors.New("--columns is for a sheet with no header, and this is none")
	case in.recipe == nil && in.format == asFolder:
		return errors.New("this is a folder, and needs --url with --form, such as file=@{{path}}, or with a --template that has {{base64 path}}")
	case in.recipe == nil && in.format == asWorkbook:
		if _, _, err := checkPacking(in.file, s.Path); err != nil {
			return err
		}
		return errNeedsTemplate
	case in.recipe == nil && !in.format.isJSON():
		return errNeedsTemplate
	case in.recipe == nil && len(c.lacks(cellMap{})) > 0:
		return fmt.Errorf("--save: JSON Lines have no column %q without --template; a file's name can have %s", c.lacks(cellMap{})[0], strings.Join(httptask.TaskFields, ", "))
	case in.recipe == nil:
		return nil
	case in.format.isJSON():
		in.fields = &fieldList{index: map[string]int{}}
		return nil
	}
	in.sheet = &sheet{recipe: c, given: s.Columns}
	switch in.format {
	case asFolder:
		return in.listFolder(s)
	case asWorkbook:
		return in.openWorkbook(ctx, s)
	default:
		return nil
	}
}

var errNeedsTemplate = errors.New(`this is a table, and needs --template with the request's body, such as '{"input": "{{text}}"}', or a --url such as '/users/{{id}}'`)

// reader returns what reads the rows from the start, one at a time.
func (in *Input) reader() (func() (*Row, error), error) {
	content := text(io.NewSectionReader(in.file, 0, math.MaxInt64), in.encoding)
	fill := func(r *Row, line []byte) error { return r.parse(line, in.url) }
	if in.recipe != nil {
		fill = in.recipe.fillRecord
	}
	switch in.format {
	case asFolder:
		return folderRows(in.sheet, in.paths), nil
	case asWorkbook:
		return in.workbook.rows(), nil
	case asJSONLines:
		return jsonRows(jsonLines(newLines(content)), in.Unit, fill), nil
	case asJSONArray, asJSONStream:
		return jsonRows(jsonStream(content, in.format == asJSONArray), in.Unit, fill), nil
	default:
		rows, err := openDelimited(in.sheet, newLines(content), in.separator)
		return rows.next, err
	}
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
	in.file, err = scratch.New()
	if err != nil {
		return err
	}
	in.isCopy = true
	_, err = io.Copy(in.file, stream)
	return err
}
