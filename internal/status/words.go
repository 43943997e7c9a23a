package status

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/throttle"
)

const (
	allCalls     = "all calls"
	noWorker     = "a worker: no worker serves its tasks"
	furtherTries = "further tries, after "
)

// isOfAPI reports whether what binds is something that the API's replies have taught.
func isOfAPI(binding string) bool {
	return binding == limit.Cooldown || binding == script.BindsLearnedRate || strings.HasPrefix(binding, "@reported-")
}

// Cause words what binds: a limit's name, or one of the limiter's own causes.
func Cause(binding string) string {
	if unit, ok := strings.CutPrefix(binding, "@reported-"); ok {
		return "the " + unit + " that the API says are left"
	}
	switch binding {
	case limit.Paused:
		return "a pause"
	case limit.Cooldown:
		return "a cooldown"
	case limit.Down:
		return "the API, which is down"
	case limit.Handlers:
		return "a free handler"
	case limit.Pool:
		return "the quota of the pool's members"
	case limit.TenantPaused:
		return "the pause of its tenant"
	case script.BindsLearnedRate:
		return "the pace that the API accepts"
	case script.BindsLine, "":
		return "the tasks ahead"
	case limit.Outage:
		return "Redis"
	}
	return "the limit " + binding
}

// Stoppage words a pause, hold, outage or cooldown, or is empty if there is none.
func Stoppage(s limit.Status) string {
	if s.Paused {
		return strings.TrimSuffix("a pause: "+Printable(s.PauseReason), ": ")
	}
	if stop := s.Stopped(); stop != nil {
		if member := stop.Shared["member"]; member != "" {
			return fmt.Sprintf("a member, since all are out; %s waits on %s", member, StopWords(*stop))
		}
		return StopWords(*stop)
	}
	for _, gate := range s.Gates {
		if gate.Cooldown > 0 && gate.Tenant == "" {
			whose := strings.TrimSuffix(" for "+Printable(gate.Value), " for ")
			return fmt.Sprintf("a cooldown of %s%s: %s", Duration(gate.Cooldown.Seconds()), whose, Printable(gate.Reason))
		}
	}
	return ""
}

// Count is such as "1 row" or "2 rows".
func Count[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprint(n, " ", noun, "s")
}

// StopWords says what a scope waits for.
func StopWords(stop limit.Stop) string {
	if stop.Kind == limit.StopDown {
		return fmt.Sprintf("the API, down for %s: %s", Duration(stop.Age.Seconds()), Printable(stop.Reason))
	}
	return "a hold: " + Printable(stop.Reason)
}

// scopeWords names the calls of a scope, such as "model m, route /v1/chat".
func scopeWords(shared map[string]string) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(shared)) {
		parts = append(parts, name+" "+Printable(shared[name]))
	}
	return cmp.Or(strings.Join(parts, ", "), allCalls)
}

func stateWords(state string) string { return strings.ReplaceAll(state, "_", " ") }

// Duration writes seconds no more finely than a reader cares about.
func Duration(seconds float64) string {
	d := time.Duration(min(seconds, limit.Forever.Seconds()) * float64(time.Second))
	switch {
	case d < 10*time.Second:
		return d.Round(100 * time.Millisecond).String()
	case d < time.Hour:
		return d.Round(time.Second).String()
	case d < 72*time.Hour:
		return strings.TrimSuffix(d.Round(time.Minute).String(), "0s")
	}
	return fmt.Sprintf("%.1f days", d.Hours()/24)
}

// Printable quotes text that could otherwise break a line or steer a terminal.
func Printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }) {
		return strconv.Quote(text)
	}
	return text
}

// Quota words a limit's numbers as a config would.
func Quota(l limit.Limit, q limit.Quota) string {
	rate := throttle.Rate{N: q.Amount, Period: q.Period}.String()
	if l.Unit == limit.UnitSpend {
		return throttle.Budget{Amount: throttle.Money(q.Amount), Period: q.Period}.String()
	} else if l.Unit != limit.UnitRequests {
		rate = strings.Replace(rate, "/", " "+l.Unit+"/", 1)
	}
	switch l.Kind {
	case limit.KindSlots:
		return fmt.Sprintf("%d in flight", q.Burst)
	case limit.KindSliding, limit.KindFixed:
		return rate + ", " + l.Kind + " window"
	case limit.KindLeaky:
		return rate + ", evenly spaced"
	}
	return fmt.Sprintf("%s, burst %d", rate, q.Burst)
}
