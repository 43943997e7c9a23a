package limit

import (
	"encoding/csv"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/route"
)

// This file is the keys by which a limit tells calls apart.
//
// A limit's Per may name several keys, as in "tenant,base". A value then has a part for each key, and is written as
// a line of CSV, as in "acme,app1". Its first parts alone stand for all the values that begin with them.

// KeysOf lists the keys in a Per.
func KeysOf(per string) []string {
	return strings.FieldsFunc(per, func(r rune) bool { return r == ',' })
}

func hasSeveralKeys(per string) bool { return strings.Contains(per, ",") }

// Value returns the request's value for a limit's key or keys.
func (r Request) Value(per string) string {
	if per == PerTenant && r.Tenant != "" {
		return r.Tenant
	}
	if !hasSeveralKeys(per) {
		return r.Keys[per]
	}
	parts := KeysOf(per)
	for i, key := range parts {
		parts[i] = r.Value(key)
	}
	return joinParts(parts)
}

func joinParts(parts []string) string {
	var line strings.Builder
	_ = csv.NewWriter(&line).WriteAll([][]string{parts}) // a Builder cannot fail
	return strings.TrimSuffix(line.String(), "\n")
}

// PartsOf splits a value of some keys. It returns nil for a value that is malformed, or has more parts than there are keys.
func PartsOf(per, value string) []string {
	if !hasSeveralKeys(per) || value == "" {
		return []string{value}
	}
	reader := csv.NewReader(strings.NewReader(value))
	reader.TrimLeadingSpace = true
	lines, err := reader.ReadAll()
	if err != nil || len(lines) != 1 || len(lines[0]) > len(KeysOf(per)) {
		return nil
	}
	return lines[0]
}

// NormalValue writes a well-formed value as Request.Value would.
func NormalValue(per, value string) string {
	if !hasSeveralKeys(per) {
		return value
	}
	return joinParts(PartsOf(per, value))
}

// RequestFor returns a request that has a value of some keys.
func RequestFor(per, value string) Request {
	r, parts := Request{Keys: map[string]string{}}, PartsOf(per, value)
	for i, key := range KeysOf(per) {
		if i < len(parts) {
			r.Keys[key] = parts[i]
		}
	}
	return r
}

// encodeValue is a value as the script has it: each part escaped, with plain commas between.
func encodeValue(per, value string) string {
	parts := PartsOf(per, value)
	for i := range parts {
		parts[i] = EscapeValue(parts[i])
	}
	return strings.Join(parts, ",")
}

// DecodeValue reads a value of some keys that the script has written.
func DecodeValue(per, encoded string) string {
	if !hasSeveralKeys(per) {
		return Unescape(encoded)
	}
	parts := strings.Split(encoded, ",")
	for i := range parts {
		parts[i] = Unescape(parts[i])
	}
	return joinParts(parts)
}

// Applies reports whether a request draws on a limit, as far as its route says.
func (l *Limit) Applies(r Request) bool {
	return len(l.Routes) == 0 || slices.Contains(l.Routes, r.Keys[route.Key])
}

// scriptPer is a limit's keys as the script has them; see value_of in lua/limits.lua.
func (l *Limit) scriptPer() string {
	if len(l.Routes) == 0 {
		return orDash(l.Per)
	}
	return l.Per + ":" + strings.Join(l.Routes, ",")
}

// KeyNames lists the keys of a request that the policy tells apart.
func (s *Spec) KeyNames() []string {
	names := []string{PerTenant}
	for _, l := range s.Limits {
		if l.Per != PerWorker {
			names = append(names, KeysOf(l.Per)...)
		}
		if len(l.Routes) > 0 {
			names = append(names, route.Key)
		}
	}
	if s.Scope != PerPolicy {
		names = append(names, KeysOf(s.Scope)...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
