package input

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/httptask"
)

// template is a JSON body in which {{column}} stands for a cell.
type template struct {
	// texts has one more entry than holes: they alternate.
	texts []string
	holes []hole
	// fileColumns has, by its index, each hole that is written {{base64 column}}.
	fileColumns map[int]string
}

type hole struct {
	column   string
	inString bool
}

var (
	placeholder = regexp.MustCompile(`\{\{([^{}"\\\n]+)\}\}`)
	base64Of    = regexp.MustCompile(`^\s*base64\s+(\S.*)$`)
	thousands   = regexp.MustCompile(`^-?[1-9]\d{0,2}\.\d{3}$`)
	scalar      = regexp.MustCompile(`^(true|false|null|-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?)$`)
)

// ColumnName is how a header and a template are compared.
func ColumnName(s string) string {
	words := strings.FieldsFunc(s, func(r rune) bool { return unicode.IsSpace(r) || r == '_' || r == '-' })
	return strings.ToLower(strings.Join(words, "_"))
}

// loadTemplate takes the JSON itself, or the name of a file that holds it.
func loadTemplate(arg string) (*template, error) {
	if strings.HasPrefix(strings.TrimSpace(arg), "{") {
		return parseTemplate(arg)
	}
	file, err := os.Open(arg)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	source, err := io.ReadAll(io.LimitReader(text(file, nil), mostRowBytes+1))
	if err != nil {
		return nil, err
	} else if len(source) > mostRowBytes {
		return nil, errors.New("it is larger than 64 MiB")
	}
	return parseTemplate(string(source))
}

func parseTemplate(source string) (*template, error) {
	if !utf8.ValidString(source) {
		return nil, errors.New("it is not UTF-8 text")
	}
	source = strings.TrimSpace(strings.ReplaceAll(source, "\r\n", "\n"))
	t := &template{fileColumns: map[int]string{}}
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
		t.texts = append(t.texts, source[done:at[0]])
		if found := base64Of.FindStringSubmatch(source[at[2]:at[3]]); found != nil && inString {
			t.fileColumns[len(t.holes)] = ColumnName(found[1])
		}
		t.holes = append(t.holes, hole{ColumnName(source[at[2]:at[3]]), inString})
		done = at[1]
	}
	t.texts = append(t.texts, source[done:])
	sample := []byte(strings.Join(t.texts, "0"))
	return t, httptask.Explain(json.Unmarshal(sample, new(json.RawMessage)))
}

// fill writes each cell as a value: as text in a string, and elsewhere as a number or the like.
// Where semicolons separate cells, a point may separate thousands. A file is left out, and is inserted as the body is sent.
func (t *template) fill(
	header []string, cell func(column string) string, semicolons bool, file func(column string) (httptask.LocalFile, error),
) (body []byte, inserts []httptask.Insert, err error) {
	body = []byte(t.texts[0])
	for i, h := range t.holes {
		value := cell(h.column)
		if column, isFile := t.columnOf(i, header); isFile {
			found, err := file(column)
			if err != nil {
				return nil, nil, err
			}
			inserts = append(inserts, httptask.Insert{After: len(body), LocalFile: found})
		} else if h.inString {
			quoted, _ := httptask.Line(value) // a string always encodes
			quoted = bytes.TrimSpace(quoted)
			body = append(body, quoted[1:len(quoted)-1]...)
		} else if plain := strings.ToLower(strings.TrimSpace(value)); semicolons && thousands.MatchString(plain) {
			return nil, nil, fmt.Errorf("%s in the column %q could mean thousands or a fraction; leave the point out, or add a 0", plain, h.column)
		} else if scalar.MatchString(plain) {
			body = append(body, plain...)
		} else {
			return nil, nil, fmt.Errorf("the column %q stands outside quotes in the template, so it must hold a number, true, false or null, not %.40q", h.column, value)
		}
		body = append(body, t.texts[i+1]...)
	}
	return body, inserts, nil
}

// columnOf returns the column of a hole, and whether its cell names a file. A header that has a column
// such as "base64 image" means that column's text.
func (t *template) columnOf(index int, header []string) (column string, isFile bool) {
	whole := t.holes[index].column
	if column, isFile = t.fileColumns[index]; isFile && !slices.Contains(header, whole) {
		return column, true
	}
	return whole, false
}

// columnsOf lists the columns of its files, or else of its texts. A nil template has none.
func (t *template) columnsOf(files bool, header []string) (names []string) {
	if t == nil {
		return nil
	}
	for i := range t.holes {
		if column, isFile := t.columnOf(i, header); isFile == files {
			names = append(names, column)
		}
	}
	return names
}

// String is part of a batch's shape, which its state stores.
func (t *template) String() string {
	if t == nil {
		return "<nil>"
	}
	return fmt.Sprintf("&{%v %v}", t.texts, t.holes)
}
