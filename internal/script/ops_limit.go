package script

import "time"

// Demand is what a call asks of the limits.
type Demand struct {
	// Keys is like "&model=m&tenant=t". Cost is like "tokens=9,requests=2", or "-" for one plain request.
	Keys, Cost string
}

// Verdict is the script's decision on a request.
type Verdict int64

// The verdicts.
const (
	Admitted Verdict = iota + 1
	Denied
	TooLarge
	Overflow
	// TaskFault is for a task that was set aside after a failure, which now counts against it.
	TaskFault
	// Spent is for a request that finds no room in a limit that fails such requests instead of making them wait.
	Spent
)

// Final reports whether the request is not to wait, nor to ask again.
func (v Verdict) Final() bool { return v == TooLarge || v == Spent }

// Probe is the script's answer to a request.
type Probe struct {
	Verdict    Verdict
	Wait       time.Duration
	Remaining  int64
	ResetAfter time.Duration
	Capacity   int64
	Limit      string
}

// Grant is a probe, with what the holder of an admitted call needs.
type Grant struct {
	Probe
	// At is the call's time on the policy's clock.
	At int64
	Epochs
	// Trial is set if the call tests a scope that is stopped. ReportSuccess is set if Redis needs to hear of the call's success.
	Trial, ReportSuccess bool
	// Marks is where the call stands in counts that its holder reports on, like "tokens=70,".
	Marks string
	// Member is the member that takes the call, if there is a pool.
	Member string
	// MeanAnswer is the output tokens of the model's recent answers, if the policy keeps records.
	MeanAnswer int64
	Sent       time.Time
}

// ReserveRequest books a call for the earliest time that it fits.
type ReserveRequest struct {
	Demand
	ID      string
	MaxWait time.Duration
	// Reports is set for a call whose reply will be reported.
	Reports bool
}

// ExchangeRequest changes what an admitted call draws on.
type ExchangeRequest struct {
	Demand
	OldKeys, OldCost, ID string
	At                   int64
}

// CheckRequest asks whether a change to one of these keys has voided reservations since a keyed epoch.
type CheckRequest struct {
	Keys  string
	Since int64
}

// CheckReply is the answer.
type CheckReply struct{ Voided bool }

// Quota is a limit's numbers. Burst is the most that the limit holds, whatever its kind.
type Quota struct {
	Amount int64         `json:"amount"`
	Period time.Duration `json:"period"`
	Burst  int64         `json:"burst"`
}

// ChangeRequest is an operator's change to a limit, or to one value of its key.
type ChangeRequest struct {
	Quota
	// Index counts the limits from 1.
	Index       int
	Value, Verb string
}

// ChangeReply says whether anything changed.
type ChangeReply struct{ Changed bool }

// PauseRequest pauses the policy or one tenant or, with no reason, resumes it.
type PauseRequest struct{ Tenant, Reason string }

// DrainRequest charges the shared limits for calls that the store has not seen.
type DrainRequest struct {
	Cost string
	// Windows longer than this are left alone.
	MaxWindow time.Duration
	// SharedOnly leaves alone the limits that have a key.
	SharedOnly bool
}

// StatusRequest reads the limits that a request with these keys would draw on.
type StatusRequest struct{ Keys string }

// Level is the state of one limit. For a keyed limit, it is that of one value.
type Level struct {
	Quota
	Remaining  int64
	ResetAfter time.Duration
	// Used may be over the burst. Reserved is the part of it that waits to be settled, where that is kept.
	Used, Reserved int64
}

// Gate is what the API has said, of the whole policy or of one value of a key.
type Gate struct {
	Value, Reason string
	Cooldown      time.Duration
	// Gap is the space between calls that has been learned, or 0.
	Gap time.Duration
	// What the API reports is left, or -1.
	Requests, Tokens int64
}

// Breaker is a scope that is stopped; see lua/feedback/scopes.lua.
type Breaker struct {
	Scope, Kind, Reason string
	Age, NextTrial      time.Duration
	// Alone is set if nothing has succeeded since, at its member if it has one.
	Alone bool
}

// StatusReply is the state of the limits. The whole policy's gate comes first.
type StatusReply struct {
	// Now is the time on the policy's clock.
	Now               int64
	PauseReason       string
	Admitted, Refused int64
	Levels            []Level
	Gates             []Gate
	Breakers          []Breaker
	// Lanes is how many lanes the line has, and StoppedLanes how many of them wait behind a breaker.
	Lanes, StoppedLanes int64
	// Jobs is how many jobs run at the provider, and OldestJob is the age of the oldest.
	Jobs      int64
	OldestJob time.Duration
	// MoreExpired is set if records or jobs may be left whose leases have run out. Each run ends a page of them.
	MoreExpired bool
}

// The operations on limits.
var (
	Reserve  = define[ReserveRequest, Grant]("reserve", 0)
	Exchange = define[ExchangeRequest, Grant]("exchange", applyOnce)
	Check    = define[CheckRequest, CheckReply]("check", 0)
	Change   = define[ChangeRequest, ChangeReply]("change", applyOnce|tryWhileDown|voidsReservations)
	Pause    = define[PauseRequest, None]("pause", tryWhileDown|voidsReservations)
	Drain    = define[DrainRequest, None]("drain", 0)
	Status   = define[StatusRequest, StatusReply]("status", 0)
)
