package config

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/sluice/sluice/internal/limit"
)

// Error is a fault in a config, with its place.
type Error struct {
	File   string
	Line   int
	Field  string
	Reason string
}

func (e *Error) Error() string {
	place := e.File
	if e.Line > 0 {
		place += ":" + strconv.Itoa(e.Line)
	}
	if e.Field != "" {
		place += ": " + e.Field
	}
	return place + ": " + e.Reason
}

// mostEntries and mostExpanded bound what anchors, merges and long keys can make of a small file.
const (
	mostEntries  = 500_000
	mostExpanded = 32 << 20
)

// reader keeps the first fault in a file, so that reading can go on without
// checking after every value.
type reader struct {
	file    string
	err     *Error
	entries int
	bytes   int
	// lines has the line of every field that was read.
	lines map[string]int
	// files has the content of each file that a value was read from.
	files map[string]string
}

// node is a value in the file, and the path to it.
type node struct {
	*reader
	yaml *yaml.Node
	path string
	line int
}

func (n node) fail(format string, args ...any) {
	if n.err == nil {
		n.err = &Error{n.file, n.line, fmt.Sprintf("%.200s", n.path), fmt.Sprintf(format, args...)}
	}
}

func (n node) child(value *yaml.Node, path string, line int) node {
	if value.Kind == yaml.AliasNode {
		value = value.Alias
	}
	n.entries++
	if n.entries > mostEntries {
		n.fail("the file expands to more than %d values", mostEntries)
	}
	n.bytes += len(path) + len(value.Value)
	if n.bytes > mostExpanded {
		n.fail("the file expands to more than %d MiB", mostExpanded>>20)
	}
	n.lines[path] = line
	return node{n.reader, value, path, line}
}

// has reports whether a mapping that has been read had a key.
func (n node) has(key string) bool {
	_, given := n.lines[n.path+"."+key]
	return given
}

// require fails a mapping that has been read, and lacked one of some keys.
func (n node) require(keys ...string) {
	for _, key := range keys {
		if !n.has(key) {
			n.fail("%s is missing", key)
		}
	}
}

// hasKey reports whether a mapping that is yet to be read has a key.
func (n node) hasKey(wanted string) (found bool) {
	n.each(func(key string, _ node) { found = found || key == wanted })
	return found
}

func (n node) empty() bool { return n.yaml.Tag == "!!null" }

// each visits a mapping's entries. Its own take the place of those it merges.
func (n node) each(visit func(key string, value node)) { n.merge(map[string]bool{}, 0, visit) }

func (n node) merge(seen map[string]bool, depth int, visit func(string, node)) {
	if n.yaml.Kind != yaml.MappingNode && !n.empty() || depth > 16 {
		n.fail("must be a mapping of keys to values")
		return
	}
	own := map[string]bool{}
	var merged []node
	for i := 0; i < len(n.yaml.Content) && n.err == nil; i += 2 {
		key, value := n.yaml.Content[i], n.yaml.Content[i+1]
		switch {
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			for _, item := range value.Content {
				merged = append(merged, n.child(item, n.path, n.line))
			}
		case key.Tag == "!!merge":
			merged = append(merged, n.child(value, n.path, n.line))
		case own[key.Value] || !seen[key.Value]:
			entry := n.child(value, strings.TrimPrefix(n.path+"."+key.Value, "."), key.Line)
			if own[key.Value] {
				entry.fail("is given twice")
			}
			own[key.Value], seen[key.Value] = true, true
			visit(key.Value, entry)
		}
	}
	for _, m := range merged {
		m.merge(seen, depth+1, visit)
	}
}

// fields reads a mapping whose keys are fixed.
func (n node) fields(known map[string]func(node)) {
	n.each(func(key string, value node) {
		if read, ok := known[key]; ok {
			read(value)
		} else {
			value.fail("unknown key; the keys here are %s", strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		}
	})
}

func (n node) items(visit func(node)) {
	if n.yaml.Kind != yaml.SequenceNode && !n.empty() {
		n.fail("must be a list")
		return
	}
	for i := 0; i < len(n.yaml.Content) && n.err == nil; i++ {
		item := n.yaml.Content[i]
		visit(n.child(item, fmt.Sprintf("%s[%d]", n.path, i), item.Line))
	}
}

// oneOrMore visits a list's items, or a single value in place of a list.
func (n node) oneOrMore(visit func(node)) {
	if n.yaml.Kind != yaml.SequenceNode {
		visit(n)
		return
	}
	if len(n.yaml.Content) == 0 {
		n.fail("is an empty list")
	}
	n.items(visit)
}

// texts reads one value, or a list of them.
func (n node) texts() (all []string) {
	n.oneOrMore(func(n node) { all = append(all, n.text()) })
	return all
}

func (n node) name() string {
	if !limit.ValidName(n.text()) {
		n.fail("%s", limit.NameRule)
	}
	return n.text()
}

// names reads one name or several, and joins them as package throttle takes them.
func (n node) names() string { return strings.ReplaceAll(strings.Join(n.texts(), ","), ", ", ",") }

var variable = regexp.MustCompile(`\$\$?\{[^}]*\}?`)

// text is a value with ${VAR} and ${file:PATH} expanded. That is done after parsing,
// so a variable can hold anything. $${ stands for ${.
func (n node) text() string {
	if n.yaml.Kind != yaml.ScalarNode || n.empty() {
		n.fail("must be a single value")
	}
	if !strings.Contains(n.yaml.Value, "${") {
		return n.yaml.Value
	}
	return variable.ReplaceAllStringFunc(n.yaml.Value, func(found string) string {
		if strings.HasPrefix(found, "$$") {
			return found[1:]
		}
		name, closed := strings.CutSuffix(found[2:], "}")
		if path, ok := strings.CutPrefix(name, "file:"); ok && closed {
			return n.fromFile(strings.TrimSpace(path))
		}
		value, set := os.LookupEnv(name)
		value = strings.TrimSpace(value)
		switch {
		case !closed:
			n.fail("${ has no closing }")
		case !set:
			n.fail("the environment variable %s is not set", name)
		case value == "":
			n.fail("the environment variable %s is empty", name)
		}
		return value
	})
}

func (n node) integer(least, most int64) int64 {
	value, err := strconv.ParseInt(strings.ReplaceAll(n.text(), "_", ""), 10, 64)
	if err != nil || value < least || value > most {
		n.fail("must be a whole number from %d to %d, not %.40q", least, most, n.yaml.Value)
	}
	return value
}

func (n node) boolean() bool {
	var value bool
	if err := (&yaml.Node{Kind: yaml.ScalarNode, Value: n.text()}).Decode(&value); err != nil {
		n.fail("must be true or false, not %.40q", n.yaml.Value)
	}
	return value
}

func (n node) timeZone() *time.Location {
	zone, err := time.LoadLocation(n.text())
	if err != nil || zone == time.Local {
		n.fail("%.60q is not a time zone such as America/Los_Angeles", n.yaml.Value)
	}
	return zone
}

func (n node) duration() time.Duration {
	value, err := time.ParseDuration(strings.Replace(strings.ReplaceAll(n.text(), " ", ""), "min", "m", 1))
	if err != nil || value <= 0 {
		n.fail("must be a length of time such as 30s, 5min or 1h, not %.40q", n.yaml.Value)
	}
	return value
}
