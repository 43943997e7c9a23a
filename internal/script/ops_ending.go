package script

import "time"

// Ending says how a call ended.
type Ending int64

// The endings.
const (
	// Used is for a call that was made.
	Used Ending = iota + 1
	// Cancelled is for a call that was not made. It gets back as much of its cost as is safe.
	Cancelled
	// Refunded is Cancelled with all of the cost given back, however late.
	Refunded
	// Withdrawn is Cancelled for a call that may never have been admitted, since the answer was lost.
	Withdrawn
	// Polled is for a call that was only queued, once a poll has shown its usage. Its ID is its bill's QueuedAs.
	Polled
	// SlotsFreed frees a call's slots, and leaves the rest to a later ending.
	SlotsFreed
)

// Bill is what a call costs in money.
type Bill struct {
	Amount int64
	// Estimated is set if the call's usage is not known.
	Estimated bool
	// Answer is the output tokens of one of the call's answers, for the model's mean, or NoAnswer.
	Answer int64
	// QueuedAs is set for a call that the API has only queued. It is the ID by which a poll replaces this bill.
	// Quote is kept with the call for that poll, and means nothing to the script.
	QueuedAs, Quote string
}

// NoAnswer is a bill's Answer where the call's output is not known.
const NoAnswer = -1

// Values of EndRequest.FirstRun that are not a run's nonce.
const (
	// NoRun is for an ending that no run has carried before.
	NoRun = "-"
	// ForgottenRun is for an ending whose first run was so long ago that Redis no longer knows whether it had that run.
	ForgottenRun = "?"
)

// EndRequest ends a call. For a call that was Used, the cost is what it used less what it was charged, money aside.
type EndRequest struct {
	Demand
	ID  string
	At  int64
	How Ending
	// Unanswered is set for a call that was made, and got no reply or a server's error.
	Unanswered bool
	// Reports is as it was when the call was admitted.
	Reports bool
	// Priority and Weight are those of the call's turn.
	Priority, Weight int
	// FirstRun is empty unless a process has kept this ending. It is then the nonce of the run that failed to deliver it.
	FirstRun string
	// Bills has one bill if the call was made and its policy keeps records, and else none.
	Bills []Bill
	// Jobs has one entry if the call was kept as a job, and else none.
	Jobs []JobEnding
}

// JobEnding says what became of a job at its provider. The zero value is for one that never began, or was stopped.
type JobEnding struct {
	// Ran is set if the job ran to its end, and so shows how long jobs take.
	Ran bool
	// Unseen is set if the job may still run, and cannot be followed. Its slots then stay taken for as long as jobs
	// have lately run, counted from UnseenFor ago. Guess stands in for that length until some job has run.
	Unseen           bool
	UnseenFor, Guess time.Duration
}

// KeepRequest makes a job of a call; see lua/parts/jobs.lua.
type KeepRequest struct {
	Keys, ID, Task string
	At             int64
	Lasts          time.Duration
	// Unsent is set if the call has yet to be made, and so may not take a slot that is not free.
	Unsent bool
	// NoSlots is set for a call that has taken no slot.
	NoSlots bool
}

// EndReply names a limit whose debt was cut, if any was.
type EndReply struct{ Cut string }

// RenewRequest extends a call's leases.
type RenewRequest struct {
	Keys, ID string
	// Slots is set if the call holds slots. Retake takes a slot again whose lease ran out while Redis was away, if the slot is still free.
	Slots, Retake bool
	// Bills has the call's bill if that is known already, as when a handler goes on after its call.
	Bills []Bill
}

// RenewReply says whether the call still held all its slots.
type RenewReply struct{ Held bool }

// RecallRequest asks for the record of a call.
type RecallRequest struct{ ID string }

// RecallReply has the call's model, escaped, and its bill's Quote, if there is a record.
type RecallReply struct {
	Found        bool
	Model, Quote string
}

// The operations on a call that has been admitted. Free is End for a call that has only slots to give back, which is safe to repeat.
var (
	End    = define[EndRequest, EndReply]("finish", applyOnce|tryWhileDown)
	Free   = Op[EndRequest, EndReply]{&signature{End.name, tryWhileDown, End.request, End.reply}}
	Renew  = define[RenewRequest, RenewReply]("renew", tryWhileDown)
	Keep   = define[KeepRequest, RenewReply]("keep", tryWhileDown)
	Recall = define[RecallRequest, RecallReply]("recall", tryWhileDown)
)
