package script

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// This file is all that is known of how requests and replies travel. A struct
// goes as its scalars, and then each of its slices as a count and the items. The
// Lua that reads and writes them is made from the same structs.

// Forever stands for a wait with no bound. No longer duration reaches the script.
const Forever = 10 * 365 * 24 * time.Hour

type field struct {
	index []int
	// name is the field's in Lua: "reset_after" for ResetAfter.
	name string
	kind reflect.Kind
	// duration marks an integer that travels in microseconds.
	duration bool
	// item is the layout of a slice's items.
	item *layout
}

// layout is a struct's fields, with those of embedded structs among them.
type layout struct {
	scalars, slices []field
	// sent is the index of a reply's time.Time, which is set to when the script left.
	sent []int
}

var wordStart = regexp.MustCompile(`([a-z])([A-Z])`)

func layoutOf(t reflect.Type) *layout {
	l := &layout{}
	for _, f := range reflect.VisibleFields(t) {
		entry := field{index: f.Index, name: strings.ToLower(wordStart.ReplaceAllString(f.Name, "${1}_$2")), kind: f.Type.Kind()}
		entry.duration = f.Type == reflect.TypeFor[time.Duration]()
		switch {
		case f.Anonymous:
		case f.Type == reflect.TypeFor[time.Time]():
			l.sent = f.Index
		case entry.kind == reflect.Slice:
			entry.item = layoutOf(f.Type.Elem())
			l.slices = append(l.slices, entry)
		default:
			l.scalars = append(l.scalars, entry)
		}
	}
	return l
}

func (l *layout) encode(args []string, v reflect.Value) []string {
	for _, f := range l.scalars {
		switch value := v.FieldByIndex(f.index); {
		case f.kind == reflect.String:
			args = append(args, value.String())
		case f.kind == reflect.Bool && value.Bool():
			args = append(args, "1")
		case f.kind == reflect.Bool:
			args = append(args, "0")
		case f.duration:
			args = append(args, strconv.FormatInt(min(max(time.Duration(value.Int()), 0), Forever).Microseconds(), 10))
		default:
			args = append(args, strconv.FormatInt(value.Int(), 10))
		}
	}
	for _, f := range l.slices {
		items := v.FieldByIndex(f.index)
		args = append(args, strconv.Itoa(items.Len()))
		for i := range items.Len() {
			args = f.item.encode(args, items.Index(i))
		}
	}
	return args
}

// values is integers and strings, as go-redis delivers a script's result.
type values []any

var errShortReply = errors.New("the script's reply is too short")

func next[T int64 | string](rest *values, name string) (T, error) {
	if len(*rest) == 0 {
		return *new(T), errShortReply
	}
	value, ok := (*rest)[0].(T)
	if !ok {
		return value, fmt.Errorf("the script's %s is %v, which is no %T", name, (*rest)[0], value)
	}
	*rest = (*rest)[1:]
	return value, nil
}

func (l *layout) decode(rest *values, v reflect.Value, sent time.Time) error {
	if l.sent != nil {
		v.FieldByIndex(l.sent).Set(reflect.ValueOf(sent))
	}
	for _, f := range l.scalars {
		if err := f.decode(rest, v.FieldByIndex(f.index)); err != nil {
			return err
		}
	}
	for _, f := range l.slices {
		n, err := next[int64](rest, f.name)
		if err != nil {
			return err
		}
		items := v.FieldByIndex(f.index)
		items.Grow(int(n))
		items.SetLen(int(n))
		for i := range int(n) {
			if err := f.item.decode(rest, items.Index(i), sent); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f field) decode(rest *values, into reflect.Value) error {
	if f.kind == reflect.String {
		text, err := next[string](rest, f.name)
		into.SetString(text)
		return err
	}
	n, err := next[int64](rest, f.name)
	switch {
	case f.kind == reflect.Bool:
		into.SetBool(n != 0)
	case f.duration:
		into.SetInt(n * int64(time.Microsecond))
	default:
		into.SetInt(n)
	}
	return err
}

// luaReader returns Lua that reads a request from ARGV into a local variable.
func (l *layout) luaReader(variable string) string {
	var code strings.Builder
	code.WriteString("local " + variable + " = {")
	for i, f := range l.scalars {
		form := map[reflect.Kind]string{reflect.String: "%s = ARGV[read + %d], ", reflect.Bool: "%s = ARGV[read + %d] == '1', "}[f.kind]
		if form == "" {
			form = "%s = ARGV[read + %d] + 0, "
		}
		fmt.Fprintf(&code, form, f.name, i+1)
	}
	fmt.Fprintf(&code, "}\nread = read + %d\n", len(l.scalars))
	for _, f := range l.slices {
		fmt.Fprintf(&code, "read = read + 1\n%[1]s.%[2]s = {}\nfor i = 1, ARGV[read] + 0 do\n%[3]s%[1]s.%[2]s[i] = %[1]s_\nend\n",
			variable, f.name, f.item.luaReader(variable+"_"))
	}
	return code.String()
}

// luaWriter returns Lua that adds the reply in a variable to the result. A field
// that is left out has its zero value.
func (l *layout) luaWriter(variable string) string {
	var code strings.Builder
	for i, f := range l.scalars {
		zero := map[reflect.Kind]string{reflect.String: "or ''", reflect.Bool: "and 1 or 0"}[f.kind]
		if zero == "" {
			zero = "or 0"
		}
		fmt.Fprintf(&code, "result[written + %d] = %s.%s %s\n", i+1, variable, f.name, zero)
	}
	fmt.Fprintf(&code, "written = written + %d\n", len(l.scalars))
	for _, f := range l.slices {
		fmt.Fprintf(&code, "written = written + 1\nresult[written] = %[1]s.%[2]s and #%[1]s.%[2]s or 0\n"+
			"for i = 1, result[written] do\nlocal %[1]s_ = %[1]s.%[2]s[i]\n%[3]send\n", variable, f.name, f.item.luaWriter(variable+"_"))
	}
	return code.String()
}
