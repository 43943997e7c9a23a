package upstream

import (
	"bytes"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/throttle"
)

// Usage says where a reply gives the tokens that it used. The object is found at
// any depth, and in any event of a stream; the last value of each field counts.
type Usage struct {
	// Object is the key of the object that holds the counts, or "" for none.
	Object string
	// Total is the field to charge as [Tokens]. Without it, input and output are added.
	Total string
	// The fields of Input add up to [InputTokens], and those of Output to [OutputTokens].
	Input, Output []string
	// These fields have prices of their own. Cached is the part of the input that was read from
	// a cache, and CacheWrite the part that was written to it. CacheRead was read beside the input.
	Cached, CacheWrite, CacheRead []string
	// NoRefund is set if the provider keeps what it charged on arrival, however little was used.
	NoRefund bool
}

// Read returns the usage in a whole body, or nil if it has none.
func (u Usage) Read(body []byte) throttle.Cost {
	u.Cached, u.CacheWrite, u.CacheRead = nil, nil, nil // only a bill needs them
	m := u.meter()
	m.feed(body)
	return m.total()
}

// usageWindow is the most that a usage object is taken to span.
const usageWindow = 2048

// meter reads usage from a body as it passes, and keeps only a few kilobytes of it.
type meter struct {
	Usage
	marker []byte
	held   []byte
	fields map[string]int64
}

func (u Usage) meter() *meter {
	return &meter{Usage: u, marker: []byte(`"` + u.Object + `"`), fields: map[string]int64{}}
}

func (m *meter) feed(chunk []byte) {
	for m.Object != "" && len(chunk) > 0 {
		n := min(len(chunk), 32<<10)
		m.held, chunk = append(m.held, chunk[:n]...), chunk[n:]
		m.scan(usageWindow)
	}
}

// scan reads each object that at least need bytes follow.
func (m *meter) scan(need int) {
	rest := m.held
	for {
		at := bytes.Index(rest, m.marker)
		if at < 0 {
			rest = rest[max(len(rest)-len(m.marker), 0):]
			break
		}
		rest = rest[at:]
		if len(rest) < need {
			break
		}
		rest = rest[len(m.marker):]
		value, isKey := bytes.CutPrefix(bytes.TrimSpace(rest[:min(len(rest), usageWindow)]), []byte(":"))
		value = bytes.TrimSpace(value)
		if isKey && bytes.HasPrefix(value, []byte("{")) {
			m.note(value)
		}
	}
	m.held = m.held[:copy(m.held, rest)]
}

func (m *meter) note(object []byte) {
	for _, names := range [][]string{{m.Total}, m.Input, m.Output, m.Cached, m.CacheWrite, m.CacheRead} {
		for _, name := range names {
			if n := gjson.GetBytes(object, name); name != "" && n.Type == gjson.Number && n.Num >= 0 && n.Num <= limit.MaxUnits/16 {
				m.fields[name] = int64(n.Num)
			}
		}
	}
}

func (m *meter) total() throttle.Cost {
	m.scan(0)
	if len(m.fields) == 0 {
		return nil
	}
	used := throttle.Cost{}
	for unit, names := range map[string][]string{
		InputTokens: m.Input, OutputTokens: m.Output, limit.UnitCached: m.Cached, limit.UnitCacheWrite: m.CacheWrite, limit.UnitCacheRead: m.CacheRead,
	} {
		for _, name := range names {
			if n, ok := m.fields[name]; ok {
				used[unit] += n
			}
		}
	}
	total, ok := m.fields[m.Total]
	if !ok {
		total = used[InputTokens] + used[OutputTokens]
	}
	used[Tokens] = total
	return used
}
