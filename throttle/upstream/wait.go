package upstream

import (
	"cmp"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

const (
	// absurd is the wait past which a value is taken to be a mistake.
	absurd = 48 * time.Hour
	// maxErrorBytes is how much of an error's body is read.
	maxErrorBytes = 64 << 10
)

// replyTime is now on the API's clock. Date has whole seconds, so ours is kept
// unless the two clearly differ.
func replyTime(header http.Header) time.Time {
	now := time.Now()
	if date, err := http.ParseTime(header.Get("Date")); err == nil && now.Sub(date).Abs() > 2*time.Second {
		return date
	}
	return now
}

var tryAgainIn = regexp.MustCompile(`(?i)try again in ([0-9][0-9.hms]*[hms])`)

func (d Dialect) wait(header http.Header, body []byte, now time.Time) time.Duration {
	var inMessage time.Duration
	if found := tryAgainIn.FindSubmatch(body); found != nil {
		inMessage = parseWait(string(found[1]), now)
	}
	return cmp.Or(
		parseWait(header.Get("Retry-After-Ms")+"ms", now),
		parseWait(header.Get("Retry-After"), now),
		parseWait(gjson.GetBytes(body, d.WaitField).String(), now),
		inMessage,
	)
}

// parseWait reads seconds, a duration such as "6m0s", or a moment: a Unix time
// in seconds or milliseconds, RFC 3339 or an HTTP date. It returns 0 for
// anything else, and for a wait that is past or absurd.
func parseWait(text string, now time.Time) time.Duration {
	wait, _ := parseTime(text, now)
	if wait < 0 || wait > absurd {
		return 0
	}
	return wait
}

// parseTime also reports whether the text is a moment given in whole seconds.
func parseTime(text string, now time.Time) (wait time.Duration, coarse bool) {
	text = strings.TrimSpace(text)
	if n, err := strconv.ParseFloat(text, 64); err == nil {
		switch {
		case !(n >= 0 && n < 1e13):
			return -1, false
		case n >= 1e12:
			return time.UnixMilli(int64(n)).Sub(now), false
		case n >= 1e9:
			return time.UnixMilli(int64(n * 1000)).Sub(now), false
		}
		return time.Duration(n * float64(time.Second)), false
	}
	if d, err := time.ParseDuration(text); err == nil {
		return d, false
	}
	if at, err := time.Parse(time.RFC3339, text); err == nil {
		return at.Sub(now), at.Nanosecond() == 0
	}
	if at, err := http.ParseTime(text); err == nil {
		return at.Sub(now), true
	}
	return -1, false
}

// waitForReset is the wait that spent windows imply. A quota that refills is
// left out: its reset is when it is full, not when the next call may go. usual is the wait if no reset is known.
func waitForReset(quotas []Allowance, usual time.Duration) (wait time.Duration) {
	for _, q := range quotas {
		if q.Remaining == 0 && !q.Refills {
			wait = max(wait, q.Reset)
		}
	}
	if wait == 0 || wait == assumedReset {
		return max(wait, usual)
	}
	return wait
}
