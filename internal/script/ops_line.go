package script

import "time"

// Waiter names a task or a caller in line.
type Waiter struct{ Name string }

// WaitState is what a waiter keeps from one turn to the next.
type WaitState struct {
	// Arrival is when the waiter first came, on the policy's clock, or 0 for a newcomer.
	Arrival   int64
	Deferrals int
	History   string
}

// Position is what decides a waiter's place.
type Position struct {
	Waiter
	Demand
	WaitState
	// Class says which pullers can start the waiter; see lua/line/classes.lua.
	Class            string
	Priority, Weight int
	// TimeLeft is the time to the waiter's deadline, or 0 for none.
	TimeLeft time.Duration
}

// AskRequest admits a waiter, or gives it a place.
type AskRequest struct {
	Position
	// ID names the call, if it is admitted.
	ID string
	// HasRoom is set if Puller could start the waiter now. Rank is the rank of the waiter's queue.
	HasRoom bool
	Puller  string
	Rank    int
	// Handlers is as in a PullRequest.
	Handlers string
	// HasTurn is set for a waiter that has been admitted before. Such a waiter may pass the line, or else stands first.
	HasTurn bool
	Reports bool
	// MaxSleep is how far ahead the call may be booked. DeferFor is how long the waiter steps aside.
	MaxSleep, DeferFor time.Duration
	// IsCaller is set for a caller, which takes no place if it is sure to wait over MaxWait.
	IsCaller bool
	MaxWait  time.Duration
	// FromGateway is set for a caller that takes no place if it is forecast to wait over MaxWait.
	FromGateway bool
}

// Turn is the line's answer.
type Turn struct {
	Grant
	WaitState
	Waited time.Duration
	// Placed is set if the waiter has a place, and FirstOfClass if it is the only one of its class.
	Placed, FirstOfClass bool
}

// JoinReply says whether the task is the only one of its class.
type JoinReply struct {
	Probe
	FirstOfClass bool
}

// Queue is an asynq queue that a puller serves, with its rank under strict priority, from 0.
type Queue struct {
	Name string
	Rank int
}

// Type is a type of task that a puller serves.
type Type struct{ Name string }

// PullRequest admits the waiters whose turn has come.
type PullRequest struct {
	Puller string
	// Config is a mark of the puller's policy, which changes when that does.
	Config string
	// Serial numbers this pull. Handled is the serial of the last pull that the puller has confirmed.
	Serial, Handled int64
	// Room is the most waiters that this pull takes, and ExtraRoom how many more the puller could start.
	Room, ExtraRoom int
	// Handlers says how many more of a worker's handlers each member of a pool may hold, as in "east=3,west=0". It is empty for any number.
	Handlers string
	Queues   []Queue
	// Types is empty if the puller takes every type.
	Types []Type
}

// PulledTurn is a waiter that has left the line.
type PulledTurn struct {
	Grant
	Position
	ID     string
	Waited time.Duration
}

// PullReply has the waiters that a pull has taken.
type PullReply struct {
	// Next is when a puller with room should pull again. More is set if the line has tidying left, for which even a full puller should.
	Next time.Duration
	More bool
	// Waiting is how many of the puller's waiters are left, or -1 if another puller keeps up with them.
	Waiting int64
	// Legacy is set if there is also a line in format version 1.
	Legacy bool
	// Paused is set while the policy is.
	Paused bool
	// ReportSuccess is as in a Grant.
	ReportSuccess bool
	Turns         []PulledTurn
	// Expired tasks are past their deadline. The tasks in Audit may no longer exist.
	Expired, Audit []Waiter
}

// ReceiveRequest says that a puller has had the reply to a pull.
type ReceiveRequest struct {
	Puller string
	Serial int64
}

// RetireReply says whether there is more to delete.
type RetireReply struct{ More bool }

// LeaveRequest takes waiters out of the line.
type LeaveRequest struct{ Waiters []Waiter }

// LeaveQueueRequest takes a page of a queue's tasks out of the line. Cursor is "0", or else that of the last reply.
type LeaveQueueRequest struct{ Queue, Cursor string }

// LeaveQueueReply says whether there is another page, and where it starts.
type LeaveQueueReply struct {
	More   bool
	Cursor string
}

// The operations on the line.
var (
	Ask        = define[AskRequest, Turn]("ask", yields)
	Join       = define[Position, JoinReply]("join", 0)
	Outlook    = define[Position, Probe]("outlook", 0)
	Pull       = define[PullRequest, PullReply]("pull", 0)
	Receive    = define[ReceiveRequest, None]("receive", tryWhileDown)
	Retire     = define[None, RetireReply]("retire", 0)
	Leave      = define[LeaveRequest, None]("leave", 0)
	LeaveQueue = define[LeaveQueueRequest, LeaveQueueReply]("leave_queue", 0)
)
