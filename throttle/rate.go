package throttle

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/limit"
)

// Periods that package time lacks. To a [FixedWindow] they are the calendar's
// day and month; to the other algorithms a month is 30 days.
const (
	Day   = 24 * time.Hour
	Month = 30 * Day
)

// Rate is N units in each Period. N is at most 10¹², and Period is between a
// millisecond and 366 days.
type Rate struct {
	N      int64
	Period time.Duration
}

// PerSecond returns the rate of n a second.
func PerSecond(n int64) Rate { return Rate{n, time.Second} }

// PerMinute returns the rate of n a minute.
func PerMinute(n int64) Rate { return Rate{n, time.Minute} }

// periods runs from the longest to the shortest. The first name is the usual one.
var periods = []struct {
	length time.Duration
	names  string
}{
	{Month, "month months mo"},
	{7 * Day, "week weeks w"},
	{Day, "day days d"},
	{time.Hour, "h hour hours hr"},
	{time.Minute, "min minute minutes mins m"},
	{time.Second, "s second seconds sec secs"},
	{time.Millisecond, "ms"},
}

var rateSyntax = regexp.MustCompile(`^\s*(-?\d+)\s*/\s*(\d*)\s*([a-zA-Z]+)\s*$`)

// ParseRate reads N/PERIOD, where the period is ms, s, min, h, day, week or
// month, with an optional count: "2/s", "100/2s", "10000/day".
func ParseRate(text string) (Rate, error) {
	parts := rateSyntax.FindStringSubmatch(text)
	if parts == nil {
		return Rate{}, fmt.Errorf("%.60q is not a rate: write a whole number and a period, such as 500/min, or 1/2s for half a call a second", text)
	}
	// A number that is out of range becomes the largest, and fails below.
	n, _ := strconv.ParseInt(parts[1], 10, 64)
	count := int64(1)
	if parts[2] != "" {
		count, _ = strconv.ParseInt(parts[2], 10, 64)
	}
	for _, p := range periods {
		if strings.Contains(" "+p.names+" ", " "+strings.ToLower(parts[3])+" ") {
			r := Rate{n, time.Duration(min(count, int64(limit.Forever/p.length))) * p.length}
			if problem := r.problem(); problem != "" {
				return Rate{}, fmt.Errorf("%.60q: %s", text, problem)
			}
			return r, nil
		}
	}
	return Rate{}, fmt.Errorf("%.60q has no known period: use ms, s, min, h, day, week or month", text)
}

func (r Rate) problem() string {
	switch {
	case r.N < 1 || r.N > limit.MaxUnits:
		return fmt.Sprintf("the amount must be between 1 and %d", int64(limit.MaxUnits))
	case r.Period < time.Millisecond || r.Period > 366*Day:
		return "the period must be between 1ms and 366 days"
	}
	return ""
}

// String writes the rate as [ParseRate] reads it.
func (r Rate) String() string {
	for _, p := range periods {
		name, _, _ := strings.Cut(p.names, " ")
		if r.Period == p.length {
			return fmt.Sprintf("%d/%s", r.N, name)
		}
		if r.Period > 0 && r.Period%p.length == 0 {
			return fmt.Sprintf("%d/%d%s", r.N, r.Period/p.length, name)
		}
	}
	return fmt.Sprintf("%d/%s", r.N, r.Period)
}
