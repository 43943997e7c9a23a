package throttle

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/internal/limit"
)

// FixedWindow admits at most N in each window of the clock or the calendar, in
// [Limit.Location]. Days are 23 or 25 hours long when the clocks change, and
// weeks begin on Monday.
const FixedWindow Algorithm = "fixed-window"

var fixedWindow = algorithm{
	options: []string{"timezone"},
	compile: func(l Limit, out *limit.Limit) *PolicyError {
		out.Kind, out.Zone = limit.KindFixed, &limit.Zone{Location: cmp.Or(l.Location, time.UTC)}
		if l.Rate.Period > Month && l.Rate.Period%Month == 0 {
			return invalid("rate", "a fixed window can be one calendar month, but not several")
		}
		return nil
	},
}
