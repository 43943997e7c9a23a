package script

import "time"

// RefusalRecord is what a task carries from its last refusal, as RefuseReply gave it.
type RefusalRecord struct {
	// Last is when the task was refused, or 0. Episode is when its quota's refusals had last begun.
	Last, Episode int64
	// Passed and Refused are its quota's counts then.
	Passed, Refused int64
}

// RefuseRequest records that the API turned a call away, or failed it.
type RefuseRequest struct {
	RefusalRecord
	Keys, Credential string
	// Kind is a feedback.Kind. Quota is the one that the reply named, if any.
	Kind, Quota, Reason string
	// At is the call's time, or 0 for a call that had no permit.
	At int64
	// Wait is 0 if the API named no wait. Overlong is set if the wait was cut to the ceiling.
	Wait       time.Duration
	WaitWasCut bool
	// FailedBefore is set for a task that has failed before, and WasSingledOut for a task that was refused while others passed.
	FailedBefore, WasSingledOut bool
	MaxDown                     time.Duration
	// Doubtful is set for a reply that holds its member only once several calls have had it.
	Doubtful bool
	// Certain is set if the call was not made, since its credential could not be had. Its process has had none for LackedFor.
	// LacksAll is set if that has none for any tenant.
	Certain, LacksAll bool
	LackedFor         time.Duration
}

// RefuseReply says whose fault the bad reply was.
type RefuseReply struct {
	Now, Episode, Passed, Refused int64
	// Cooldown is what is left of the cooldown of the call's quota.
	Cooldown time.Duration
	// ScopeFault is set if the call's scope is known to be at fault, and SpendsRetry if the task spends a retry at once.
	ScopeFault, SpendsRetry bool
	// SingledOut is set if other tasks pass while this task is refused, and ManyRefused if many tasks are refused with it.
	SingledOut, ManyRefused bool
}

// Allowance is what a reply says is left of one unit.
type Allowance struct {
	Unit string
	// Mark is the call's mark, from its Grant, or -1.
	Mark, Remaining, Size int64
	Reset                 time.Duration
	Refills               bool
}

// ReportRequest passes on what a reply's headers say.
type ReportRequest struct {
	Keys, Quota string
	At          int64
	Allowances  []Allowance
}

// Scope is all that tells one call's replies from another's.
type Scope struct{ Keys, Credential string }

// PassedRequest counts calls that the API accepted, of which the latest began At.
type PassedRequest struct {
	Scope
	Calls, At int64
}

// DisownRequest names a credential that its process no longer uses.
type DisownRequest struct{ Credential string }

// AccountRequest gives the mark of the credential of a call with some keys. With no mark, the call's tenant has no account of its own.
type AccountRequest struct {
	Keys, Mark string
	// EndsHold is set if a credential that is new should end its tenant's hold.
	EndsHold bool
}

// AccountReply says whether the credential is its tenant's own, and whether the call's quota is in a cooldown.
type AccountReply struct{ Own, Cooling bool }

// The operations on what the API has said.
var (
	Refuse   = define[RefuseRequest, RefuseReply]("refuse", applyOnce|tryWhileDown|voidsReservations)
	Report   = define[ReportRequest, None]("report", 0)
	Passed   = define[PassedRequest, None]("passed", 0)
	Credited = define[Scope, None]("credited", 0)
	Account  = define[AccountRequest, AccountReply]("account", voidsReservations)
	Disown   = define[DisownRequest, None]("disown", 0)
)
