package batch

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/line"
)

// This file keeps the rows' notes in step with their tasks and their lines.

// journal is that of one attempt at a row.
type journal struct {
	*run
	sum       input.Digest
	onFailure []byte
}

func (j *journal) SaveNote(_ context.Context, note []byte) error {
	return j.stopUnlessWritten(j.notes.save(j.sum, func(n *rowNote) { n.Note = note }))
}

func (j *journal) ReplaceNoteOnFailure(note []byte) { j.onFailure = note }

// closeNote follows a row's line, once that is on the disk. A row that has failed keeps what --retry-failed needs.
func (r *run) closeNote(sum input.Digest, e ending, succeeded bool) {
	// Without this, the row's next attempt only finds again what this one has.
	err := r.notes.set(sum, func(n *rowNote) {
		if e.result.OK() || e.note != nil {
			n.Note = e.note
		}
		*n = rowNote{Note: n.Note, Tries: tries{Round: n.Tries.Round}}
		if succeeded {
			*n = rowNote{}
		}
	})
	if err != nil {
		r.stop(err)
	}
}

// carryOver notes what the rows that run again keep of their lines, before those are dropped.
func (r *run) carryOver(carried map[input.Digest]carry) error {
	for sum, c := range carried {
		err := r.notes.set(sum, func(n *rowNote) {
			n.Tries = tries{Round: n.Tries.Round, Spent: c.spent}
			if c.wasAnswered {
				n.Tries.Round++
			}
			if n.Note == nil {
				n.Note = c.claims
			}
		})
		if err != nil {
			return err
		}
	}
	return r.notes.sync()
}

// matchNotes forgets the notes that no row needs. It refuses to go on while a job may run whose row has changed, or is left out.
func (r *run) matchNotes() error {
	n, in := r.notes, r.Input
	if len(n.byRow) == 0 {
		return nil
	}
	rows := map[string]input.Entry{}
	for _, known := range in.Index {
		if row := known.Sum.String(); !n.byRow[row].isEmpty() {
			rows[row] = known
		}
	}
	running, orphans := n.holding(), 0
	for row := range n.byRow {
		known, found := rows[row]
		note, runs := running[row]
		switch {
		case runs && time.Now().Before(note.Deadline) && (!found || int(known.Line) > in.LastLine):
			orphans++
		case !found || known.Succeeded:
			delete(n.byRow, row)
		}
	}
	if orphans > 0 {
		return input.Errorf("an earlier run has left %d jobs at the provider, whose rows have changed since or are past --first; "+
			"restore the input to collect them, or delete %s to give them up", orphans, n.path)
	}
	return nil
}

// takeUpJobs holds the slots and the money of the jobs that an earlier run has left, before any row can take them.
func (r *run) takeUpJobs(ctx context.Context) error {
	left := r.notes.holding()
	if len(left) == 0 {
		return nil
	}
	for _, known := range r.Input.Index {
		note, runs := left[known.Sum.String()]
		if !runs || known.Answered || int(known.Line) > r.Input.LastLine {
			continue
		}
		task := broker.Ref{Queue: r.queue, ID: r.taskID(known.Sum)}
		if err := line.Of(r.Limiter).Keep(ctx, note.Ticket, task.Name(), note.Lease()); err != nil {
			return err
		}
	}
	return nil
}
