package answer

import (
	"encoding/json"
	"strings"
)

// repeatedKey returns a key that one of a JSON text's objects has twice. A schema would judge the last of its values, and a path find the first.
func repeatedKey(text string) (key string, found bool) {
	// open has the keys of each object that is open, and nil for each array.
	var open []map[string]bool
	atKey := false
	for decoder := json.NewDecoder(strings.NewReader(text)); ; {
		token, err := decoder.Token()
		if err != nil {
			return "", false
		}
		key, isString := token.(string)
		switch {
		case isString && atKey:
			if open[len(open)-1][key] {
				return key, true
			}
			open[len(open)-1][key], atKey = true, false
			continue
		case token == json.Delim('{'):
			open = append(open, map[string]bool{})
		case token == json.Delim('['):
			open = append(open, nil)
		case token == json.Delim('}') || token == json.Delim(']'):
			open = open[:len(open)-1]
		}
		atKey = len(open) > 0 && open[len(open)-1] != nil
	}
}
