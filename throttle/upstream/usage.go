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
	// Cached and CacheWrite are the fields for input that was read from a cache, and written
	// to it. Both are part of the input, unless CachedApart says that what was read is not.
	Cached, CacheWrite []string
	CachedApart        bool
	// NoRefund is set if the provider keeps what it charged on arrival, however little was used.
	NoRefund bool
}

// Read returns the usage in a whole body, or nil if it has none.
func (u Usage) Read(body []byte) throttle.Cost {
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
		if rest = rest[at:]; len(rest) < need {
			break
		}
		rest = rest[len(m.marker):]
		value, isKey := bytes.CutPrefix(bytes.TrimSpace(rest[:min(len(rest), usageWindow)]), []byte(":"))
		if value = bytes.TrimSpace(value); isKey && bytes.HasPrefix(value, []byte("{")) {
			m.note(value)
		}
	}
	m.held = m.held[:copy(m.held, rest)]
}

func (m *meter) note(object []byte) {
	for _, names := range [][]string{{m.Total}, m.Input, m.Output, m.Cached, m.CacheWrite} {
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
	for unit, names := range map[string][]string{InputTokens: m.Input, OutputTokens: m.Output} {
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

func (m *meter) sum(names []string) (n int64, found bool) {
	for _, name := range names {
		part, ok := m.fields[name]
		n, found = n+part, found || ok
	}
	return n, found
}

// billed returns the tokens by their prices, if the body has had any usage.
func (m *meter) billed() (t limit.Tokens, found bool) {
	if m == nil || m.total() == nil {
		return t, false
	}
	input, hasInput := m.sum(m.Input)
	total, hasTotal := m.fields[m.Total]
	if !hasInput {
		return limit.Tokens{Unknown: total}, hasTotal
	}
	t.Cached, _ = m.sum(m.Cached)
	t.CacheWrite, _ = m.sum(m.CacheWrite)
	t.Output, _ = m.sum(m.Output)
	// Some providers count reasoning in the total alone.
	t.Input, t.Output = input-t.CacheWrite, max(t.Output, total-input)
	if !m.CachedApart {
		t.Cached = min(t.Cached, input)
		t.Input -= t.Cached
	}
	return t, true
}
