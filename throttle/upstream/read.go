package upstream

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/errorcode"
)

// Reply is what a [Dialect] reads from a response.
type Reply struct {
	Class  Class
	Reason string
	// Wait is the time that the API asked for, or 0.
	Wait       time.Duration
	Allowances []Allowance
	// Quota is the name of the quota that the call drew on, if the reply gives one.
	Quota string
	// Down is set if the API itself failed, as with any 5xx. That says nothing of its rate.
	Down bool
}

// Anthropic's and Groq's ways to say that they have no capacity.
const (
	statusOverloaded = 529
	statusFlexFull   = 498
)

// Read classifies a response. Values that are malformed, negative, past or absurd are ignored.
func (d Dialect) Read(status int, header http.Header, body []byte) Reply {
	return d.read(heard{status: status, header: header, body: body})
}

// readHeader reads what a reply says of the quota, and takes the reply for a success.
func (d Dialect) readHeader(header http.Header) Reply {
	reply := Reply{Class: Accepted, Allowances: d.quotas(header, replyTime(header))}
	for _, name := range d.QuotaName {
		reply.Quota = cmp.Or(reply.Quota, header.Get(name))
	}
	return reply
}

func (d Dialect) read(h heard) Reply {
	reply, now, heading := d.readHeader(h.header), replyTime(h.header), fmt.Sprintf("HTTP %d", h.status)
	if h.status/100 == 2 {
		heading += " with an error"
	}
	if h.status/100 == 2 && isStream(h.header) {
		h.event, h.body = lastEvent(h.body)
	}
	var rule Rule
	if own := d.firstRule(h); own != nil {
		rule, reply.Down = *own, own.Class == Transient && isServerFault(h.status)
		h.body = unwrap(h.body[:min(len(h.body), maxErrorBytes)])
	} else {
		rule, h = d.usualRule(h, now)
		reply.Down = (rule.Class == Transient || rule.Class == SlowDown) && isServerFault(h.status)
	}
	if rule.Class == Accepted {
		return reply
	}
	reply.Class, reply.Wait = rule.Class, d.wait(h.header, h.body, now)
	reply.Reason = strings.TrimSuffix(heading+": "+reasonOf(rule, h), ": ")
	for i, a := range reply.Allowances {
		if reply.Wait > 0 && a.Remaining == 0 && !a.Refills {
			reply.Allowances[i].Reset = reply.Wait // Retry-After wins
		}
	}
	if rule.Midnight != nil {
		year, month, day := now.In(rule.Midnight).Date()
		reply.Wait = time.Date(year, month, day+1, 0, 0, 0, 0, rule.Midnight).Sub(now)
	}
	reply.Wait = cmp.Or(reply.Wait, waitForReset(reply.Allowances, rule.Wait))
	return reply
}

func isServerFault(status int) bool {
	return status >= 500 || status == http.StatusRequestTimeout || status == statusFlexFull
}

// firstRule returns the rule of WithRules that matches a reply, or nil.
func (d Dialect) firstRule(h heard) *Rule {
	if len(d.first) == 0 {
		return nil
	}
	if rule := firstMatch(d.first, h); rule != nil {
		return rule
	}
	h.body = unwrap(h.body)
	return firstMatch(d.first, h)
}

// usualRule classifies a reply by the dialect's own rules. It also returns the error: that
// which a 2xx hides has its own body, and the status that stands for it.
func (d Dialect) usualRule(h heard, now time.Time) (Rule, heard) {
	switch {
	case h.status == http.StatusNotModified:
		return Rule{Class: Accepted}, h
	case h.status/100 == 2:
		var found Rule
		if found, h = d.hidden(h); found.Class != 0 {
			return found, h
		}
	default:
		h.body = unwrap(h.body[:min(len(h.body), maxErrorBytes)])
	}
	standard := standardRule(h.status, d.wait(h.header, h.body, now) > 0)
	rule := *cmp.Or(firstMatch(d.Rules, h), &standard)
	rule.Class = cmp.Or(rule.Class, standard.Class)
	return rule, h
}

var ofMoney = regexp.MustCompile(`(?i)quota|credit|balance|billing|payment`)

// reasonOf words a bad reply. One that stops calls for long has the provider's own code.
func reasonOf(rule Rule, h heard) string {
	reason := rule.Reason
	if reason == "" && h.status/100 != 2 {
		reason = http.StatusText(h.status)
	}
	if rule.Class != Blocked && rule.Class != QuotaSpent {
		return reason
	}
	code := errorcode.Of(h.status, h.body, rule.Field)
	if reason == keyRefused && ofMoney.MatchString(code) {
		reason = noCredit
	}
	if strings.Contains(reason, code) {
		return reason
	}
	return strings.TrimSpace(reason + " (" + code + ")")
}
