package throttle

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/limit"
)

const maxKeys = 4

// areNames reports whether a text is one name, or several joined by commas.
func areNames(text string) bool {
	return !slices.ContainsFunc(strings.Split(text, ","), func(name string) bool { return !limit.ValidName(name) })
}

// checkKeys returns what is wrong with the keys that a limit or a cooldown is per, or "".
func checkKeys(per string) string {
	keys := limit.KeysOf(per)
	switch {
	case !areNames(per):
		return limit.NameRule
	case len(keys) > maxKeys:
		return fmt.Sprintf("has %d keys; the most is %d", len(keys), maxKeys)
	case len(keys) > 1 && slices.Contains(keys, PerWorker):
		return "worker cannot go with another key"
	case len(slices.Compact(slices.Sorted(slices.Values(keys)))) < len(keys):
		return "names a key twice"
	}
	return ""
}

// partsRule says how a value of several keys is written.
func partsRule(per string) string {
	return "must be written like " + strings.ToUpper(per) + ", with double quotes around a part that has a comma or a quote"
}
