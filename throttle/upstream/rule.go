package upstream

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// Rule classifies the replies that meet all of its conditions. It compares text without regard to case.
type Rule struct {
	// Statuses is empty for any.
	Statuses []int
	// Header must be present, with the value Equals if that is set.
	Header, Equals string
	// Field is a gjson path into the body, whose value must be present and contain Contains.
	// With no Field, that is looked for in the Header or else in the whole body.
	Field, Contains string
	// Values, if set, must have the value of the Field, or else of the Header. Of a list, one item will do.
	Values []string
	// Unless lists gjson paths of which the body must have none, such as that of an answer.
	Unless []string
	// Event is the name that a stream's last event must have.
	Event string

	// Class defaults to what the status alone would give.
	Class Class
	// Reason is shown in the log and the status. It is fixed text, because a
	// provider's own words may quote the key.
	Reason string
	// Wait is the wait if the reply names none.
	Wait time.Duration
	// Midnight, if set, waits for the next midnight there, whatever the reply says.
	Midnight *time.Location
}

// WithRules returns the dialect with rules that are tried in order before its own, on a reply of
// any status. They see a 2xx's JSON of up to 16 MiB, or a stream's last event. Each needs a Class.
func (d Dialect) WithRules(rules ...Rule) Dialect {
	d.first = slices.Concat(rules, d.first)
	return d
}

// heard is a reply as rules see it.
type heard struct {
	status int
	header http.Header
	// body is a stream's last event, and event is its name.
	body  []byte
	event string
	// unread is set if the body was too large to keep.
	unread bool
}

func (r Rule) matches(h heard) bool {
	return r.matchesHead(h) && (!r.readsBody() || !h.unread && r.matchesBody(h))
}

func (r Rule) readsBody() bool {
	return r.Field != "" || r.Event != "" || len(r.Unless) > 0 || r.Contains != "" && r.Header == ""
}

func (r Rule) matchesHead(h heard) bool {
	text := h.header.Get(r.Header)
	switch {
	case len(r.Statuses) > 0 && !slices.Contains(r.Statuses, h.status):
		return false
	case r.Header == "":
		return r.Equals == ""
	case text == "" || r.Equals != "" && !strings.EqualFold(text, r.Equals):
		return false
	}
	return r.Field != "" || r.accepts(gjson.Result{Type: gjson.String, Str: text})
}

func (r Rule) matchesBody(h heard) bool {
	has := func(path string) bool { return isPresent(gjson.GetBytes(h.body, path)) }
	switch {
	case r.Event != "" && r.Event != h.event || slices.ContainsFunc(r.Unless, has):
		return false
	case r.Field != "":
		value := gjson.GetBytes(h.body, r.Field)
		return isPresent(value) && (value.Raw != "[]" || r.Contains != "") && r.accepts(value)
	}
	return r.Header != "" || containsFold(string(h.body), r.Contains)
}

func isPresent(value gjson.Result) bool { return value.Type != gjson.Null }

func (r Rule) accepts(value gjson.Result) bool {
	isListed := func(item gjson.Result) bool {
		return slices.ContainsFunc(r.Values, func(wanted string) bool { return isEqual(item, wanted) })
	}
	return containsFold(value.String(), r.Contains) && (len(r.Values) == 0 || slices.ContainsFunc(value.Array(), isListed))
}

func isEqual(value gjson.Result, wanted string) bool {
	number, err := strconv.ParseFloat(wanted, 64)
	return strings.EqualFold(value.String(), wanted) || value.Type == gjson.Number && err == nil && value.Num == number
}

func containsFold(text, part string) bool {
	return part == "" || strings.Contains(strings.ToLower(text), strings.ToLower(part))
}

// firstMatch returns the first of some rules that matches a reply, or nil.
func firstMatch(rules []Rule, h heard) *Rule {
	for i := range rules {
		r := &rules[i]
		// A reply that is too large to read is most likely the answer that such a rule looks for.
		if r.matches(h) || h.unread && r.Class == Accepted && r.matchesHead(h) {
			return r
		}
	}
	return nil
}

// looksIntoAnswers reports whether a rule of WithRules may find something in the body of a reply with a good status.
func (d Dialect) looksIntoAnswers(h heard) bool {
	return slices.ContainsFunc(d.first, func(r Rule) bool { return r.matchesHead(h) })
}

func standardRule(status int, namesWait bool) Rule {
	switch {
	case status == http.StatusTooManyRequests, status == http.StatusServiceUnavailable && namesWait:
		return Rule{Class: SlowDown}
	case status == http.StatusUnauthorized:
		return Rule{Class: Blocked, Reason: keyRefused}
	case status == http.StatusPaymentRequired:
		return Rule{Class: Blocked, Reason: noCredit}
	case status == http.StatusRequestTimeout, status >= 500:
		return Rule{Class: Transient}
	}
	return Rule{Class: Failed}
}
