package upstream

import (
	"github.com/sluice/sluice/internal/usage"
	"github.com/sluice/sluice/throttle"
)

// Usage says where a reply gives the tokens that it used. The object is found at
// any depth, and in any event of a stream; the last value of each field counts.
// A field is a gjson path in that object. One that gives a list counts as the list's sum.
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

	// otherObject is Object for those of the provider's routes that have another name for it.
	otherObject string
}

func (u Usage) fields() usage.Fields {
	return usage.Fields{
		Objects: []string{u.Object, u.otherObject}, Total: u.Total,
		Input: u.Input, Output: u.Output, Cached: u.Cached, CacheWrite: u.CacheWrite, CacheRead: u.CacheRead,
	}
}

// Read returns the usage in a whole body, or nil if it has none.
func (u Usage) Read(body []byte) throttle.Cost {
	u.Cached, u.CacheWrite, u.CacheRead = nil, nil, nil // only a bill needs them
	meter := usage.NewMeter(usage.Options{Fields: u.fields()})
	meter.Feed(body)
	if amounts := meter.Finish(true).Amounts; len(amounts) > 0 {
		return amounts.RoundedUp()
	}
	return nil
}
