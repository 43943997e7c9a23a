package limit

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// maxValue is the longest value of a key that is stored whole.
const maxValue = 128

// EscapeValue makes any string safe inside a key name or a script argument. A
// long string is cut and given its hash, after a "*" that escaping never leaves.
func EscapeValue(s string) string {
	if len(s) <= maxValue {
		return url.QueryEscape(s)
	}
	sum := sha256.Sum256([]byte(s))
	return url.QueryEscape(s[:maxValue/2]) + "*" + hex.EncodeToString(sum[:16])
}

// Unescape undoes EscapeValue.
func Unescape(s string) string {
	if text, err := url.QueryUnescape(s); err == nil {
		return text
	}
	return s
}

// EscapeReason fits free text into one script argument that is never empty.
func EscapeReason(s string) string {
	if s == "" {
		return "-"
	}
	return url.QueryEscape(strings.ToValidUTF8(s[:min(len(s), 300)], ""))
}

// UnescapeReason undoes EscapeReason.
func UnescapeReason(s string) string {
	if s == "-" {
		return ""
	}
	return Unescape(s)
}

// noCost is how a cost with no units is written.
const noCost = "-"

// EncodeCost writes "tokens=9,requests=2", or "-" for one plain request.
func EncodeCost(cost Cost) string {
	if len(cost) == 0 {
		return noCost
	}
	var text []byte
	for _, unit := range slices.Sorted(maps.Keys(cost)) {
		text = append(append(text, unit...), '=')
		text = append(strconv.AppendInt(text, cost[unit], 10), ',')
	}
	return string(text[:len(text)-1])
}

// DecodeCost undoes EncodeCost.
func DecodeCost(text string) Cost {
	if text == noCost {
		return nil
	}
	cost := Cost{}
	for part := range strings.SplitSeq(text, ",") {
		unit, amount, _ := strings.Cut(part, "=")
		cost[unit], _ = strconv.ParseInt(amount, 10, 64) // EncodeCost wrote it
	}
	return cost
}

func itoa(n int64) string { return strconv.FormatInt(n, 10) }

func words(parts ...string) string { return strings.Join(parts, " ") }
