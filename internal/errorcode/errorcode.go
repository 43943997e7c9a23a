// Package errorcode finds a provider's own code in the body of an error.
package errorcode

import (
	"regexp"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"
)

var (
	// fields is where providers put the code of an error, the most telling first.
	fields = []string{
		"error.details.error_code", "error.code", "error.type", "error.status", "detail.status", "detail.code",
		"0.errorCode", "errorCode", "error_code", "code", "error", "category",
	}
	// code matches a word or a number, and so neither a sentence nor a key.
	code = regexp.MustCompile(`^(?:[A-Za-z][A-Za-z_.-]{1,47}\d{0,7}|\d{1,9})$`)
)

// Is reports whether text could be a code.
func Is(text string) bool { return code.MatchString(text) }

// Of returns the code in a reply's body, or "" if it has none beyond its status. The further fields are tried last.
func Of(status int, body []byte, further ...string) string {
	for _, field := range slices.Concat(fields, further) {
		if found := gjson.GetBytes(body, field).String(); Is(found) && found != strconv.Itoa(status) {
			return found
		}
	}
	return ""
}
