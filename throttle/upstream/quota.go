package upstream

import (
	"cmp"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/limit"
)

// QuotaHeaders names the headers that give one unit's quota.
type QuotaHeaders struct {
	Unit                    string
	Limit, Remaining, Reset string
	// Refills is set if the quota comes back steadily, so that Reset is when it
	// is full. Otherwise it comes back all at once, at Reset.
	Refills bool
	// Period, if known, is how long the whole quota takes to refill.
	Period time.Duration
	// RoundedTo is set if Remaining is rounded to the nearest multiple of it.
	RoundedTo int64
}

// Allowance is what a reply says is left of one unit.
type Allowance struct {
	Unit      string
	Remaining int64
	// Limit is 0 if the reply does not say.
	Limit   int64
	Reset   time.Duration
	Refills bool
}

func (d Dialect) quotas(header http.Header, now time.Time) []Allowance {
	if len(d.Quotas) == 0 {
		return commonQuota(header, now)
	}
	var quotas []Allowance
	for _, names := range d.Quotas {
		if q, ok := names.read(header.Get(names.Limit), header.Get(names.Remaining), header.Get(names.Reset), now); ok {
			quotas = append(quotas, q)
		}
	}
	return quotas
}

// count reads a whole number, or gives -1. The first IETF drafts follow the
// limit with its policies.
func count(text string) int64 {
	if end := strings.IndexAny(text, ",;"); end >= 0 {
		text = text[:end]
	}
	n, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || !(n >= 0 && n <= limit.MaxUnits) {
		return -1
	}
	return int64(n)
}

// assumedReset is how long a count is believed if its reply names no reset.
const assumedReset = time.Second

func (h QuotaHeaders) read(size, remaining, reset string, now time.Time) (Allowance, bool) {
	q := Allowance{Unit: h.Unit, Remaining: count(remaining), Limit: max(count(size), 0)}
	if q.Remaining < 0 || count(size) == 0 {
		return q, false
	}
	q.Remaining = max(q.Remaining-h.RoundedTo/2, 0)
	q.Refills = h.Refills && q.Limit > q.Remaining
	wait, coarse := parseTime(reset, now)
	switch {
	case reset == "" && q.Refills && h.Period > 0:
		wait = h.Period
	case reset == "":
		q.Refills, wait = false, assumedReset
	case coarse && q.Refills:
		wait += time.Second
	}
	if q.Refills && h.Period > 0 {
		wait = min(wait, time.Duration(float64(h.Period)*float64(q.Limit-q.Remaining)/float64(q.Limit)))
	}
	q.Reset = wait
	return q, wait > 0 && wait <= absurd
}

var (
	quoted    = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	parameter = regexp.MustCompile(`(?:^|[,;])\s*([a-z]+)=([^,;]*)`)
)

func parameters(text string) map[string]string {
	found := map[string]string{}
	for _, pair := range parameter.FindAllStringSubmatch(text, 16) {
		found[pair[1]] = pair[2]
	}
	return found
}

// commonQuota reads every common form, and keeps the quota with the least left.
func commonQuota(header http.Header, now time.Time) []Allowance {
	var least []Allowance
	consider := func(h QuotaHeaders, size, remaining, reset string) {
		h.Unit = limit.UnitRequests
		q, ok := h.read(size, remaining, reset, now)
		if ok && (least == nil || q.Remaining < least[0].Remaining || q.Remaining == least[0].Remaining && q.Reset > least[0].Reset) {
			least = []Allowance{q}
		}
	}
	for _, prefix := range []string{"Ratelimit-", "X-Ratelimit-", "X-Rate-Limit-"} {
		if remaining := header.Get(prefix + "Remaining"); remaining != "" {
			consider(QuotaHeaders{}, header.Get(prefix+"Limit"), remaining, cmp.Or(header.Get(prefix+"Reset-After"), header.Get(prefix+"Reset")))
		}
	}
	if field := strings.Join(header.Values("Ratelimit"), ","); field != "" && len(field) < 4096 {
		field = quoted.ReplaceAllString(field, `""`)
		p := parameters(field)
		consider(QuotaHeaders{}, p["limit"], p["remaining"], p["reset"])
		for item := range strings.SplitSeq(field, ",") {
			p = parameters(item)
			consider(QuotaHeaders{}, "", p["r"], p["t"])
		}
	}
	// Shopify gives what is used of a bucket that empties in 20 seconds.
	if used, size, ok := strings.Cut(header.Get("X-Shopify-Shop-Api-Call-Limit"), "/"); ok && count(used) >= 0 {
		consider(QuotaHeaders{Refills: true, Period: 20 * time.Second}, size, strconv.FormatInt(count(size)-count(used), 10), "20")
	}
	return least
}
