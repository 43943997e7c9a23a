package input

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/prompt"
)

// formField is one --form: NAME=TEXT or NAME=@FILE, in which {{column}} may stand for a cell.
type formField struct {
	name   string
	isFile bool
	// texts has one more entry than columns: they alternate.
	texts, columns []string
}

type form []formField

func parseForm(flags []string) (f form, err error) {
	for _, flag := range flags {
		name, value, found := strings.Cut(flag, "=")
		if !found || name == "" || name == prompt.Files {
			return nil, fmt.Errorf("--form %.80s: write NAME=TEXT or NAME=@FILE, as in file=@{{path}}", flag)
		}
		field := formField{name: name}
		value, field.isFile = strings.CutPrefix(value, "@")
		field.isFile = field.isFile && !strings.HasPrefix(value, "@") // "@@" stands for a text that begins with "@"
		field.texts = placeholder.Split(value, -1)
		for _, found := range placeholder.FindAllStringSubmatch(value, -1) {
			field.columns = append(field.columns, ColumnName(found[1]))
		}
		if strings.Contains(strings.Join(field.texts, "x"), "{{") {
			return nil, errors.New("--form " + name + " has a {{ that names no column; write one as in file=@{{path}}")
		}
		f = append(f, field)
	}
	return f, nil
}

// columns lists those that its files use, or else those that its texts do.
func (f form) columns(ofFiles bool) (names []string) {
	for _, field := range f {
		if field.isFile == ofFiles {
			names = append(names, field.columns...)
		}
	}
	return names
}

func (f form) hasFiles() bool {
	return slices.ContainsFunc(f, func(field formField) bool { return field.isFile })
}

func (field formField) text(cell func(column string) string) string {
	text := field.texts[0]
	for i, column := range field.columns {
		text += cell(column) + field.texts[i+1]
	}
	return text
}

// checkFiles sees to the files that the flags name by themselves, so that a wrong one is not every row's fault.
func (f form) checkFiles(found *files) error {
	for _, field := range f {
		if field.isFile && len(field.columns) == 0 {
			if _, err := found.ofFlag(field.texts[0]); err != nil {
				return fmt.Errorf("--form %s: %w", field.name, err)
			}
		}
	}
	return nil
}

// fill returns the form's texts as a JSON object, by which the call is priced, and its files.
func (f form) fill(cell func(column string) string, file func(formField) (httptask.LocalFile, error)) (body []byte, parts []httptask.Part, err error) {
	var members [][]byte
	add := func(name, value string) {
		pair, _ := httptask.Line(map[string]string{name: value}) // strings always encode
		members = append(members, pair[1:bytes.LastIndexByte(pair, '}')])
	}
	for _, field := range f {
		if !field.isFile {
			add(field.name, field.text(cell))
			continue
		}
		found, err := file(field)
		if err != nil {
			return nil, nil, err
		}
		parts = append(parts, httptask.Part{Field: field.name, LocalFile: found})
	}
	if len(parts) > 0 {
		add(prompt.Files, strconv.Itoa(len(parts)))
	}
	return slices.Concat([]byte("{"), bytes.Join(members, []byte(",")), []byte("}")), parts, nil
}
