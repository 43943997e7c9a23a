// Package usage reads what a call will use from its request, and what it has used from its reply, as the reply passes.
package usage

import (
	"bytes"
	"net/http"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/internal/prompt"
)

// A meter reads this much of a reply, or of one event of a stream, for all but its tokens. It reads more if a unit is settled from it.
const (
	maxPartBytes         = 1 << 20
	maxPartBytesForUnits = 16 << 20
)

// Options says what a meter reads.
type Options struct {
	Fields Fields
	// Units is read for those units that are settled from the reply.
	Units price.Units
	// ForBill is set if the call has a price, for which the answer and the tier are read too.
	ForBill bool
	// Answers is how many answers the request asked for.
	Answers int64
	// Stream is set for server-sent events.
	Stream bool
}

// Meter reads one reply.
type Meter struct {
	options Options
	counts  *counts
	answer  answer
	amounts price.Amounts
	// part is the start of the reply or, in a stream, of the line that is arriving. maxPart is 0 if none is needed.
	part        []byte
	maxPart     int
	looksForEnd bool
}

// NewMeter returns a meter.
func NewMeter(o Options) *Meter {
	m := &Meter{options: o, counts: newCounts(o.Fields), amounts: price.Amounts{}}
	if o.ForBill {
		m.maxPart = maxPartBytes
	}
	for _, unit := range o.Units {
		if unit.Reply != "" {
			m.maxPart = maxPartBytesForUnits
		}
	}
	return m
}

// MeterFor returns the meter for the reply to a request under a policy.
func MeterFor(spec *limit.Spec, r limit.Request, fields Fields, stream bool) *Meter {
	options := Options{Fields: fields, Units: spec.Units, Stream: stream, ForBill: len(spec.Prices) > 0}
	if options.ForBill {
		options.Answers = spec.QuoteOf(r).Answers
	}
	return NewMeter(options)
}

// LookForEnd has the meter tell whether a stream's answer has ended. It must come before Feed.
func (m *Meter) LookForEnd() { m.looksForEnd, m.maxPart = true, max(m.maxPart, maxPartBytes) }

// IsUnfinishedStream reports whether all of a stream has passed with no end marker or finish reason. It needs LookForEnd.
func (m *Meter) IsUnfinishedStream() bool {
	if m.options.Stream {
		m.readLine()
		return m.looksForEnd && !m.answerEnded() && !m.answer.marked
	}
	// Gemini's other stream is one list, of which the meter has only the start if it is long.
	list := gjson.ParseBytes(m.part)
	if !m.looksForEnd || !list.IsArray() || len(m.part) == m.maxPart {
		return false
	}
	var a answer
	for _, item := range list.Array() {
		a.readEvent(item)
	}
	return a.finished == 0 && !a.ended
}

// Feed takes the next bytes of the reply.
func (m *Meter) Feed(chunk []byte) {
	m.counts.feed(chunk)
	if m.maxPart == 0 {
		return
	}
	if !m.options.Stream {
		m.keep(chunk)
		return
	}
	for line := range bytes.Lines(chunk) {
		m.keep(line)
		if line[len(line)-1] == '\n' {
			m.readLine()
		}
	}
}

func (m *Meter) keep(chunk []byte) {
	m.part = append(m.part, chunk[:min(len(chunk), m.maxPart-len(m.part))]...)
}

func (m *Meter) readLine() {
	data, isData := bytes.CutPrefix(m.part, []byte("data:"))
	data = bytes.TrimSpace(data)
	if isData && string(data) == "[DONE]" {
		m.answer.ended = true
	} else if isData {
		m.readEvent(gjson.ParseBytes(data))
	} else if name, isName := bytes.CutPrefix(data, []byte("event:")); isName && lastEvent.Match(bytes.TrimSpace(name)) {
		m.answer.marked = true
	}
	m.part = m.part[:0]
}

func (m *Meter) readEvent(event gjson.Result) {
	m.answer.readEvent(event)
	if len(m.options.Units) == 0 {
		return
	}
	m.readUnits(event)
	for _, envelope := range envelopes {
		m.readUnits(event.Get(envelope))
	}
}

func (m *Meter) readUnits(object gjson.Result) {
	for name, unit := range m.options.Units {
		if unit.Reply == "" {
			continue
		}
		if amount, found := quantityIn(object.Get(unit.Reply)); found {
			m.amounts[name] = amount
		}
	}
}

// Reading is what a reply has shown.
type Reading struct {
	price.Usage
	// ID is the API's name for the work. Queued is set if that goes on, so that a later poll will have its usage.
	ID     string
	Queued bool
	// hasText is set if some of an answer was recognised.
	hasText bool
}

// statusCloudflareTimeout is a 504 by another number.
const statusCloudflareTimeout = 524

// WithStatus returns a reading in the light of its reply's status. saidNo is set if the API's own words were an error.
func (r Reading) WithStatus(status int, saidNo bool) Reading {
	switch {
	case status == http.StatusGatewayTimeout || status == statusCloudflareTimeout:
		return Reading{} // the work may have gone on behind the gateway, whose own page says nothing of it
	case status >= http.StatusMultipleChoices:
		r.Unbilled = true
	case saidNo:
		// An error in a 2xx ends the answer. With nothing before it, it is a refusal like any other.
		r.SawEnd, r.Unbilled = true, len(r.Amounts) == 0 && !r.hasText
	}
	return r
}

// Finish returns what was read. reachedEnd is set if the reply was read to its end.
func (m *Meter) Finish(reachedEnd bool) Reading {
	var partial, sawEnd bool
	if m.options.Stream {
		m.readLine()
		sawEnd = m.answerEnded()
		partial = !sawEnd && (!reachedEnd || m.answer.countsAsItGoes)
	} else {
		partial, sawEnd = m.readWhole(reachedEnd)
	}
	a := m.answer
	for unit, n := range m.counts.tokens() {
		if _, settled := m.amounts[unit]; !settled {
			m.amounts[unit] = price.Whole(n)
		}
	}
	usage := price.Usage{
		Amounts: m.amounts, Partial: partial || a.queued, Tier: a.tier,
		Answer: prompt.Tokens(a.textBytes + a.unknownBytes), SawEnd: sawEnd && !a.queued,
	}
	return Reading{Usage: usage, ID: a.id, Queued: a.queued, hasText: a.textBytes > 0}
}

func (m *Meter) answerEnded() bool {
	return m.answer.ended || m.answer.finished >= max(m.options.Answers, 1)
}

// readWhole reads a reply that is no event stream. A list is Gemini's stream, and has its usage so far in each item.
func (m *Meter) readWhole(reachedEnd bool) (partial, sawEnd bool) {
	reply := gjson.ParseBytes(m.part)
	m.readUnits(reply)
	if !reply.IsArray() {
		m.answer.readWhole(reply)
		return false, reply.IsObject() && gjson.ValidBytes(m.part)
	}
	reply.ForEach(func(_, item gjson.Result) bool {
		m.readEvent(item)
		return true
	})
	return !reachedEnd && !m.answerEnded(), m.answerEnded()
}
