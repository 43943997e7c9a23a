package usage_test

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/internal/usage"
)

var fields = usage.Fields{Objects: []string{"usage", "usageMetadata"}, Input: []string{"in"}, Output: []string{"out"}}

func stream(events ...string) string {
	return "data: " + strings.Join(events, "\r\n\r\ndata: ") + "\r\n\r\n"
}

// summary is the part of a reading that the tests compare.
type summary struct {
	output, answer          int64
	partial, sawEnd, queued bool
	tier                    string
}

func TestWhatAReplyShowsHoweverItIsSplit(t *testing.T) {
	const counts = `"usage":{"in":3,"out":7}`
	for name, c := range map[string]struct {
		reply   string
		answers int64
		want    summary
	}{
		"a whole reply":         {`{"content":[{"type":"text","text":"12345678"}],"service_tier":"flex",` + counts + `}`, 1, summary{output: 7, answer: 2, sawEnd: true, tier: "flex"}},
		"a count that is cut":   {`{"choices":[],"usage":{"in":3,"out":70`, 1, summary{}},
		"a tool's input":        {`{"content":[{"type":"tool_use","id":"t1","input":{"a":12}}]}`, 1, summary{answer: 2, sawEnd: true}},
		"a queued reply":        {`{"status":"queued","output":[]}`, 1, summary{partial: true, queued: true}},
		"a list that is cut":    {`[{"candidates":[{"content":{"parts":[{"text":"1234"}]}}],"usageMetadata":{"out":1}},{"ca`, 1, summary{output: 1, answer: 1, partial: true}},
		"one of two answers":    {stream(`{"choices":[{"delta":{"content":"1234"},"finish_reason":"stop"}]}`), 2, summary{answer: 1, partial: true}},
		"text that is repeated": {stream(`{"type":"response.output_text.delta","delta":"1234"}`, `{"type":"response.output_text.done","text":"1234"}`), 1, summary{answer: 1, partial: true}},
		"a background stream":   {stream(`{"type":"response.created","response":{"id":"r","background":true}}`), 1, summary{partial: true, queued: true}},
		"a long last event": {
			stream(`{"type":"response.completed","response":{"service_tier":"priority","instructions":"` + strings.Repeat("x", 2<<20) + `",` + counts + `}}`),
			1, summary{output: 7, sawEnd: true, tier: "priority"},
		},
	} {
		for _, size := range []int{1, 7, len(c.reply)} {
			meter := usage.NewMeter(usage.Options{Fields: fields, ForBill: true, Answers: c.answers, Stream: strings.HasPrefix(c.reply, "data:")})
			for rest := c.reply; rest != ""; rest = rest[min(size, len(rest)):] {
				meter.Feed([]byte(rest[:min(size, len(rest))]))
			}
			r := meter.Finish(false)
			if got := (summary{r.Amounts[price.UnitOutput].RoundedUp(), r.Answer, r.Partial, r.SawEnd, r.Queued, r.Tier}); got != c.want {
				t.Errorf("%s, in pieces of %d: got %+v, want %+v", name, size, got, c.want)
			}
		}
	}
}

func TestUnitIsSettledFromAnEventsEnvelope(t *testing.T) {
	meter := usage.NewMeter(usage.Options{Stream: true, Units: price.Units{"searches": {Reply: "usage.searches"}}})
	meter.Feed([]byte(stream(`{"message":{"usage":{"searches":"1.5"}}}`, `{"usage":{"searches":-4}}`)))
	if got := meter.Finish(true).Amounts["searches"]; got != price.FromFloat(1.5) {
		t.Errorf("got %d millionths", got)
	}
}

func TestAskFor(t *testing.T) {
	for body, want := range map[string]string{
		` {"stream":true}`:                                        ` {"stream_options":{"include_usage":true},"stream":true}`,
		` {"stream":true, "stream_options": null}`:                ` {"stream":true, "stream_options": {"include_usage":true}}`,
		`{"stream_options":{"a":1},"stream":true}`:                `{"stream_options":{"a":1,"include_usage":true},"stream":true}`,
		`{"stream":true,"stream_options":{"include_usage":true}}`: "",
		`{"stream":false}`:                                        "",
		`stream`:                                                  "",
	} {
		if got := string(usage.AskFor([]byte(body))); got != want {
			t.Errorf("%s: got %s", body, got)
		}
	}
}

func TestWithholdTakesOutOnlyTheUsageEvent(t *testing.T) {
	kept := []string{`{"choices":[],"prompt_filter_results":[]}`, `{"choices":[{"delta":{"content":"` + strings.Repeat("x", 50_000) + `"}}],"usage":{}}`, "[DONE]"}
	sent := stream(kept[0], kept[1], `{"choices":[],"usage":{"out":7}}`, kept[2])
	if err := iotest.TestReader(usage.Withhold(iotest.HalfReader(strings.NewReader(sent))), []byte(stream(kept...))); err != nil {
		t.Errorf("%.300v", err)
	}
}

func TestWithholdPassesAnEventOnBeforeTheNextArrives(t *testing.T) {
	first := stream(`{"choices":[{}]}`)
	neverEnds, _ := io.Pipe()
	got := make([]byte, 100)
	n, err := usage.Withhold(io.MultiReader(strings.NewReader(first), neverEnds)).Read(got)
	if string(got[:n]) != first || err != nil {
		t.Errorf("got %q and %v", got[:n], err)
	}
}
