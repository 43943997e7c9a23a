package secret

import (
	"bytes"
	"encoding/hex"
)

// This file finds secrets in text, be they plain, in JSON's escapes or in a URL's.

// maxBackslashes is how many open an escape in JSON that has been quoted twice more.
const maxBackslashes = 7

// LongestEscape is the most bytes in which one byte of a secret is found.
const LongestEscape = maxBackslashes + len("u0000")

// verdict says whether a text opens with something.
type verdict int

const (
	absent verdict = iota
	present
	// undecided is for a text that ends too soon to tell.
	undecided
)

// pattern is a secret, which counts only after some other text if that is given.
type pattern struct{ before, secret string }

// finder holds patterns, each with the text before it.
type finder struct {
	patterns []pattern
	whole    [][]byte
	// mayOpen marks the bytes with which a pattern can begin.
	mayOpen [256]bool
}

func newFinder(patterns []pattern) *finder {
	f := &finder{patterns: patterns}
	for _, p := range patterns {
		text := []byte(p.before + p.secret)
		f.whole = append(f.whole, text)
		f.mayOpen[text[0]], f.mayOpen['\\'], f.mayOpen['%'] = true, true, true
	}
	return f
}

// hit is where a pattern stands in a text.
type hit struct {
	start, end int
	pattern    pattern
}

// first finds the first pattern in a text. If more text may follow, it stops where a pattern
// may be beginning, with the verdict undecided. With the verdict absent, the hit starts at the text's end.
func (f *finder) first(text []byte, moreFollows bool) (hit, verdict) {
	for start, b := range text {
		if !f.mayOpen[b] {
			continue
		}
		longest := hit{start: start}
		for i, wanted := range f.whole {
			length, v := opensWith(text[start:], wanted)
			if v == undecided && moreFollows {
				return hit{start: start}, undecided
			}
			if v == present && start+length > longest.end {
				longest.end, longest.pattern = start+length, f.patterns[i]
			}
		}
		if longest.end > 0 {
			return longest, present
		}
	}
	return hit{start: len(text)}, absent
}

// opensWith reports whether a text opens with some bytes, each of them plain or escaped, and how much of the text they take.
func opensWith(text, wanted []byte) (length int, v verdict) {
	if bytes.HasPrefix(text, wanted) {
		return len(wanted), present
	}
	if bytes.HasPrefix(wanted, text) {
		return 0, undecided
	}
	for _, want := range wanted {
		if length == len(text) {
			return 0, undecided
		}
		decoded, size, escaped := unescape(text[length:])
		switch {
		case escaped == present && decoded == want:
			length += size
		case escaped == undecided:
			return 0, undecided
		case text[length] == want:
			length++
		default:
			return 0, absent
		}
	}
	return length, present
}

// unescape reads the escape with which a text opens.
func unescape(text []byte) (decoded byte, size int, v verdict) {
	if text[0] == '%' {
		return hexAfter(text, 0, "%")
	}
	for size < len(text) && size < maxBackslashes && text[size] == '\\' {
		size++
	}
	switch {
	case size == 0:
		return 0, 0, absent
	case size == len(text):
		return 0, 0, undecided
	case text[size] == '/' || text[size] == '"':
		return text[size], size + 1, present
	case text[size] == 'u':
		return hexAfter(text, size, "u00")
	}
	return '\\', size, present
}

// hexAfter reads an escape that has a lead at some place in a text, and then two hexadecimal digits.
func hexAfter(text []byte, at int, lead string) (decoded byte, size int, v verdict) {
	size = at + len(lead) + 2
	if len(text) < size {
		return 0, 0, undecided
	}
	var b [1]byte
	if _, err := hex.Decode(b[:], text[size-2:size]); err != nil || string(text[at:size-2]) != lead {
		return 0, 0, absent
	}
	return b[0], size, present
}

// redact replaces every pattern in a text.
func (f *finder) redact(text []byte) []byte {
	if f == nil {
		return text
	}
	var clean []byte
	for {
		found, v := f.first(text, false)
		if v == absent && clean == nil {
			return text
		}
		clean = append(clean, text[:found.start]...)
		if v == absent {
			return clean
		}
		clean = append(clean, found.pattern.before+mark...)
		text = text[found.end:]
	}
}
