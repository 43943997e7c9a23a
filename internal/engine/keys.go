package engine

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// KeyPrefix opens the name of every Redis key of ours, and names their format.
const KeyPrefix = "sluice:v1:"

const (
	policiesKey = KeyPrefix + "policies"
	linesKey    = KeyPrefix + "lines"
)

// PolicyPrefix opens the keys of one policy. The braces keep them in one slot
// of a Redis Cluster.
func PolicyPrefix(policy string) string { return KeyPrefix + "{" + policy + "}:" }

// longestValue is the longest value of a key that is stored whole.
const longestValue = 128

// escapeValue makes any string safe inside a key name or a script argument. A
// long one is cut and given its hash, after a "*" that escaping never leaves.
func escapeValue(s string) string {
	if len(s) <= longestValue {
		return url.QueryEscape(s)
	}
	sum := sha256.Sum256([]byte(s))
	return url.QueryEscape(s[:longestValue/2]) + "*" + hex.EncodeToString(sum[:16])
}

func unescape(s string) string {
	if text, err := url.QueryUnescape(s); err == nil {
		return text
	}
	return s
}

// escapeReason fits free text into one script argument that is never empty.
func escapeReason(s string) string {
	if s == "" {
		return "-"
	}
	return url.QueryEscape(strings.ToValidUTF8(s[:min(len(s), 300)], ""))
}

func unescapeReason(s string) string {
	if s == "-" {
		return ""
	}
	return unescape(s)
}

// encodeCost writes "tokens=9,requests=2", or "-" for one plain request.
func encodeCost(cost Cost) string {
	if len(cost) == 0 {
		return "-"
	}
	var text []byte
	for _, unit := range slices.Sorted(maps.Keys(cost)) {
		text = append(append(text, unit...), '=')
		text = append(strconv.AppendInt(text, cost[unit], 10), ',')
	}
	return string(text[:len(text)-1])
}

func itoa(n int64) string { return strconv.FormatInt(n, 10) }

func flag(b bool) string {
	if b {
		return "1"
	}
	return "0"
}

func words(parts ...string) string { return strings.Join(parts, " ") }
