package input

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/httptask"
)

// FailedField marks a record of a table whose row has no answer. A batch that reads the table leaves such rows out.
const FailedField = "sluice_failed"

// record is a JSON object that fills a recipe, as a sheet's row does.
type record struct{ gjson.Result }

var listIndex = regexp.MustCompile(`\[(\d+)\]`)

func (r record) cell(f field) (Cell, bool) {
	_, value := r.find(f)
	return CellOf(value), value.Exists()
}

// find returns a field's value, and its key if that is one of the record's own. A key that has dots in it wins over a path.
func (r record) find(f field) (key string, value gjson.Result) {
	key, value = member(r.Result, f.written)
	if value.Exists() {
		return key, value
	}
	value = r.Result
	for part := range strings.SplitSeq(listIndex.ReplaceAllString(f.written, ".$1"), ".") {
		if index, err := strconv.Atoi(part); err == nil && value.IsArray() {
			value = value.Get(strconv.Itoa(index))
		} else {
			_, value = member(value, part)
		}
	}
	return "", value
}

// member finds a key as it is written or else, if just one will do, as columns are compared.
func member(object gjson.Result, name string) (key string, value gjson.Result) {
	if !object.IsObject() {
		return "", value
	}
	if exact := object.Get(gjson.Escape(name)); exact.Exists() {
		return name, exact
	}
	column, matches := ColumnName(name), 0
	object.ForEach(func(k, v gjson.Result) bool {
		if ColumnName(k.Str) == column {
			key, value, matches = k.Str, v, matches+1
		}
		return true
	})
	if matches > 1 {
		return "", gjson.Result{}
	}
	return key, value
}

// CellOf keeps a number as it was written. In text, null is as an empty cell.
func CellOf(value gjson.Result) Cell {
	switch value.Type {
	case gjson.String:
		return Cell{Text: value.Str}
	case gjson.Null:
		return Cell{JSON: value.Raw}
	default:
		return Cell{Text: value.Raw, JSON: value.Raw}
	}
}

// lackError is for a record that lacks a field which is named.
type lackError struct {
	lacks, has []string
}

func (e *lackError) Error() string { return fmt.Sprintf("the record has no field %q", e.lacks[0]) }

// fillRecord makes a request of a record. Fields that have no other use come back as metadata.
func (c recipe) fillRecord(r *Row, text []byte) error {
	if !json.Valid(text) || text[0] != '{' {
		return notAnObject(text)
	}
	rec := record{gjson.ParseBytes(text)}
	r.record = rec.Result
	idKey, id := rec.find(fieldOf("custom_id"))
	_, tenant := rec.find(fieldOf("tenant"))
	if id.Type == gjson.JSON || tenant.Type == gjson.JSON {
		return errors.New("custom_id and tenant must each be a string or a number")
	}
	r.Payload = httptask.Payload{CustomID: strings.TrimSpace(CellOf(id).Text), Tenant: strings.TrimSpace(CellOf(tenant).Text)}
	if rec.Get(FailedField).Bool() {
		r.LeftOut = true
		return nil
	}
	if lacks := c.lacks(rec); len(lacks) > 0 {
		return &lackError{lacks, keysOf(rec.Result)}
	}
	if err := c.check(rec); err != nil {
		return err
	}
	if err := c.fill(r, rec, false); err != nil {
		return err
	}
	used := []string{idKey}
	for _, f := range c.sent(rec) {
		key, _ := rec.find(f)
		used = append(used, key)
	}
	r.Metadata = without(rec.Result, used)
	return nil
}

func notAnObject(text []byte) error {
	if err := json.Unmarshal(text, new(json.RawMessage)); err != nil {
		return httptask.Explain(err)
	}
	return errors.New("not a JSON object")
}

// isStoredByColumns reports whether an object is a whole table, in which each column maps the rows' numbers to its cells.
func isStoredByColumns(object gjson.Result) bool {
	columns := object.Get("@values").Array()
	return len(columns) > 0 && !slices.ContainsFunc(columns, func(column gjson.Result) bool {
		return !column.IsObject() || !column.Get("0").Exists() || !column.Get("1").Exists()
	})
}

func keysOf(object gjson.Result) (keys []string) {
	object.ForEach(func(key, _ gjson.Result) bool {
		keys = append(keys, key.Str)
		return true
	})
	return keys
}

// membersBut returns an object's members as they are written, but for those of some keys.
func membersBut(object gjson.Result, keys ...string) (members []string) {
	object.ForEach(func(key, value gjson.Result) bool {
		if !slices.Contains(keys, key.Str) {
			members = append(members, key.Raw+":"+value.Raw)
		}
		return true
	})
	return members
}

func objectOf(members []string) []byte { return []byte("{" + strings.Join(members, ",") + "}") }

// without returns the rest of an object, however it was spaced, or nil if nothing is left.
func without(object gjson.Result, keys []string) json.RawMessage {
	members := membersBut(object, keys...)
	if len(members) == 0 {
		return nil
	}
	var rest bytes.Buffer
	_ = json.Compact(&rest, objectOf(members)) // the object is valid
	return rest.Bytes()
}

// maxFields bounds the fields that a table of records shows, to about what a spreadsheet can.
const maxFields = 16_000

// fieldList has the keys of all records, in the order of their first use.
type fieldList struct {
	names []string
	index map[string]int
}

func (l *fieldList) add(object gjson.Result) {
	object.ForEach(func(key, _ gjson.Result) bool {
		if _, known := l.index[key.Str]; !known && key.Str != FailedField && len(l.names) < maxFields {
			name := strings.Clone(key.Str)
			l.index[name], l.names = len(l.names), append(l.names, name)
		}
		return true
	})
}

// cellsOf gives a record's cells by those keys. One that the record lacks is nil.
func (l *fieldList) cellsOf(object gjson.Result) []*Cell {
	cells := make([]*Cell, len(l.names))
	object.ForEach(func(key, value gjson.Result) bool {
		if i, known := l.index[key.Str]; known {
			cells[i] = new(CellOf(value))
		}
		return true
	})
	return cells
}
