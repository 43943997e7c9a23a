package broker

import (
	"bytes"
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

// A task's note says what the task has started at a provider. Package remote writes it, and
// every attempt gets it with the task. It is kept in the task's hash, and so vanishes with the task.

// NoteHeader gives a new task the note of one whose place it takes.
const NoteHeader = "sluice-v3-job"

// noteField is NOTE in lua/lease.lua.
const noteField = "sluice-v3-job"

// outPrefix opens a note that has a stage.
const outPrefix = `{"stage":`

// IsOut reports whether a note is of a call that has been sent, or may have been. Its task must not just be run again, or deleted.
func IsOut(note []byte) bool { return bytes.HasPrefix(note, []byte(outPrefix)) }

// ReadNote returns a task's note, or nil.
func ReadNote(ctx context.Context, rdb redis.UniversalClient, t Ref) ([]byte, error) {
	note, err := rdb.HGet(ctx, taskKey(t), noteField).Bytes()
	if errors.Is(err, redis.Nil) {
		return nil, nil
	}
	return note, err
}

// SaveNote replaces the task's note. It waits for Redis, and fails if the attempt is no longer the task's present one.
func (a *Attempt) SaveNote(ctx context.Context, note []byte) error {
	_, err := a.conn.writeField(ctx, a, noteScript, noteField, note)
	return err
}

// ReplaceNoteOnFailure gives the task another note if this attempt ends with its being archived, in the same step.
func (a *Attempt) ReplaceNoteOnFailure(note []byte) {
	a.conn.mu.Lock()
	defer a.conn.mu.Unlock()
	a.noteOnFailure = note
}
