// Package secret keeps credentials out of Redis, logs and output.
package secret

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"
)

// IsCredential reports whether a header or query parameter of this name holds a secret.
func IsCredential(name string) bool {
	name = strings.ToLower(name)
	has := func(word string) bool { return strings.Contains(name, word) }
	last := name[strings.LastIndexAny(name, "-_")+1:]
	secret := slices.ContainsFunc([]string{"auth", "cookie", "secret", "password", "credential"}, has) ||
		slices.Contains([]string{"apikey", "key", "token", "sig"}, last)
	return secret && !has("idempotency")
}

// IsPublic reports whether a header of this name holds no secret, though it came with credentials.
func IsPublic(name string) bool {
	name = strings.ToLower(name)
	last := name[strings.LastIndexAny(name, "-_")+1:]
	public := []string{"accept", "account", "agent", "domain", "host", "id", "language", "organization", "project", "type", "version"}
	return slices.Contains(public, last) && !IsCredential(name) && !strings.Contains(name, "session") && !strings.Contains(name, "key")
}

// Refused is the reason for a reply that refuses a call's key.
const Refused = "the API key was refused"

// Explain strikes a call's credentials out of the reason for its bad reply. It corrects a reason that speaks of a key, if the call had none.
// fetched has those of them that came from a token service.
func Explain(reason string, sent *http.Request, fetched ...string) string {
	if Of(sent.Header, sent.URL) == "" && len(fetched) == 0 {
		return strings.Replace(reason, Refused, "no API key was sent, and the API wants one", 1)
	}
	return Set{}.With(sent.Header, sent.URL, fetched...).RedactText(reason)
}

// Of joins the credentials of a call, in an order that does not change.
func Of(header http.Header, u *url.URL) string { return strings.Join(values(header, u), "\n") }

func values(header http.Header, u *url.URL) (found []string) {
	for _, named := range []map[string][]string{header, u.Query()} {
		for name, given := range named {
			if len(given) > 0 && IsCredential(name) {
				found = append(found, given[0])
			}
		}
	}
	slices.Sort(found)
	return found
}

const (
	// shortest is the length below which a value is too common to strike out of text.
	shortest = 8
	// longestWord is the length above which a value is no word that a person chose.
	longestWord = 20
)

// Set is the secrets to strike out of what an API sends back.
type Set struct {
	keys, words []string
	// These are nil in an empty set.
	anywhere, inAnswers *finder
	longest             int
}

// mark stands where a secret stood.
const mark = "[redacted]"

// maxKept is how many secrets of each kind a set remembers, the newest.
const maxKept = 256

func add(secrets []string, value string) []string {
	others := slices.DeleteFunc(slices.Clone(secrets), func(other string) bool { return other == value })
	return append(others[max(len(others)+1-maxKept, 0):], value)
}

func isMixed(text string) bool {
	return strings.ContainsFunc(text, unicode.IsDigit) && strings.ContainsFunc(text, unicode.IsLetter)
}

// With returns a set that also has the credentials of a call, and some more. A scheme such as "Bearer" is not part of one.
func (s Set) With(header http.Header, u *url.URL, more ...string) Set {
	for _, value := range append(values(header, u), more...) {
		// A cookie, or a scheme with parameters, has its secrets among its parts.
		for part := range strings.FieldsFuncSeq(value, func(r rune) bool { return strings.ContainsRune(` ;,="`, r) }) {
			if len(part) >= shortest && (isMixed(part) || len(part) > longestWord && !strings.Contains(part, "_")) {
				s.keys = add(s.keys, part)
			}
		}
		value = value[strings.LastIndexByte(value, ' ')+1:]
		switch {
		case len(value) < shortest:
		case isMixed(value) || len(value) > longestWord:
			s.keys = add(s.keys, value)
		default:
			s.words = add(s.words, value)
		}
	}
	var anywhere, inAnswers []pattern
	for _, key := range s.keys {
		anywhere, inAnswers = append(anywhere, pattern{"", key}), append(inAnswers, pattern{"", key})
	}
	for _, word := range s.words {
		anywhere, inAnswers = append(anywhere, pattern{"", word}), append(inAnswers, pattern{"Bearer ", word})
	}
	for _, p := range inAnswers {
		s.longest = max(s.longest, len(p.before)+len(p.secret))
	}
	if s.longest > 0 {
		s.anywhere, s.inAnswers = newFinder(anywhere), newFinder(inAnswers)
	}
	return s
}

// Longest is the length of the longest text that the set strikes out, unescaped, or 0 for an empty set.
func (s Set) Longest() int { return s.longest }

// Redact replaces every secret in text.
func (s Set) Redact(text []byte) []byte { return s.anywhere.redact(text) }

// RedactAnswer is Redact for a good answer. A server that takes any key is often
// given a plain word, which is left alone unless it is quoted as a credential.
func (s Set) RedactAnswer(text []byte) []byte { return s.inAnswers.redact(text) }

// RedactText is Redact for a string.
func (s Set) RedactText(text string) string { return string(s.Redact([]byte(text))) }
