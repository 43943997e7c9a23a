package input

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

var placeholder = regexp.MustCompile(`\{\{([^{}"\\\n]+)\}\}`)

// ColumnName is how a header and a template are compared.
func ColumnName(s string) string {
	words := strings.FieldsFunc(s, func(r rune) bool { return unicode.IsSpace(r) || r == '_' || r == '-' })
	return strings.ToLower(strings.Join(words, "_"))
}

// field is what a {{placeholder}} names: a sheet's column, or a path into a record.
type field struct{ written, column string }

func fieldOf(written string) field { return field{strings.TrimSpace(written), ColumnName(written)} }

func (f field) String() string { return f.column }

// Cell is one value of a row.
type Cell struct {
	Text string
	// JSON is the value as a record has it, unless that is a string. It is empty for a sheet's.
	JSON string
}

// values is a row's cells, whatever its file.
type values interface {
	cell(f field) (c Cell, found bool)
}

// pattern is a text with fields in it. It has one more text than fields: they alternate.
type pattern struct {
	texts  []string
	fields []field
}

// parsePattern reports false if the text has a {{ that opens no field.
func parsePattern(source string) (pattern, bool) {
	p := pattern{texts: placeholder.Split(source, -1)}
	for _, found := range placeholder.FindAllStringSubmatch(source, -1) {
		p.fields = append(p.fields, fieldOf(found[1]))
	}
	return p, !strings.Contains(strings.Join(p.texts, "x"), "{{")
}

func (p pattern) fill(text func(field) string) string {
	filled := p.texts[0]
	for i, f := range p.fields {
		filled += text(f) + p.texts[i+1]
	}
	return filled
}

// String is part of a batch's shape, which its state stores.
func (p pattern) String() string { return fmt.Sprintf("{%v %v}", p.texts, p.fields) }
