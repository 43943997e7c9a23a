package input

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/httptask"
)

// template is a JSON body in which {{column}} stands for a cell.
type template struct {
	// texts has one more entry than holes: they alternate.
	texts []string
	holes []hole
}

type hole struct {
	field
	inString bool
	// file is the column of a hole that is written {{base64 column}}, or nil.
	file *field
}

var (
	base64Of  = regexp.MustCompile(`^\s*base64\s+(\S.*)$`)
	thousands = regexp.MustCompile(`^-?[1-9]\d{0,2}\.\d{3}$`)
	scalar    = regexp.MustCompile(`^(true|false|null|-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?)$`)
)

// ReadText reads a file of up to 64 MiB that a person has saved, such as a template.
func ReadText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	source, err := io.ReadAll(io.LimitReader(text(file, nil), mostRowBytes+1))
	if len(source) > mostRowBytes {
		return "", errors.New("it is larger than 64 MiB")
	}
	return string(source), err
}

// loadTemplate takes the JSON itself, or the name of a file that holds it.
func loadTemplate(arg string) (*template, error) {
	if strings.HasPrefix(strings.TrimSpace(arg), "{") {
		return parseTemplate(arg)
	}
	source, err := ReadText(arg)
	if err != nil {
		return nil, err
	}
	return parseTemplate(source)
}

func parseTemplate(source string) (*template, error) {
	if !utf8.ValidString(source) {
		return nil, errors.New("it is not UTF-8 text")
	}
	source = strings.TrimSpace(strings.ReplaceAll(source, "\r\n", "\n"))
	t := &template{}
	inString, done := false, 0
	for _, at := range placeholder.FindAllStringSubmatchIndex(source, -1) {
		for i := done; i < at[0]; i++ {
			switch source[i] {
			case '\\':
				i++
			case '"':
				inString = !inString
			}
		}
		h := hole{field: fieldOf(source[at[2]:at[3]]), inString: inString}
		if found := base64Of.FindStringSubmatch(h.written); found != nil && inString {
			h.file = new(fieldOf(found[1]))
		}
		t.texts, t.holes, done = append(t.texts, source[done:at[0]]), append(t.holes, h), at[1]
	}
	t.texts = append(t.texts, source[done:])
	sample := []byte(strings.Join(t.texts, "0"))
	return t, httptask.Explain(json.Unmarshal(sample, new(json.RawMessage)))
}

// fill writes each cell as a value: as text in a string, and elsewhere as a number or the like.
// Where semicolons separate cells, a point may separate thousands. A file is left out, and is inserted as the body is sent.
func (t *template) fill(v values, semicolons bool, file func(field) (httptask.LocalFile, error)) (body []byte, inserts []httptask.Insert, err error) {
	body = []byte(t.texts[0])
	for i, h := range t.holes {
		f, isFile := h.fieldIn(v)
		cell, _ := v.cell(f)
		switch {
		case isFile:
			var found httptask.LocalFile
			found, err = file(f)
			inserts = append(inserts, httptask.Insert{After: len(body), LocalFile: found})
		case h.inString:
			quoted := httptask.Quoted(cell.Text)
			body = append(body, quoted[1:len(quoted)-1]...)
		default:
			var value string
			value, err = outsideQuotes(f, cell, semicolons)
			body = append(body, value...)
		}
		if err != nil {
			return nil, nil, err
		}
		body = append(body, t.texts[i+1]...)
	}
	return body, inserts, nil
}

// outsideQuotes returns a cell as one JSON value. Text never becomes more than that.
func outsideQuotes(f field, cell Cell, semicolons bool) (string, error) {
	plain := strings.ToLower(strings.TrimSpace(cell.Text))
	switch {
	case cell.JSON != "":
		return cell.JSON, nil
	case semicolons && thousands.MatchString(plain):
		return "", fmt.Errorf("%s in the column %q could mean thousands or a fraction; leave the point out, or add a 0", plain, f.column)
	case scalar.MatchString(plain):
		return plain, nil
	}
	return "", fmt.Errorf("the column %q stands outside quotes in the template, so it must hold a number, true, false or null, not %.40q", f.column, cell.Text)
}

// fieldIn returns the hole's field, and whether its cell names a file. Where there is a column such as "base64 image", that is meant.
func (h hole) fieldIn(v values) (f field, isFile bool) {
	if h.file == nil {
		return h.field, false
	}
	if _, isColumn := v.cell(h.field); isColumn {
		return h.field, false
	}
	return *h.file, true
}

// fieldsOf lists the fields of its files, or else of its texts. A nil template has none.
func (t *template) fieldsOf(files bool, v values) (fields []field) {
	if t == nil {
		return nil
	}
	for _, h := range t.holes {
		if f, isFile := h.fieldIn(v); isFile == files {
			fields = append(fields, f)
		}
	}
	return fields
}

func (h hole) String() string { return fmt.Sprintf("{%s %v}", h.column, h.inString) }

// String is part of a batch's shape, which its state stores.
func (t *template) String() string {
	if t == nil {
		return "<nil>"
	}
	return fmt.Sprintf("&{%v %v}", t.texts, t.holes)
}
