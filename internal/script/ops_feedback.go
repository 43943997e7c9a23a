package script

import "time"

// RefuseRequest records that the API turned a call away.
type RefuseRequest struct {
	Keys string
	// At is the call's time, or 0 for now.
	At int64
	// Wait is 0 if the API named none.
	Wait time.Duration
	// Kind is pace, wait or hold; or none, if the task is suspected of being the cause.
	Kind, Reason string
}

// RefuseReply has the cooldown that is left, and the fleet's counts so far.
type RefuseReply struct {
	Cooldown time.Duration
	// Refused leaves out the calls of suspected tasks.
	Passed, Refused int64
}

// Allowance is what a reply says is left of one unit.
type Allowance struct {
	Unit string
	// Mark is the call's, from its Grant.
	Mark, Remaining, Size int64
	Reset                 time.Duration
	Refills               bool
}

// ReportRequest passes on what a reply's headers say.
type ReportRequest struct {
	Keys       string
	At         int64
	Allowances []Allowance
}

// PassedRequest counts calls that the API accepted.
type PassedRequest struct{ Calls int64 }

// The operations on what the API has said.
var (
	Refuse = define[RefuseRequest, RefuseReply]("refuse", once|vital|voids)
	Report = define[ReportRequest, None]("report", 0)
	Passed = define[PassedRequest, None]("passed", 0)
)
