// Package route names the calls to an API by their paths. It has net/http's patterns and their precedence.
// It does not use ServeMux, which knows no wildcard with a suffix, as in "{model}:predict", and redirects what it cannot match.
package route

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// Key is the key of a request that holds its route's name.
const Key = "route"

// maxPatterns bounds a table.
const maxPatterns = 1000

// Table is an API's routes. The zero value has none.
type Table struct{ entries []entry }

type entry struct {
	name string
	pattern
}

// Error is a fault in one route.
type Error struct{ Route, Reason string }

func (e *Error) Error() string { return "the route " + e.Route + ": " + e.Reason }

// New takes each route's patterns. Every error is an *Error.
func New(routes map[string][]string) (Table, error) {
	var t Table
	for _, name := range slices.Sorted(maps.Keys(routes)) {
		for _, text := range routes[name] {
			if err := t.add(name, text); err != nil {
				return Table{}, &Error{name, err.Error()}
			}
		}
	}
	return t, nil
}

func (t *Table) add(name, text string) error {
	if len(t.entries) == maxPatterns {
		return fmt.Errorf("an API can have at most %d patterns", maxPatterns)
	}
	p, err := parsePattern(text)
	if err != nil {
		return err
	}
	for _, other := range t.entries {
		if p.overlaps(&other.pattern) && p.covers(&other.pattern) == other.covers(&p) {
			return fmt.Errorf("%.100q matches some of the same calls as %.100q of the route %s, and neither is more specific", text, other.text, other.name)
		}
	}
	t.entries = append(t.entries, entry{name, p})
	return nil
}

// IsEmpty reports whether the table has no route.
func (t Table) IsEmpty() bool { return len(t.entries) == 0 }

// Match finds the most specific route of a call, by its decoded path. A slash at the path's end
// makes no difference. It returns the route's name, or "", and the values of its wildcards.
func (t Table) Match(method, decodedPath string) (name string, values map[string]string) {
	if t.IsEmpty() {
		return "", nil
	}
	parts := strings.FieldsFunc(path.Clean("/"+decodedPath), func(r rune) bool { return r == '/' })
	var best *entry
	for i := range t.entries {
		if e := &t.entries[i]; e.matches(method, parts) && (best == nil || best.covers(&e.pattern)) {
			best = e
		}
	}
	if best == nil {
		return "", nil
	}
	return best.name, best.values(parts)
}

// HasWildcard reports whether a wildcard is in any of some routes, or with none named in any route.
func (t Table) HasWildcard(wildcard string, routes []string) bool {
	return slices.ContainsFunc(t.entries, func(e entry) bool {
		return (len(routes) == 0 || slices.Contains(routes, e.name)) && slices.Contains(e.wildcards(), wildcard)
	})
}
