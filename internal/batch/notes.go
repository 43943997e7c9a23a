package batch

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/batch/results"
	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/remote"
)

// rowNote is what is kept of a row that has no line yet, or has failed: its task's note, and its earlier tries.
type rowNote struct {
	Note  json.RawMessage `json:"note,omitempty"`
	Tries tries           `json:"tries,omitzero"`
	// Pack has the sum of the pack in which a fleet may have the row.
	Pack string `json:"pack,omitempty"`
}

func (n rowNote) isEmpty() bool { return n.Note == nil && n.Tries == tries{} && n.Pack == "" }

// isOut reports whether the row's call may have been made.
func (n rowNote) isOut() bool { return broker.IsOut(n.Note) || n.Pack != "" }

// noteLine is a line of OUT.jobs. A row's last line counts.
type noteLine struct {
	Version int    `json:"version"`
	Row     string `json:"row"`
	rowNote
}

const notesVersion = 3

// notes keeps beside the output what the rows have started and have cost, since their tasks end with the run.
type notes struct {
	path string

	mu sync.Mutex
	// byRow has each note by its row's sum.
	byRow map[string]rowNote
	// log is nil until a note is written.
	log *results.File
}

func loadNotes(out string) (*notes, error) {
	n := &notes{path: out + results.NotesEnding, byRow: map[string]rowNote{}}
	return n, results.EachLine(n.path, func(number int, text []byte) error {
		var entry noteLine
		switch {
		case json.Unmarshal(text, &entry) != nil && text[len(text)-1] != '\n':
			// A crash has cut it short, so the call that it announced was not made.
		case entry.Version != notesVersion:
			return input.Errorf("%s: line %d is damaged, or from a later release; without the file, jobs that still run are paid for again", n.path, number)
		case entry.isEmpty():
			delete(n.byRow, entry.Row)
		default:
			n.byRow[entry.Row] = entry.rowNote
		}
		return nil
	})
}

func (n *notes) get(sum input.Digest) rowNote {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.byRow[sum.String()]
}

func (n *notes) of(sum input.Digest) []byte { return n.get(sum).Note }

func (n *notes) triesOf(sum input.Digest) tries { return n.get(sum).Tries }

// tryName stands for a row's present try.
func (n *notes) tryName(sum input.Digest) string {
	if round := n.triesOf(sum).Round; round > 0 {
		return fmt.Sprint(sum, "-", round)
	}
	return sum.String()
}

// holding returns the notes of jobs that have not been seen to end, by their rows' sums.
func (n *notes) holding() map[string]remote.Note {
	n.mu.Lock()
	defer n.mu.Unlock()
	running := map[string]remote.Note{}
	for row, kept := range n.byRow {
		if note, _ := remote.ParseNote(kept.Note); note.HoldsSlots() { // its task will report a bad one
			running[row] = note
		}
	}
	return running
}

// anyOut reports whether some row has a call that is out.
func (n *notes) anyOut() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, kept := range n.byRow {
		if kept.isOut() {
			return true
		}
	}
	return false
}

// set changes a row's note.
func (n *notes) set(sum input.Digest, change func(*rowNote)) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	row := sum.String()
	note, had := n.byRow[row]
	change(&note)
	if !had && note.isEmpty() {
		return nil
	}
	if n.log == nil {
		if err := n.rewrite(); err != nil {
			return n.cannotWrite(err)
		}
	}
	n.byRow[row] = note
	if note.isEmpty() {
		delete(n.byRow, row)
	}
	text, err := httptask.Line(noteLine{notesVersion, row, note})
	if err == nil {
		err = n.log.Append(text)
	}
	return n.cannotWrite(err)
}

// save is set that returns once the note is on the disk.
func (n *notes) save(sum input.Digest, change func(*rowNote)) error {
	if err := n.set(sum, change); err != nil {
		return err
	}
	return n.sync()
}

func (n *notes) sync() error {
	n.mu.Lock()
	log := n.log
	n.mu.Unlock()
	if log == nil {
		return nil
	}
	return n.cannotWrite(log.Sync())
}

func (n *notes) cannotWrite(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot write %s: %w", n.path, err)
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
func (n *notes) close() error {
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
