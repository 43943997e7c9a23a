package upstream

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/route"
	"github.com/sluice/sluice/throttle"
)

// Class is what a reply means for the call and for the fleet.
type Class int

// The classes of reply.
const (
	// Accepted is a success.
	Accepted Class = iota + 1
	// Failed is a fault of the request, which no retry will mend.
	Failed
	// Transient is a fault that a retry may mend. It counts as an attempt, unless the API is down.
	Transient
	// SlowDown starts a cooldown, and lowers the fleet's rate.
	SlowDown
	// QuotaSpent starts a cooldown until a long quota resets, for up to 25 hours.
	QuotaSpent
	// Blocked holds the calls that are like it, but for trials: the key or the credit is gone.
	Blocked
)

func (c Class) String() string {
	names := []string{"accepted", "failed", "transient", "slow down", "quota spent", "blocked"}
	if c < Accepted || c > Blocked {
		return fmt.Sprintf("Class(%d)", int(c))
	}
	return names[c-Accepted]
}

// Dialect says how one provider's replies are read. The zero value knows RFC
// 9110's statuses and Retry-After. To add a provider, change a copy of the
// nearest one.
type Dialect struct {
	// Rules classify replies that are not 2xx. The first that matches counts.
	// With none, 429 is SlowDown, as is 503 with a wait; 401 and 402 are Blocked;
	// 408 and 5xx are Transient; and the rest are Failed.
	Rules []Rule
	// Hidden finds errors in a 2xx: in a body of up to 64 KiB, or in a stream's last
	// event. With no Class, one is read as Rules would read the error's own code or
	// type. A stream that ends in an error event needs no rule.
	Hidden []Rule
	// WaitField is a gjson path to a wait in the body, in seconds or like "34s".
	WaitField string
	// Quotas are the headers that say what is left. With none, the IETF and
	// other common forms are read.
	Quotas []QuotaHeaders
	// QuotaName lists headers that name the quota which a call drew on. Each is then its own.
	QuotaName []string
	// PerModel is set if each model has its own quota, and ModelInPath if the path
	// names the model, whatever the body says.
	PerModel, ModelInPath bool
	// Estimate returns the cost that the provider charges for a JSON body on
	// arrival. It may be nil.
	Estimate func(body []byte) throttle.Cost
	// Usage says where replies give the actual cost.
	Usage Usage
	// BasePath is the path under which the routes are; see [Dialect.WithRoutes].
	BasePath string

	routes route.Table
	// free names those of the routes that cost no money and no tokens.
	free []string
	// freeRoutes are the ends of the paths that cost no money. countingRoutes cost no tokens either.
	freeRoutes, countingRoutes []string
	// hidesUsage reports whether a stream from a URL has its usage only on request. It is nil for never.
	hidesUsage func(*url.URL) bool
}

// Rule classifies the replies that meet all of its conditions.
type Rule struct {
	// Statuses is empty for any.
	Statuses []int
	// Header must be present, with the value Equals if that is set.
	Header, Equals string
	// Field is a gjson path into the body, whose value must contain Contains in any case.
	Field, Contains string
	// Unless lists gjson paths of which the body must have none, such as that of an answer.
	Unless []string
	// Event is the name that a stream's last event must have. It is for [Dialect.Hidden].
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
	now := replyTime(header)
	reply := Reply{Class: Accepted, Allowances: d.quotas(header, now)}
	for _, name := range d.QuotaName {
		reply.Quota = cmp.Or(reply.Quota, header.Get(name))
	}
	var found Rule
	heading := fmt.Sprintf("HTTP %d", status)
	switch {
	case status == http.StatusNotModified:
		return reply
	case status/100 == 2:
		found, body, status = d.hidden(status, header, body)
		if status == 0 {
			return reply
		}
		heading += " with an error"
	default:
		body = unwrap(body[:min(len(body), maxErrorBytes)])
	}
	reply.Wait = d.wait(header, body, now)
	rule := standardRule(status, reply.Wait > 0)
	if i := slices.IndexFunc(d.Rules, func(r Rule) bool { return r.matches(status, header, body) }); found.Class != 0 {
		rule = found
	} else if i >= 0 {
		standard := rule.Class
		rule = d.Rules[i]
		rule.Class = cmp.Or(rule.Class, standard)
	}
	reply.Class = rule.Class
	reply.Down = (status >= 500 || status == http.StatusRequestTimeout || status == statusFlexFull) && (rule.Class == Transient || rule.Class == SlowDown)
	reply.Reason = strings.TrimSuffix(heading+": "+cmp.Or(rule.Reason, http.StatusText(status)), ": ")
	for i, a := range reply.Allowances {
		if reply.Wait > 0 && a.Remaining == 0 && !a.Refills {
			reply.Allowances[i].Reset = reply.Wait // Retry-After wins
		}
	}
	if rule.Midnight != nil {
		year, month, day := now.In(rule.Midnight).Date()
		reply.Wait = time.Date(year, month, day+1, 0, 0, 0, 0, rule.Midnight).Sub(now)
	}
	reply.Wait = cmp.Or(reply.Wait, waitForReset(reply.Allowances), rule.Wait)
	return reply
}

func (r Rule) matches(status int, header http.Header, body []byte) bool {
	text := header.Get(r.Header)
	if len(r.Statuses) > 0 && !slices.Contains(r.Statuses, status) || r.Header != "" && text == "" {
		return false
	}
	if r.Equals != "" && !strings.EqualFold(text, r.Equals) {
		return false
	}
	if slices.ContainsFunc(r.Unless, func(path string) bool { return gjson.GetBytes(body, path).Type != gjson.Null }) {
		return false
	}
	value := gjson.GetBytes(body, r.Field)
	return r.Field == "" || value.Type != gjson.Null && strings.Contains(strings.ToLower(value.String()), strings.ToLower(r.Contains))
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
