// Package remote follows work that goes on at a provider after its call: a job, or a reply whose files have yet to be fetched.
//
// The work belongs to its task, and not to a worker. The task notes its intent before the submit, and the job's
// handle after it. From then on it waits in the line of its policy's polls, and holds no handler. Whichever worker
// sees the job end, ends the call that was admitted for the submit.
package remote

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/limit"
)

// Stage is how far a task's work at the provider has come. It is empty while nothing has been sent.
type Stage string

// The stages.
const (
	// Sending is noted before the submit. A task that comes back at this stage may have paid for a job.
	Sending Stage = "sending"
	// Running is for a job that holds its slots and its money.
	Running Stage = "running"
	// Ended is for work that holds nothing any more. Its output has yet to be collected.
	Ended Stage = "ended"
)

// Note is what a task stores of its work at the provider. Stage comes first; see broker.IsOut.
type Note struct {
	Stage  Stage         `json:"stage,omitempty"`
	Ticket *limit.Ticket `json:"ticket,omitempty"`
	// Kept is set if the ticket's call was kept as a job, which may run until Deadline.
	Kept      bool      `json:"kept,omitempty"`
	Submitted time.Time `json:"submitted,omitzero"`
	Deadline  time.Time `json:"deadline,omitzero"`
	// Handle is the provider's own: what it needs to find the job.
	Handle json.RawMessage `json:"handle,omitempty"`
	// Failures counts the polls in a row that have failed.
	Failures int `json:"failures,omitempty"`
	// Cancelled is set once the job has been seen running after its task was cancelled.
	// Stop is what has come of telling the provider so, or of its timeout.
	Cancelled bool `json:"cancelled,omitempty"`
	Stop      stop `json:"stop,omitempty"`

	// The rest outlasts the job. Round counts the task's earlier jobs.
	Round int `json:"round,omitempty"`
	// Files has the digest of each file that the task has begun to write, by its place.
	Files map[string]string `json:"files,omitempty"`
}

// stop is the provider's answer to a cancel. It is empty until there is one.
type stop string

const (
	stopAccepted stop = "accepted"
	stopRefused  stop = "refused"
)

// ParseNote reads a note, which may be empty.
func ParseNote(data []byte) (n Note, err error) {
	if len(data) == 0 {
		return n, nil
	}
	if err := json.Unmarshal(data, &n); err != nil {
		return n, fmt.Errorf("the task's note of its job: %w", err)
	}
	if n.IsOut() && n.Ticket == nil {
		return n, fmt.Errorf("the task's note of its job has the stage %.20q, and no ticket", n.Stage)
	}
	return n, nil
}

// IsOut reports whether a call has been sent, or may have been.
func (n Note) IsOut() bool { return n.Stage != "" }

// HoldsSlots reports whether the note's job may have slots and money in Redis.
func (n Note) HoldsSlots() bool { return n.Kept && n.Stage != Ended }

// Lease is how long from now the job's slots and money are held at the most.
func (n Note) Lease() time.Duration { return max(time.Until(n.Deadline), 0) + leaseGrace }

// Encode returns the note as a task stores it.
func (n Note) Encode() []byte {
	data, _ := json.Marshal(n) // its handle is valid JSON, and the rest cannot fail
	return data
}

// PollRequest is what the task of a note asks of the line of a policy's polls.
func PollRequest(policy *limit.Spec, note []byte) (limit.Request, error) {
	n, err := ParseNote(note)
	if err != nil || !n.IsOut() {
		return limit.Request{}, err
	}
	return n.pollRequest(policy), nil
}

// pollRequest names no member that has left the pool, since the task must still run to end its job.
func (n Note) pollRequest(policy *limit.Spec) limit.Request {
	r := limit.Request{Tenant: n.Ticket.Tenant, Priority: n.Ticket.Priority}
	if policy.Has(n.Ticket.Member) {
		r.Member = n.Ticket.Member
	}
	return r
}

// Look reads a task and its note. A task that is only kept until its cancelled job has stopped is not found.
func Look(ctx context.Context, rdb redis.UniversalClient, task broker.Ref) (*asynq.TaskInfo, Note, error) {
	info, err := broker.Info(ctx, rdb, task)
	if err != nil || info.State == asynq.TaskStateCompleted || info.State == asynq.TaskStateArchived {
		return info, Note{}, err
	}
	data, err := broker.ReadNote(ctx, rdb, task)
	if err != nil {
		return nil, Note{}, err
	}
	note, _ := ParseNote(data) // its worker will report a bad one
	if note.Cancelled {
		return nil, note, asynq.ErrTaskNotFound
	}
	return info, note, nil
}
