package broker

import (
	"bytes"
	"iter"
	"time"

	"github.com/hibiken/asynq"
	"google.golang.org/protobuf/encoding/protowire"
)

// Fields of asynq's task message.
const (
	fieldType      protowire.Number = 1
	fieldPayload   protowire.Number = 2
	fieldID        protowire.Number = 3
	fieldError     protowire.Number = 7
	fieldDeadline  protowire.Number = 9
	fieldRetention protowire.Number = 12
	fieldHeader    protowire.Number = 15
)

// field is one field of a message: all its bytes, and its value as one of the two kinds.
type field struct {
	raw, bytes []byte
	number     uint64
}

// fields stops at the end of a message, or where it was cut off.
func fields(message []byte) iter.Seq2[protowire.Number, field] {
	return func(yield func(protowire.Number, field) bool) {
		for len(message) > 0 {
			number, kind, length := protowire.ConsumeField(message)
			if length < 0 {
				return
			}
			f := field{raw: message[:length]}
			if value := f.raw[protowire.SizeTag(number):]; kind == protowire.BytesType {
				f.bytes, _ = protowire.ConsumeBytes(value)
			} else {
				f.number, _ = protowire.ConsumeVarint(value)
			}
			message = message[length:]
			if !yield(number, f) {
				return
			}
		}
	}
}

func textField(number protowire.Number, text string) []byte {
	return protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), text)
}

// readType returns a task's type, which is the first field of its message.
func readType(message []byte) string {
	for _, f := range fields(message) {
		return string(f.bytes)
	}
	return ""
}

// These open two of the headers. A header's name is its field 1, and its value field 2.
var dropPayloadName, noteName = textField(1, DropPayloadHeader), textField(1, NoteHeader)

func (a *Attempt) readMessage() {
	a.ResultDiscarded = true
	for number, f := range fields(a.message) {
		switch number {
		case fieldType:
			a.Type = string(f.bytes)
		case fieldID:
			a.Ref.ID = string(f.bytes)
		case fieldDeadline:
			if f.number > 0 {
				a.Deadline = time.Unix(int64(f.number), 0)
			}
		case fieldRetention:
			a.ResultDiscarded = false
		case fieldHeader:
			a.dropsPayload = a.dropsPayload || bytes.HasPrefix(f.bytes, dropPayloadName)
			if value, isNote := bytes.CutPrefix(f.bytes, noteName); isNote && len(a.Note) == 0 {
				for _, note := range fields(value) {
					a.Note = note.bytes
				}
			}
		}
	}
}

// Task returns the task as its handler will get it, but for its ResultWriter.
func (a *Attempt) Task() *asynq.Task {
	task, _ := decode(a.message)
	return task
}

func decode(message []byte) (task *asynq.Task, lastError string) {
	var payload []byte
	headers := map[string]string{}
	for number, f := range fields(message) {
		switch number {
		case fieldError:
			lastError = string(f.bytes)
		case fieldPayload:
			payload = f.bytes
		case fieldHeader:
			var pair [3]string // the name is field 1, and the value field 2
			for i, part := range fields(f.bytes) {
				pair[min(i, 2)] = string(part.bytes)
			}
			headers[pair[1]] = pair[2]
		}
	}
	return asynq.NewTaskWithHeaders(readType(message), payload, headers), lastError
}

// without returns a message that lacks a field.
func without(message []byte, unwanted protowire.Number) (changed []byte) {
	for number, f := range fields(message) {
		if number != unwanted {
			changed = append(changed, f.raw...)
		}
	}
	return changed
}

// withError returns a message with another last error.
func withError(message []byte, text string) []byte {
	return append(without(message, fieldError), textField(fieldError, text)...)
}
