package batch

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/batch/results"
	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/remote"
)

// noteLine is a line of OUT.jobs. A row's last line counts, and one with no note says that it has none.
type noteLine struct {
	Version int             `json:"version"`
	Row     string          `json:"row"`
	Note    json.RawMessage `json:"note,omitempty"`
}

const notesVersion = 3

// notes keeps beside the output what the rows have started at the provider, since their tasks end with the run.
type notes struct {
	path string

	mu sync.Mutex
	// byRow has each note by its row's sum.
	byRow map[string][]byte
	// log is nil until a note is written.
	log *results.File
}

func loadNotes(out string) (*notes, error) {
	n := &notes{path: out + results.NotesEnding, byRow: map[string][]byte{}}
	return n, results.EachLine(n.path, func(number int, text []byte) error {
		var entry noteLine
		switch {
		case json.Unmarshal(text, &entry) != nil && text[len(text)-1] != '\n':
			// A crash has cut it short, so the call that it announced was not made.
		case entry.Version != notesVersion:
			return input.Errorf("%s: line %d is damaged, or from a later release; without the file, jobs that still run are paid for again", n.path, number)
		case entry.Note == nil:
			delete(n.byRow, entry.Row)
		default:
			n.byRow[entry.Row] = entry.Note
		}
		return nil
	})
}

func (n *notes) of(sum input.Digest) []byte {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.byRow[sum.String()]
}

// holding returns the notes of jobs that have not been seen to end, by their rows' sums.
func (n *notes) holding() map[string]remote.Note {
	n.mu.Lock()
	defer n.mu.Unlock()
	running := map[string]remote.Note{}
	for row, data := range n.byRow {
		if note, _ := remote.ParseNote(data); note.HoldsSlots() { // its task will report a bad one
			running[row] = note
		}
	}
	return running
}

// set replaces a row's note, or with nil drops it. It returns the log that must be synced for that to be safe, or nil.
func (n *notes) set(sum input.Digest, note []byte) (*results.File, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	row := sum.String()
	if note == nil && n.byRow[row] == nil {
		return nil, nil
	}
	if n.log == nil {
		if err := n.rewrite(); err != nil {
			return nil, err
		}
	}
	if n.byRow[row] = note; note == nil {
		delete(n.byRow, row)
	}
	text, err := httptask.Line(noteLine{notesVersion, row, note})
	if err != nil {
		return nil, err
	}
	return n.log, n.log.Append(text)
}

// save is set that returns once the note is on the disk.
func (n *notes) save(sum input.Digest, note []byte) error {
	log, err := n.set(sum, note)
	if err == nil && log != nil {
		err = log.Sync()
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", n.path, err)
	}
	return nil
}

// rewrite leaves one line for each note, and opens the file for more. notes.mu is held.
func (n *notes) rewrite() error {
	var size int64
	err := results.Replace(n.path, func(file *os.File) error {
		out := bufio.NewWriter(file)
		for row, note := range n.byRow {
			text, _ := httptask.Line(noteLine{notesVersion, row, note}) // it has been read as JSON, or written so
			written, _ := out.Write(text)                               // Flush reports any error
			size += int64(written)
		}
		return out.Flush()
	})
	if err != nil {
		return err
	}
	log := &results.File{Path: n.path}
	if err := log.Open(size); err != nil {
		return err
	}
	n.log = log
	return nil
}

// close leaves the file no longer than it must be, or none.
func (n *notes) close() (err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.log != nil {
		n.log.Close()
	}
	if len(n.byRow) == 0 {
		if err := os.Remove(n.path); !errors.Is(err, os.ErrNotExist) {
			return err
		}
		return nil
	}
	if err := n.rewrite(); err != nil {
		return err
	}
	n.log.Close()
	return nil
}

// rowNotes is the journal of one attempt at a row.
type rowNotes struct {
	*run
	sum       input.Digest
	onFailure []byte
}

func (j *rowNotes) SaveNote(_ context.Context, note []byte) error {
	err := j.notes.save(j.sum, note)
	if err != nil {
		j.cannotWrite.Store(true)
		j.stop(err)
	}
	return err
}

func (j *rowNotes) ReplaceNoteOnFailure(note []byte) { j.onFailure = note }

// replaceNote follows a row's line, once that is on the disk. A row that has failed keeps a note for --retry-failed.
func (r *run) replaceNote(sum input.Digest, result httptask.Result, afterFailure []byte) {
	if result.OK() {
		afterFailure = nil
	}
	// Without it, the row's next attempt only finds again what this one has.
	if _, err := r.notes.set(sum, afterFailure); err != nil {
		r.stop(err)
	}
}

// matchRows forgets the notes that no row needs. It refuses to go on while a job may run whose row has changed, or is left out.
func (n *notes) matchRows(in *input.Input) error {
	if len(n.byRow) == 0 {
		return nil
	}
	rows := map[string]input.Entry{}
	for _, known := range in.Index {
		if row := known.Sum.String(); n.byRow[row] != nil {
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

// anyOut reports whether some row has a call that is out.
func (n *notes) anyOut() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for note := range maps.Values(n.byRow) {
		if broker.IsOut(note) {
			return true
		}
	}
	return false
}
