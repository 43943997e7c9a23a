// Package placeholder finds the {{fields}} in an address or a file's name.
package placeholder

import (
	"regexp"
	"strings"
)

var pattern = regexp.MustCompile(`\{\{([^{}]+)\}\}`)

// Split returns the names of a text's fields, and the texts around them, of which there is one more.
func Split(text string) (texts, fields []string) {
	for _, found := range pattern.FindAllStringSubmatch(text, -1) {
		fields = append(fields, strings.TrimSpace(found[1]))
	}
	return pattern.Split(text, -1), fields
}
