package input

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/filestore"
	"github.com/sluice/sluice/internal/httptask"
)

// recipe makes a request of a row's cells.
type recipe struct {
	// template is nil for calls with a form, or with no body.
	template *template
	url      path
	form     form
	// saveFields are those in the name of a row's file.
	saveFields []string
	// files is nil where no file may be read.
	files *files
	// ofFolder is set if the rows are a folder's files.
	ofFolder bool
}

var errNeedsLocal = errors.New("names local files, which a fleet's workers cannot read; use worker batch, which with --redis shares the fleet's quota")

func newRecipe(s Source, url path) (c recipe, err error) {
	info, _ := os.Stat(s.Path) // opening it reports any error
	c = recipe{url: url, ofFolder: s.Path != "-" && info != nil && info.IsDir()}
	if s.Save != nil {
		c.saveFields = s.Save.Fields()
	}
	c.form, err = parseForm(s.Form)
	switch {
	case err != nil:
		return c, err
	case s.Template != "" && c.form != nil:
		return c, errors.New("--template and --form each give the body; use one of them")
	case !s.ReadsFiles && c.ofFolder:
		return c, fmt.Errorf("the folder %s %w", s.Path, errNeedsLocal)
	case !s.ReadsFiles && c.form.hasFiles():
		return c, fmt.Errorf("--form with @ %w", errNeedsLocal)
	case c.form != nil && len(url.columns)+len(c.form.columns(true))+len(c.form.columns(false)) == 0:
		return c, errors.New("--form names no column; write one as in file=@{{path}}")
	}
	if s.Template != "" {
		c.template, err = loadTemplate(s.Template)
		if err == nil && len(c.template.holes)+len(url.columns) == 0 {
			err = errors.New(`it names no column; write one as in {"input": "{{text}}"}`)
		}
		if err != nil {
			return c, fmt.Errorf("--template: %w", err)
		}
	}
	if !s.ReadsFiles || info == nil && s.Path != "-" {
		return c, nil
	}
	c.files, err = newFiles(folderOf(s.Path, info), s.Secret)
	if err != nil {
		return c, err
	}
	return c, c.form.checkFiles(c.files)
}

// folderOf returns the input's own folder. That of a pipe is the working one.
func folderOf(input string, info os.FileInfo) string {
	switch {
	case input == "-":
	case info.IsDir():
		return input
	case info.Mode().IsRegular():
		return filepath.Dir(input)
	}
	return "."
}

// named lists the columns that the recipe uses, of those that a header may have.
func (c recipe) named(header []string) []string {
	names := slices.Concat(c.template.columnsOf(false, header), c.template.columnsOf(true, header), c.url.columns, c.form.columns(false), c.form.columns(true))
	for _, field := range c.saveFields {
		if !slices.Contains(httptask.TaskFields, field) {
			names = append(names, ColumnName(field))
		}
	}
	return names
}

// check sees that the recipe reads no file that it may not, once the header is known.
func (c recipe) check(header []string) error {
	if c.files == nil && len(c.template.columnsOf(true, header)) > 0 {
		return fmt.Errorf("--template: {{base64 …}} %w", errNeedsLocal)
	}
	return nil
}

// fill gives a row its request. It leaves in values the cells that are not in the request's body.
func (c recipe) fill(r *Row, values map[string]string, header []string, semicolons bool) (err error) {
	cell := func(column string) string { return values[column] }
	// A spreadsheet's cell may have stray spaces, and a folder's is exact.
	name := func(column string) string {
		if c.ofFolder {
			return values[column]
		}
		return strings.TrimSpace(values[column])
	}
	r.Payload.URL, err = c.url.fill(cell)
	switch {
	case err != nil:
	case c.template != nil:
		r.Payload.Body, r.Local.Inserts, err = c.template.fill(header, cell, semicolons, func(column string) (httptask.LocalFile, error) {
			return c.files.ofCell(name(column))
		})
	case c.form != nil:
		r.Payload.Headers = map[string]string{"Content-Type": httptask.MultipartType}
		r.Payload.Body, r.Local.Parts, err = c.form.fill(cell, func(field formField) (httptask.LocalFile, error) {
			if len(field.columns) == 0 {
				return c.files.ofFlag(field.texts[0])
			}
			return c.files.ofCell(field.text(name))
		})
	}
	if err := cmp.Or(err, r.Payload.Check(), r.notePrints()); err != nil {
		return err
	}
	c.fillSaveFields(r, values)
	delete(values, "custom_id")
	for _, column := range slices.Concat(c.template.columnsOf(false, header), c.form.columns(false)) {
		delete(values, column)
	}
	return nil
}

func (c recipe) fillSaveFields(r *Row, values map[string]string) {
	if len(c.saveFields) == 0 {
		return
	}
	r.Local.Cells = map[string]filestore.Value{}
	for _, field := range c.saveFields {
		column := ColumnName(field)
		if c.ofFolder && column == filestore.DefaultField {
			column = pathColumn
		}
		// A row whose custom_id is empty is given one.
		if value, given := values[column]; given && column != "custom_id" {
			r.Local.Cells[field] = filestore.Value{Text: value, IsPath: c.ofFolder && column == pathColumn}
		}
	}
}

// notePrints makes the content of a row's files part of what the row is.
func (r *Row) notePrints() error {
	var all []httptask.LocalFile
	for _, part := range r.Local.Parts {
		all = append(all, part.LocalFile)
	}
	for _, insert := range r.Local.Inserts {
		all = append(all, insert.LocalFile)
	}
	for _, file := range all {
		mark, err := fingerprint(file)
		if err != nil {
			return err
		}
		r.prints = append(r.prints, mark)
	}
	return nil
}
