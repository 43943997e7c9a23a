package input

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/prompt"
)

// formPart is one --form: NAME=TEXT or NAME=@FILE, in which {{column}} may stand for a cell.
type formPart struct {
	name   string
	isFile bool
	value  pattern
}

func (p formPart) String() string { return fmt.Sprint(p.name, p.isFile, p.value) }

type form []formPart

func parseForm(flags []string) (f form, err error) {
	for _, flag := range flags {
		name, value, found := strings.Cut(flag, "=")
		if !found || name == "" || name == prompt.Files {
			return nil, fmt.Errorf("--form %.80s: write NAME=TEXT or NAME=@FILE, as in file=@{{path}}", flag)
		}
		value, isFile := strings.CutPrefix(value, "@")
		parsed, whole := parsePattern(value)
		if !whole {
			return nil, errors.New("--form " + name + " has a {{ that names no column; write one as in file=@{{path}}")
		}
		// "@@" stands for a text that begins with "@".
		f = append(f, formPart{name, isFile && !strings.HasPrefix(value, "@"), parsed})
	}
	return f, nil
}

// fieldsOf lists the fields of its files, or else of its texts.
func (f form) fieldsOf(files bool) (fields []field) {
	for _, part := range f {
		if part.isFile == files {
			fields = append(fields, part.value.fields...)
		}
	}
	return fields
}

func (f form) hasFiles() bool {
	return slices.ContainsFunc(f, func(part formPart) bool { return part.isFile })
}

// checkFiles sees to the files that the flags name by themselves, so that a wrong one is not every row's fault.
func (f form) checkFiles(found *files) error {
	for _, part := range f {
		if part.isFile && len(part.value.fields) == 0 {
			if _, err := found.ofFlag(part.value.texts[0]); err != nil {
				return fmt.Errorf("--form %s: %w", part.name, err)
			}
		}
	}
	return nil
}

// fill returns the form's texts as a JSON object, by which the call is priced, and its files.
func (f form) fill(cell func(field) string, file func(pattern) (httptask.LocalFile, error)) (body []byte, parts []httptask.Part, err error) {
	var members []string
	add := func(name, value string) { members = append(members, httptask.Quoted(name)+":"+httptask.Quoted(value)) }
	for _, part := range f {
		if !part.isFile {
			add(part.name, part.value.fill(cell))
			continue
		}
		found, err := file(part.value)
		if err != nil {
			return nil, nil, err
		}
		parts = append(parts, httptask.Part{Field: part.name, LocalFile: found})
	}
	if len(parts) > 0 {
		add(prompt.Files, strconv.Itoa(len(parts)))
	}
	return objectOf(members), parts, nil
}
