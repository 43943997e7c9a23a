package usage

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/price"
)

// Fields says where a reply gives its tokens. The field of upstream.Usage with the same name explains each.
type Fields struct {
	Objects                                      []string
	Total                                        string
	Input, Output, Cached, CacheWrite, CacheRead []string
}

const (
	// maxObjectBytes is the most that a usage object is taken to span.
	maxObjectBytes = 32 << 10
	// maxCount is the largest count that is believed.
	maxCount = price.MaxWhole / 16
)

// counts finds the usage objects in a body as it passes, at any depth. It keeps only an object that is not yet whole.
type counts struct {
	Fields
	finders []finder
	// latest has the last value of each field.
	latest map[string]int64
}

// finder looks for the objects under one key.
type finder struct{ marker, held []byte }

func newCounts(f Fields) *counts {
	c := &counts{Fields: f, latest: map[string]int64{}}
	for _, key := range f.Objects {
		if key != "" {
			c.finders = append(c.finders, finder{marker: []byte(`"` + key + `"`)})
		}
	}
	return c
}

func (c *counts) feed(chunk []byte) {
	for len(chunk) > 0 {
		n := min(len(chunk), maxObjectBytes)
		for i := range c.finders {
			c.finders[i].feed(chunk[:n], c.note)
		}
		chunk = chunk[n:]
	}
}

func (f *finder) feed(chunk []byte, found func(object []byte)) {
	f.held = append(f.held, chunk...)
	rest := f.held
	for {
		at := bytes.Index(rest, f.marker)
		if at < 0 {
			rest = rest[max(len(rest)-len(f.marker), 0):]
			break
		}
		rest = rest[at:]
		object, needsMore := objectAfterKey(rest[len(f.marker):])
		if needsMore && len(rest) < maxObjectBytes {
			break
		}
		if object != nil {
			found(object)
		}
		rest = rest[len(f.marker):]
	}
	f.held = f.held[:copy(f.held, rest)]
}

// objectAfterKey returns the object that follows a key, or nil. needsMore is set if the text ends too soon to tell.
func objectAfterKey(text []byte) (object json.RawMessage, needsMore bool) {
	const space = " \t\r\n"
	text = bytes.TrimLeft(text, space)
	value, isKey := bytes.CutPrefix(text, []byte(":"))
	value = bytes.TrimLeft(value, space)
	if len(value) == 0 || !isKey || value[0] != '{' {
		return nil, len(value) == 0
	}
	err := json.NewDecoder(bytes.NewReader(value)).Decode(&object)
	return object, errors.Is(err, io.ErrUnexpectedEOF)
}

func (c *counts) note(object []byte) {
	for _, paths := range [][]string{{c.Total}, c.Input, c.Output, c.Cached, c.CacheWrite, c.CacheRead} {
		for _, path := range paths {
			if n, found := quantityIn(gjson.GetBytes(object, path)); found && path != "" && n.RoundedUp() <= maxCount {
				c.latest[path] = n.RoundedUp()
			}
		}
	}
}

// tokens returns the counts by their units, or nil if there are none.
func (c *counts) tokens() map[string]int64 {
	if len(c.latest) == 0 {
		return nil
	}
	used := map[string]int64{}
	for unit, paths := range map[string][]string{
		price.UnitInput: c.Input, price.UnitOutput: c.Output,
		price.UnitCached: c.Cached, price.UnitCacheWrite: c.CacheWrite, price.UnitCacheRead: c.CacheRead,
	} {
		for _, path := range paths {
			if n, found := c.latest[path]; found {
				used[unit] += n
			}
		}
	}
	total, found := c.latest[c.Total]
	if !found {
		total = used[price.UnitInput] + used[price.UnitOutput]
	}
	used[price.UnitTokens] = total
	return used
}
