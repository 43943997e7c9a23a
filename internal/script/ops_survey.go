package script

import "time"

// PerScope is the Per of a breaker, whose Value is then its scope.
const PerScope = "@scope"

// Place is where a waiter stands. Its verdict is 0 if it has no place.
type Place struct {
	Probe
	// Per and Value say for which calls the probe's limit binds, as in a Bind.
	Per, Value       string
	Waited           time.Duration
	Deferrals, Ahead int64
	History          string
	// Guess is set if nothing is known yet of how long the wait is, and Counting while Ahead leaves some lanes out.
	Guess, Counting bool
	// Aside is set for a waiter that has stepped aside, and Unserved if no puller has lately asked for its class.
	Aside, Unserved bool
	// HeldUpBy has one cause, or none.
	HeldUpBy []Cause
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
	// Unserved is set if no puller has lately asked for any of the waiters, and Crowded if no puller has room for a waiter.
	Unserved, Crowded bool
	// Tenants is how many tenants have waiters. Gap is the time from one waiter to the next lately, or 0.
	Tenants int64
	Gap     time.Duration
	Binds   []Bind
	Classes []ClassCount
	// Aside has some of the waiters that have stepped aside after a bad reply.
	Aside     []Aside
	AnyParked bool
}

// Bind is a bucket that waiters wait for, who are not held up. Per and Value are empty for a shared one.
type Bind struct {
	Limit, Per, Value string
	// Cost is the estimate for one of the waiters.
	Waiting, Cost int64
	// Next and Drain are when the first and the last waiter can go, by this bucket alone. Guess is set if nothing bears those out yet.
	Next, Drain time.Duration
	Guess       bool
	// Unspent is what a budget has left if its calls in flight cost nothing.
	Unspent int64
}

// ClassCount is how many waiters a class has.
type ClassCount struct {
	Name    string
	Waiting int64
}

// Aside is a waiter that has stepped aside.
type Aside struct{ History string }

// Cause is what holds waiters up; see lua/line/causes.lua.
type Cause struct {
	Limit, Per, Value string
	Wait              time.Duration
	Reason            string
	// Waiting is how many it holds up, or with Partial a lower bound of that.
	Waiting int64
	Partial bool
}

// HeldUpRequest reads a page of the parked lanes. From is 0, or else the last reply's Next.
type HeldUpRequest struct{ From int64 }

// HeldUpReply has a cause for each bucket of the page whose lanes are held up. Next is 0 after the last page.
type HeldUpReply struct {
	Causes []Cause
	Next   int64
}

// SpentRequest reads a page of the buckets that have failed a request. Cursor is "0", or else that of the last reply.
type SpentRequest struct{ Cursor string }

// SpentReply has those that are still spent. Cursor is "0" after the last page.
type SpentReply struct {
	Causes []Cause
	Cursor string
}

// The operations that look at the line.
var (
	Locate      = define[Waiter, Place]("locate", 0)
	Survey      = define[None, SurveyReply]("survey", 0)
	HeldUp      = define[HeldUpRequest, HeldUpReply]("held_up", 0)
	SpentLimits = define[SpentRequest, SpentReply]("spent", 0)
)
