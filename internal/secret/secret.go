// Package secret keeps credentials out of Redis, logs and output.
package secret

import (
	"bytes"
	"regexp"
	"strings"
)

var credential = regexp.MustCompile(`(?i)auth|cookie|secret|password|credential|(^|[-_])(api-?key|key|token|sig)$`)

// IsCredential reports whether a header or query parameter of this name holds a secret.
func IsCredential(name string) bool {
	return credential.MatchString(name) && !strings.Contains(strings.ToLower(name), "idempotency")
}

// shortest is the length below which a value is too common to strike out of text.
const shortest = 8

// Set is the secrets to strike out of what an API sends back.
type Set [][]byte

// Add takes in a credential. A scheme such as "Bearer" is not part of it.
func (s *Set) Add(value string) {
	if value = value[strings.LastIndexByte(value, ' ')+1:]; len(value) >= shortest {
		*s = append(*s, []byte(value))
	}
}

// Redact replaces every secret in text.
func (s Set) Redact(text []byte) []byte {
	for _, value := range s {
		if bytes.Contains(text, value) {
			text = bytes.ReplaceAll(text, value, []byte("[redacted]"))
		}
	}
	return text
}
