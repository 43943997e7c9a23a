package route

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// maxSegments bounds a pattern.
const maxSegments = 32

// pattern is one of net/http's, without a host. Unlike there, a wildcard may have a suffix.
type pattern struct {
	text string
	// method is empty for any.
	method   string
	segments []segment
	// open is set if any further segments may follow. rest is the wildcard that takes them, if they have one.
	open bool
	rest string
}

// segment is a literal, or a wildcard that the literal follows.
type segment struct{ wildcard, literal string }

var (
	wildcardForm = regexp.MustCompile(`^\{([A-Za-z][A-Za-z0-9_]{0,63})(\.\.\.)?\}([^{}]*)$`)
	methods      = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}
)

func parsePattern(text string) (pattern, error) {
	p, path := pattern{text: text}, strings.TrimSpace(text)
	if method, rest, found := strings.Cut(path, " "); found && !strings.HasPrefix(path, "/") {
		p.method, path = method, strings.TrimSpace(rest)
	}
	switch {
	case p.method != "" && !slices.Contains(methods, p.method):
		return p, fmt.Errorf("%.20q is not a method; there are: %s", p.method, strings.Join(methods, ", "))
	case !strings.HasPrefix(path, "/"):
		return p, errors.New("must be a path under base_url that begins with /, such as /search or POST /v0/{base}/")
	case strings.ContainsAny(path, "?#"):
		return p, errors.New("cannot have a query: a route matches the path alone")
	case strings.Count(path, "/") > maxSegments:
		return p, fmt.Errorf("has more than %d segments", maxSegments)
	}
	parts := strings.Split(path[1:], "/")
	for i, part := range parts {
		if err := p.add(part, i == len(parts)-1); err != nil {
			return p, err
		}
	}
	return p, nil
}

// add reads the text of the next segment.
func (p *pattern) add(text string, isLast bool) error {
	if isLast && (text == "" || text == "{$}") {
		p.open = text == ""
		return nil
	}
	if text == "" || text == "." || text == ".." {
		return errors.New(`can never match: a path is cleaned of "//", "." and ".." first`)
	}
	if !strings.ContainsAny(text, "{}") {
		return p.addSegment("", text)
	}
	found := wildcardForm.FindStringSubmatch(text)
	if found == nil {
		return fmt.Errorf("%.40q is not a wildcard such as {base}, {model}:predict or {rest...}", text)
	}
	name, takesRest, suffix := found[1], found[2] != "", found[3]
	switch {
	case name == Key || name == "worker":
		return fmt.Errorf("a wildcard cannot be called %s, which is a key of its own", name)
	case slices.Contains(p.wildcards(), name):
		return fmt.Errorf("has the wildcard {%s} twice", name)
	case takesRest && (!isLast || suffix != ""):
		return fmt.Errorf("{%s...} must come last", name)
	case takesRest:
		p.open, p.rest = true, name
		return nil
	}
	return p.addSegment(name, suffix)
}

func (p *pattern) addSegment(wildcard, escaped string) error {
	literal, err := url.PathUnescape(escaped)
	p.segments = append(p.segments, segment{wildcard, literal})
	return err
}

func (p *pattern) wildcards() (names []string) {
	for _, s := range append(slices.Clone(p.segments), segment{wildcard: p.rest}) {
		if s.wildcard != "" {
			names = append(names, s.wildcard)
		}
	}
	return names
}

func (s segment) matches(part string) bool {
	if s.wildcard == "" {
		return part == s.literal
	}
	return len(part) > len(s.literal) && strings.HasSuffix(part, s.literal)
}

// covers reports whether a segment matches all that another does.
func (s segment) covers(other segment) bool {
	if other.wildcard == "" {
		return s.matches(other.literal)
	}
	return s.wildcard != "" && strings.HasSuffix(other.literal, s.literal)
}

func (p *pattern) takes(method string) bool {
	return p.method == "" || p.method == method || p.method == http.MethodGet && method == http.MethodHead
}

func (p *pattern) fits(segments int) bool {
	return segments == len(p.segments) || p.open && segments > len(p.segments)
}

func (p *pattern) matches(method string, parts []string) bool {
	return p.takes(method) && p.fits(len(parts)) && slices.EqualFunc(p.segments, parts[:len(p.segments)], segment.matches)
}

// values returns what the wildcards stand for in a path that matches.
func (p *pattern) values(parts []string) map[string]string {
	values := map[string]string{}
	for i, s := range p.segments {
		if s.wildcard != "" {
			values[s.wildcard] = strings.TrimSuffix(parts[i], s.literal)
		}
	}
	if p.rest != "" {
		values[p.rest] = strings.Join(parts[len(p.segments):], "/")
	}
	return values
}

// covers reports whether a pattern matches every call that another does.
func (p *pattern) covers(other *pattern) bool {
	return p.takes(other.method) && p.fits(len(other.segments)) && (p.open || !other.open) &&
		slices.EqualFunc(p.segments, other.segments[:len(p.segments)], segment.covers)
}

// overlaps reports whether some call matches both patterns.
func (p *pattern) overlaps(other *pattern) bool {
	both := min(len(p.segments), len(other.segments))
	return (p.takes(other.method) || other.takes(p.method)) && (p.fits(len(other.segments)) || other.fits(len(p.segments))) &&
		slices.EqualFunc(p.segments[:both], other.segments[:both], func(a, b segment) bool { return a.covers(b) || b.covers(a) })
}
