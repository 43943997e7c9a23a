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
	// UnitBaseCost is what a call is taken to cost apart from its answer, if its process dies. No limit counts it.
	UnitBaseCost = "$base"
	// UnitAnswerCost is what an answer of UsualAnswer tokens adds to that.
	UnitAnswerCost = "$answer"
)

// UsualAnswer is the output tokens that a model's answers are taken to have, until one has been seen.
const UsualAnswer = 1000

const (
	// ShortLeasePrefix opens the ID of a call whose slots have a short lease.
	ShortLeasePrefix = "~"
	// GatewayClassSuffix ends the name of a class of a gateway's callers.
	GatewayClassSuffix = "~"
	// OwnCredential is the mark of a credential that is one tenant's own, whichever token that has at the time.
	OwnCredential = "~"
	// OwnHostCredential is OwnCredential for a tenant that also calls a host of its own.
	OwnHostCredential = "~host"
)

// The kinds of bad reply. Redis stores these spellings; feedback.Kind says what each means.
const (
	RateLimited  = "pace"
	QuotaSpent   = "wait"
	Blocked      = "hold"
	Down         = "down"
	Overloaded   = "busy"
	NoCredential = "credential"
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
	"ADMITTED": luaNumber(Admitted), "DENIED": luaNumber(Denied), "TOO_LARGE": luaNumber(TooLarge),
	"OVERFLOW": luaNumber(Overflow), "TASK_FAULT": luaNumber(TaskFault), "SPENT": luaNumber(Spent),

	"USED": luaNumber(Used), "CANCELLED": luaNumber(Cancelled), "REFUNDED": luaNumber(Refunded), "WITHDRAWN": luaNumber(Withdrawn),
	"POLLED": luaNumber(Polled), "SLOTS_FREED": luaNumber(SlotsFreed), "FORGOTTEN_RUN": strconv.Quote(ForgottenRun),

	"SLOTS": strconv.Quote(UnitSlots), "MONEY": strconv.Quote(UnitSpend),
	"BASE_COST": strconv.Quote(UnitBaseCost), "ANSWER_COST": strconv.Quote(UnitAnswerCost), "USUAL_ANSWER": strconv.Itoa(UsualAnswer),
	"SHORT_LEASE_PREFIX": strconv.Quote(ShortLeasePrefix), "GATEWAY_CLASS_SUFFIX": strconv.Quote(GatewayClassSuffix),
	"OWN_CREDENTIAL": strconv.Quote(OwnCredential), "OWN_HOST_CREDENTIAL": strconv.Quote(OwnHostCredential),

	"RATE_LIMITED": strconv.Quote(RateLimited), "QUOTA_SPENT": strconv.Quote(QuotaSpent), "BLOCKED": strconv.Quote(Blocked),
	"DOWN": strconv.Quote(Down), "OVERLOADED": strconv.Quote(Overloaded), "NO_CREDENTIAL": strconv.Quote(NoCredential),

	"BINDS_PAUSE": strconv.Quote(BindsPause), "BINDS_TENANT_PAUSE": strconv.Quote(BindsTenantPause),
	"BINDS_COOLDOWN": strconv.Quote(BindsCooldown), "BINDS_DOWN": strconv.Quote(BindsDown),
	"BINDS_LEARNED_RATE": strconv.Quote(BindsLearnedRate), "BINDS_LINE": strconv.Quote(BindsLine),

	"SECOND": luaTime(time.Second), "NEVER": luaTime(Forever),
	"HORIZON": luaTime(timers.Horizon), "PULL_LEAD": luaTime(timers.PullLead), "PULL_EVERY": luaTime(timers.PullEvery),
	"OFFER_LASTS": luaTime(timers.OfferLasts), "PULLER_GONE": luaTime(timers.PullerGone), "UNSERVED_AFTER": luaTime(timers.Unserved),
	"BLAME_EVERY": luaTime(timers.BlameEvery), "DEADLINE_LEAD": luaTime(timers.DeadlineLead),
	"JOURNAL_FROM": luaTime(timers.JournalFrom), "SHORT_SLOT_LEASE": luaTime(timers.ShortSlotLease),
	"SLOT_LEASE": luaTime(timers.SlotLease), "LATE_ENDING": luaTime(timers.LateEnding),
	"HELD_UP_PAST": luaTime(timers.HeldUpPast),
	"RUN_KNOWN_MS": strconv.Quote(strconv.FormatInt(timers.RunKnown.Milliseconds(), 10)),
}

func luaNumber[T ~int64](n T) string { return strconv.FormatInt(int64(n), 10) }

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
