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
	case c.form != nil && len(url.fields)+len(c.form.fieldsOf(true))+len(c.form.fieldsOf(false)) == 0:
		return c, errors.New("--form names no column; write one as in file=@{{path}}")
	}
	if s.Template != "" {
		c.template, err = loadTemplate(s.Template)
		if err == nil && len(c.template.holes)+len(url.fields) == 0 {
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

// sent lists the fields whose cells go into a request's body.
func (c recipe) sent(v values) []field {
	return slices.Concat(c.template.fieldsOf(false, v), c.form.fieldsOf(false))
}

// named lists all the fields that a row must have.
func (c recipe) named(v values) []field {
	fields := slices.Concat(c.sent(v), c.template.fieldsOf(true, v), c.form.fieldsOf(true), c.url.fields)
	for _, name := range c.saveFields {
		if !slices.Contains(httptask.TaskFields, name) {
			fields = append(fields, fieldOf(name))
		}
	}
	return fields
}

// lacks names those of them that a row does not have.
func (c recipe) lacks(v values) (names []string) {
	for _, f := range c.named(v) {
		if _, found := v.cell(f); !found && !slices.Contains(names, f.written) {
			names = append(names, f.written)
		}
	}
	return names
}

// check sees that the recipe reads no file that it may not, once a row's columns are known.
func (c recipe) check(v values) error {
	if c.files == nil && len(c.template.fieldsOf(true, v)) > 0 {
		return fmt.Errorf("--template: {{base64 …}} %w", errNeedsLocal)
	}
	return nil
}

// fill gives a row its request.
func (c recipe) fill(r *Row, v values, semicolons bool) (err error) {
	text := func(f field) string {
		cell, _ := v.cell(f)
		return cell.Text
	}
	// A spreadsheet's cell may have stray spaces, and a folder's is exact.
	name := func(f field) string {
		if c.ofFolder {
			return text(f)
		}
		return strings.TrimSpace(text(f))
	}
	r.Payload.URL, err = c.url.fill(text)
	switch {
	case err != nil:
	case c.template != nil:
		r.Payload.Body, r.Local.Inserts, err = c.template.fill(v, semicolons, func(f field) (httptask.LocalFile, error) { return c.files.ofCell(name(f)) })
	case c.form != nil:
		r.Payload.Headers = map[string]string{"Content-Type": httptask.MultipartType}
		r.Payload.Body, r.Local.Parts, err = c.form.fill(text, func(p pattern) (httptask.LocalFile, error) {
			if len(p.fields) == 0 {
				return c.files.ofFlag(p.texts[0])
			}
			return c.files.ofCell(p.fill(name))
		})
	}
	c.fillSaveFields(r, v)
	return cmp.Or(err, r.Payload.Check(), r.notePrints())
}

func (c recipe) fillSaveFields(r *Row, v values) {
	if len(c.saveFields) == 0 {
		return
	}
	r.Local.Cells = map[string]filestore.Value{}
	for _, name := range c.saveFields {
		f := fieldOf(name)
		if c.ofFolder && f.column == filestore.DefaultField {
			f = fieldOf(pathColumn)
		}
		// A row whose custom_id is empty is given one.
		if cell, given := v.cell(f); given && f.column != "custom_id" {
			r.Local.Cells[name] = filestore.Value{Text: cell.Text, IsPath: c.ofFolder && f.column == pathColumn}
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
