package limit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/internal/script"
)

// The algorithms, each named for its Lua file.
const (
	KindBucket  = "bucket"
	KindStepped = "stepped"
	KindWarmUp  = "warmup"
	KindSliding = "sliding"
	KindFixed   = "fixed"
	KindLeaky   = "leaky"
	KindSlots   = "slots"
)

// Units and keys with a meaning of their own.
const (
	UnitRequests = "requests"
	UnitSlots    = script.UnitSlots
	// UnitSpend is money, in billionths.
	UnitSpend = script.UnitSpend
	PerTenant = "tenant"
	// PerPolicy is the scope of a cooldown that is always the whole policy's.
	PerPolicy = "@policy"
	PerWorker = "worker"
)

// What a policy does while Redis cannot be reached.
const (
	OutageHold  = "hold"
	OutageLocal = "local"
	OutageAllow = "allow"
)

// Quota is a limit's numbers.
type Quota = script.Quota

// Limit is a validated limit, with its defaults filled in.
type Limit struct {
	Name string `json:"name"`
	Kind string `json:"kind"`
	Unit string `json:"unit"`
	Per  string `json:"per,omitempty"`
	// Routes names the routes whose calls the limit counts, or is empty for all calls.
	Routes []string `json:"routes,omitempty"`
	Quota
	// OwnBurst is set if the user chose the burst, which then outlasts a change of rate.
	OwnBurst bool `json:"own_burst,omitempty"`
	// Param is the algorithm's "extra"; see its Lua file.
	Param  int64            `json:"param"`
	Zone   *Zone            `json:"zone,omitempty"`
	Values map[string]Quota `json:"values,omitempty"`
	// Member is set for a limit of one member of the pool. Its name is then "MEMBER/NAME".
	Member string `json:"member,omitempty"`
	// FailWhenSpent is set if a request that finds no room fails, and does not wait.
	FailWhenSpent bool `json:"strict,omitempty"`
}

// Spec is a validated policy. Workers publish it in Redis as JSON.
type Spec struct {
	Name    string         `json:"name"`
	Limits  []Limit        `json:"limits"`
	Weights map[string]int `json:"weights,omitempty"`
	Scope   string         `json:"cooldown_per,omitempty"`
	// OwnAccounts is set if every tenant has an account of its own at the API.
	OwnAccounts bool          `json:"own_accounts,omitempty"`
	Learn       bool          `json:"learn"`
	Ceiling     time.Duration `json:"max_cooldown"`
	// MaxDown is 0 for the default, and negative if the state "down" is off.
	MaxDown   time.Duration `json:"max_down,omitempty"`
	Outage    string        `json:"outage"`
	FleetSize int64         `json:"fleet_size,omitempty"`
	// Line is the format version of the line that its workers serve, where 0 stands for 1.
	Line   int                    `json:"line,omitempty"`
	Pool   []Member               `json:"pool,omitempty"`
	Prices map[string]price.Price `json:"prices,omitempty"`
	Units  price.Units            `json:"units,omitempty"`
	// ChargeReserved is set if a call of unknown usage is charged what it has reserved, and not an estimate.
	ChargeReserved bool `json:"charge_reserved,omitempty"`
	// Turns is the unit by which tenants share the line, or "" for a turn a call.
	Turns string `json:"turns,omitempty"`
}

// ReadsBodies reports whether anything in a request's body can change what the call asks of the policy.
func (s *Spec) ReadsBodies() bool {
	return s.CountsMoney() || len(s.Units) > 0 || len(s.KeyNames()) > 1
}

// slack is how far ahead a limit on one key may book a call. Booking further
// would hold the other limits for that key, unless there are none.
func (s *Spec) slack() time.Duration {
	for _, l := range s.Limits {
		differs := l.scriptPer() != s.Limits[0].scriptPer() || s.Scope != "" && s.Scope != PerPolicy && l.scriptPer() != s.Scope
		if differs || len(s.Pool) > 0 && l.Member == "" {
			return 15 * time.Millisecond
		}
	}
	return Forever
}

// Keys that say what a call's replies are about, whatever the policy's limits are per.
const (
	KeyRoute = "@route"
	KeyModel = "@model"
	// KeyQuota is KeyModel for an API that counts each model apart.
	KeyQuota = "@quota"
)

// DefaultCeiling is the longest cooldown of a policy that names none.
const DefaultCeiling = 15 * time.Minute

// DownFor is how long a scope may be down before its trials spend their own retries, or 0 if no scope is ever taken to be down.
func (s *Spec) DownFor() time.Duration { return max(cmp.Or(s.MaxDown, time.Hour), 0) }

// LineVersion is the format version of the line that this release serves.
const LineVersion = 2

// Forever stands for a wait with no bound.
const Forever = script.Forever

// header encodes the settings and the limits, with the calendar around a time.
func (s *Spec) header(worker, credential string, around time.Time) []string {
	args := []string{"", itoa(int64(len(s.Limits)))}
	var from, to int64
	strict := ""
	for _, l := range s.Limits {
		if l.FailWhenSpent {
			strict = cmp.Or(strict, ",") + l.Name + ","
		}
		extra := itoa(l.Param)
		if l.Kind == KindFixed {
			var lo, hi int64
			extra, lo, hi = l.Zone.windows(l.Period, around)
			from = max(from, lo)
			if hi > 0 && (to == 0 || hi < to) {
				to = hi
			}
		}
		var values strings.Builder
		for _, value := range slices.Sorted(maps.Keys(l.Values)) {
			q := l.Values[value]
			fmt.Fprintf(&values, " %s=%d,%d,%d", encodeValue(l.Per, value), q.Amount, q.Period.Microseconds(), q.Burst)
		}
		args = append(args, words(l.Name, l.Kind, l.Unit, l.scriptPer(),
			itoa(l.Amount), micros(l.Period), itoa(l.Burst), extra+values.String()))
	}
	valid := "-"
	if to > 0 {
		valid = itoa(from) + "," + itoa(to)
	}
	args[0] = words(worker, micros(s.slack()), orDash(s.Scope), digit(s.Learn), micros(s.Ceiling), valid, credential,
		orDash(s.encodePool()), orDash(strict), orDash(s.Turns), digit(s.keepsRecords()), digit(s.OwnAccounts))
	return args
}

// keepsRecords reports whether the policy counts money, or must tell a limit that is spent from one that is only reserved.
func (s *Spec) keepsRecords() bool {
	return s.CountsMoney() || slices.ContainsFunc(s.Limits, func(l Limit) bool {
		return l.FailWhenSpent && l.Unit != UnitRequests && l.Unit != UnitSlots
	})
}

func digit(set bool) string {
	if set {
		return "1"
	}
	return "0"
}

func orDash(s string) string {
	if s == "" {
		return "-"
	}
	return s
}

func micros(d time.Duration) string { return itoa(min(max(d, 0), Forever).Microseconds()) }

// quick returns nil for a policy that is more than one plain token bucket.
func (s *Spec) quick() *script.Quick {
	if len(s.Limits) != 1 || len(s.Pool) > 0 || s.Limits[0].FailWhenSpent || s.CountsMoney() {
		return nil
	}
	l := &s.Limits[0]
	if l.Kind != KindBucket || l.Param >= 0 || l.Per == PerWorker || len(l.Values) > 0 || len(l.Routes) > 0 || hasSeveralKeys(l.Per) {
		return nil
	}
	return script.NewQuick(s.Name, l.Name, l.Per, l.Amount, l.Period, l.Burst)
}
