package script

import (
	"regexp"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/timers"
)

// Units with a meaning of their own. Redis stores these spellings.
const (
	// UnitSlots counts calls in flight.
	UnitSlots = "~"
	// UnitSpend is money, in billionths.
	UnitSpend = "$"
)

const (
	// ShortLeasePrefix opens the ID of a call whose slots have a short lease.
	ShortLeasePrefix = "~"
	// GatewayClassSuffix ends the name of a class of a gateway's callers.
	GatewayClassSuffix = "~"
)

// The kinds of bad reply. Redis stores these spellings; feedback.Kind says what each means.
const (
	RateLimited = "pace"
	QuotaSpent  = "wait"
	Blocked     = "hold"
	Down        = "down"
	Overloaded  = "busy"
)

// What a probe names as its limit when something other than a limit binds.
const (
	BindsPause       = "@paused"
	BindsTenantPause = "@tenant-paused"
	BindsCooldown    = "@cooldown"
	BindsDown        = "@down"
	BindsLearnedRate = "@pace"
	BindsLine        = "@line"
)

// luaConstants has what the Lua files share with Go. Each name is replaced by its
// value in the script's source, since a Lua function can use only 60 outer variables.
var luaConstants = map[string]string{
	"ADMITTED": luaVerdict(Admitted), "DENIED": luaVerdict(Denied), "TOO_LARGE": luaVerdict(TooLarge),
	"OVERFLOW": luaVerdict(Overflow), "TASK_FAULT": luaVerdict(TaskFault), "SPENT": luaVerdict(Spent),

	"SLOTS": strconv.Quote(UnitSlots), "MONEY": strconv.Quote(UnitSpend),
	"SHORT_LEASE_PREFIX": strconv.Quote(ShortLeasePrefix), "GATEWAY_CLASS_SUFFIX": strconv.Quote(GatewayClassSuffix),

	"RATE_LIMITED": strconv.Quote(RateLimited), "QUOTA_SPENT": strconv.Quote(QuotaSpent), "BLOCKED": strconv.Quote(Blocked),
	"DOWN": strconv.Quote(Down), "OVERLOADED": strconv.Quote(Overloaded),

	"BINDS_PAUSE": strconv.Quote(BindsPause), "BINDS_TENANT_PAUSE": strconv.Quote(BindsTenantPause),
	"BINDS_COOLDOWN": strconv.Quote(BindsCooldown), "BINDS_DOWN": strconv.Quote(BindsDown),
	"BINDS_LEARNED_RATE": strconv.Quote(BindsLearnedRate), "BINDS_LINE": strconv.Quote(BindsLine),

	"SECOND": luaTime(time.Second), "NEVER": luaTime(Forever),
	"HORIZON": luaTime(timers.Horizon), "PULL_LEAD": luaTime(timers.PullLead), "PULL_EVERY": luaTime(timers.PullEvery),
	"OFFER_LASTS": luaTime(timers.OfferLasts), "PULLER_GONE": luaTime(timers.PullerGone), "UNSERVED_AFTER": luaTime(timers.Unserved),
	"BLAME_EVERY": luaTime(timers.BlameEvery), "DEADLINE_LEAD": luaTime(timers.DeadlineLead),
	"JOURNAL_FROM": luaTime(timers.JournalFrom), "SHORT_SLOT_LEASE": luaTime(timers.ShortSlotLease),
}

func luaVerdict(v Verdict) string { return strconv.FormatInt(int64(v), 10) }

func luaTime(d time.Duration) string { return strconv.FormatInt(d.Microseconds(), 10) }

var upperCaseName = regexp.MustCompile(`\b[A-Z][A-Z_]+\b`)

func withConstants(source string) string {
	return upperCaseName.ReplaceAllStringFunc(source, func(name string) string {
		if value, shared := luaConstants[name]; shared {
			return value
		}
		return name
	})
}
