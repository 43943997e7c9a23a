package batch

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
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
}

type hole struct {
	column   string
	inString bool
}

var (
	placeholder = regexp.MustCompile(`\{\{([^{}"\\\n]+)\}\}`)
	thousands   = regexp.MustCompile(`^-?[1-9]\d{0,2}\.\d{3}$`)
	scalar      = regexp.MustCompile(`^(true|false|null|-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?)$`)
)

// columnName is how a header and a template are compared.
func columnName(s string) string {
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
		t.texts = append(t.texts, source[done:at[0]])
		t.holes = append(t.holes, hole{columnName(source[at[2]:at[3]]), inString})
		done = at[1]
	}
	t.texts = append(t.texts, source[done:])
	sample, _ := t.fill(func(string) string { return "0" }, false)
	return t, httptask.Explain(json.Unmarshal(sample, new(json.RawMessage)))
}

// fill writes each cell as a value: as text in a string, and elsewhere as a number or the like.
// Where semicolons separate cells, a point may separate thousands.
func (t *template) fill(cell func(column string) string, semicolons bool) ([]byte, error) {
	body := []byte(t.texts[0])
	for i, h := range t.holes {
		value := cell(h.column)
		if h.inString {
			quoted, _ := httptask.Line(value) // a string always encodes
			quoted = bytes.TrimSpace(quoted)
			body = append(body, quoted[1:len(quoted)-1]...)
		} else if plain := strings.ToLower(strings.TrimSpace(value)); semicolons && thousands.MatchString(plain) {
			return nil, fmt.Errorf("%s in the column %q could mean thousands or a fraction; leave the point out, or add a 0", plain, h.column)
		} else if scalar.MatchString(plain) {
			body = append(body, plain...)
		} else {
			return nil, fmt.Errorf("the column %q stands outside quotes in the template, so it must hold a number, true, false or null, not %.40q", h.column, value)
		}
		body = append(body, t.texts[i+1]...)
	}
	return body, nil
}

// columns lists those that it uses. A nil template has none.
func (t *template) columns() (names []string) {
	if t != nil {
		for _, h := range t.holes {
			names = append(names, h.column)
		}
	}
	return names
}
