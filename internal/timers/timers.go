// Package timers has the intervals that depend on each other, across Go and Lua. Each
// is derived from the one that it must outlast. docs/architecture.md has a table of them.
package timers

import "time"

// Booking a call.
const (
	// Lateness is how long after its booked time a call may still go, apart from its round trips to Redis.
	Lateness = 50 * time.Millisecond
	// PullLead is how long before a waiter's time its puller comes, so that waiters are pulled in groups.
	PullLead = 50 * time.Millisecond
	// Horizon is the furthest ahead that a pull books a call.
	Horizon = 140 * time.Millisecond
	// MaxSleep is the furthest ahead that a newcomer is booked, where nobody waits. For a longer wait it takes a place.
	MaxSleep = 250 * time.Millisecond
	// JournalFrom is how far ahead a booking must be to need a journal. No booking of the line's is.
	JournalFrom = MaxSleep + PullLead
)

// Pulling from the line.
const (
	// PullEvery is the longest pause between the pulls of a puller that has room, while some of its waiters wait.
	PullEvery = 200 * time.Millisecond
	// OfferLasts is how long quota is kept for a puller that has offered room. It survives one missed pull.
	OfferLasts = 2*PullEvery + PullLead
	// FullPullEvery is PullEvery for a puller with no room, which pulls only to confirm and to tidy.
	FullPullEvery = time.Second
	// PullerGone is the silence after which a puller's last pull is undone, and its callers lose their places.
	PullerGone = 3 * FullPullEvery
	// Unserved is the silence of all pullers after which the status says that no worker serves a line.
	Unserved = 5 * FullPullEvery
	// HeldUpPast is the wait at a budget or at a tenant's own limit past which the status calls a waiter held up.
	HeldUpPast = time.Minute
	// BlameEvery is how often the line looks at a task whose blame is pending.
	BlameEvery = PullEvery
	// DeadlineLead is how long before its deadline a waiting task is handed to a worker, to be failed there.
	DeadlineLead = 2 * PullEvery
	// LastChance is how near its deadline a worker fails a task that cannot go. It covers DeadlineLead.
	LastChance = DeadlineLead + PullEvery/2
)

// Ending a call.
const (
	// LateEnding is how long after its record's lease has run out a call's ending still replaces the estimate.
	LateEnding = time.Hour
	// RunKnown is how long Redis remembers that it has had a run of the script.
	RunKnown = time.Minute
)

// Holding a slot or a record.
const (
	// SlotLease is how long a slot stays taken, and a record open, after its holder last renewed it.
	SlotLease = 10 * time.Second
	// ShortSlotLease is SlotLease for a gateway's calls, so that a dead gateway's slots are soon free.
	ShortSlotLease = SlotLease / 4
	// RenewalsPerLease is how often a slot is renewed within one lease.
	RenewalsPerLease = 5
	// RenewalRetries is how many times as often a renewal is tried once it has failed.
	RenewalRetries = 4
	// RetakeWithin is how long after an outage a worker starts nothing, so that calls in flight can take their slots again.
	RetakeWithin = 3 * SlotLease / RenewalsPerLease / RenewalRetries
)

// Holding a task.
const (
	// TaskLease is how long asynq leases a task. It is asynq's own figure.
	TaskLease = 30 * time.Second
	// HeartbeatEvery is how often a worker renews its tasks' leases, and looks for those of dead workers.
	HeartbeatEvery = 2 * time.Second
	// MaxHeartbeatGap is the longest gap in its own heartbeats after which a worker still judges others.
	// Past it, Redis may have been away for everyone.
	MaxHeartbeatGap = 2 * HeartbeatEvery
	// StrandedAfter is how long a task stays active whose worker took it but never got the reply.
	StrandedAfter = MaxHeartbeatGap + time.Second
	// DeadAfter is the silence after which a worker is taken for dead.
	DeadAfter = 4 * HeartbeatEvery
)
