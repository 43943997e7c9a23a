package script

import "time"

// Waiter names one who waits in line.
type Waiter struct{ Name string }

// Standing is what decides a waiter's place.
type Standing struct {
	Waiter
	Demand
	Priority, Weight int
	// Left is the time to its deadline, or 0 for none.
	Left time.Duration
}

// Past is what a waiter keeps from one turn to the next.
type Past struct {
	// Since is its arrival, on the policy's clock.
	Since     int64
	Deferrals int
	History   string
}

// AskRequest admits a task, or gives it a place.
type AskRequest struct {
	Standing
	Past
	ID, Mode        string
	MaxWait, SitOut time.Duration
}

// Turn is the line's answer.
type Turn struct {
	Grant
	Past
	Waited time.Duration
}

// JoinRequest gives a task a place.
type JoinRequest struct {
	Standing
	Pending int64
}

// JoinReply says whether the task began the line.
type JoinReply struct {
	Probe
	Began bool
}

// CallRequest picks the tasks whose turn has come.
type CallRequest struct{ Room int }

// CallReply has those tasks.
type CallReply struct {
	Next           time.Duration
	Empty, Cramped bool
	Wake, Expired  []Waiter
}

// LeaveRequest takes waiters out of the line.
type LeaveRequest struct{ Waiters []Waiter }

// Place is where a waiter stands. Its verdict is 0 if it has no place.
type Place struct {
	Probe
	Waited           time.Duration
	Deferrals, Ahead int64
}

// TenantCount is how many of a tenant's tasks wait.
type TenantCount struct {
	Tenant  string `json:"tenant"`
	Waiting int64  `json:"waiting"`
}

// SurveyReply is the state of the line.
type SurveyReply struct {
	Waiting       int64
	Oldest, Drain time.Duration
	Binding       string
	Busiest       []TenantCount
}

// The operations on the line.
var (
	Ask      = define[AskRequest, Turn]("ask", 0)
	Join     = define[JoinRequest, JoinReply]("join", 0)
	CallNext = define[CallRequest, CallReply]("call", 0)
	Leave    = define[LeaveRequest, None]("leave", 0)
	Locate   = define[Waiter, Place]("locate", 0)
	Survey   = define[None, SurveyReply]("survey", 0)
)
