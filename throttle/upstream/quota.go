package upstream

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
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
	// Used stands in for Remaining. Its header gives what is used, or that and the limit, as in "32/40" or "api-usage=18/5000".
	Used string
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
		if q, ok := names.readFrom(header, now); ok {
			quotas = withLeast(quotas, q)
		}
	}
	return quotas
}

// withLeast adds an allowance. Of two for one unit, it keeps the one with less left.
func withLeast(all []Allowance, q Allowance) []Allowance {
	i := slices.IndexFunc(all, func(other Allowance) bool { return other.Unit == q.Unit })
	if i < 0 {
		return append(all, q)
	}
	if q.Remaining < all[i].Remaining || q.Remaining == all[i].Remaining && q.Reset > all[i].Reset {
		all[i] = q
	}
	return all
}

var usedOfLimit = regexp.MustCompile(`(\d+)(?:\s*/\s*(\d+))?`)

func (h QuotaHeaders) readFrom(header http.Header, now time.Time) (Allowance, bool) {
	size, remaining := header.Get(h.Limit), header.Get(h.Remaining)
	if found := usedOfLimit.FindStringSubmatch(header.Get(h.Used)); found != nil {
		size = cmp.Or(found[2], size)
		if count(size) > 0 {
			remaining = strconv.FormatInt(max(count(size)-count(found[1]), 0), 10)
		}
	}
	return h.read(size, remaining, header.Get(h.Reset), now)
}

// shopify gives what is used of a bucket that empties in 20 seconds.
var shopify = QuotaHeaders{Unit: limit.UnitRequests, Used: "X-Shopify-Shop-Api-Call-Limit", Refills: true, Period: 20 * time.Second}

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
	consider := func(size, remaining, reset string) {
		if q, ok := (QuotaHeaders{Unit: limit.UnitRequests}).read(size, remaining, reset, now); ok {
			least = withLeast(least, q)
		}
	}
	for _, prefix := range []string{"Ratelimit-", "X-Ratelimit-", "X-Rate-Limit-"} {
		if remaining := header.Get(prefix + "Remaining"); remaining != "" {
			consider(header.Get(prefix+"Limit"), remaining, cmp.Or(header.Get(prefix+"Reset-After"), header.Get(prefix+"Reset")))
		}
	}
	if field := strings.Join(header.Values("Ratelimit"), ","); field != "" && len(field) < 4096 {
		field = quoted.ReplaceAllString(field, `""`)
		p := parameters(field)
		consider(p["limit"], p["remaining"], p["reset"])
		for item := range strings.SplitSeq(field, ",") {
			p = parameters(item)
			consider("", p["r"], p["t"])
		}
	}
	if q, ok := shopify.readFrom(header, now); ok {
		least = withLeast(least, q)
	}
	return least
}
