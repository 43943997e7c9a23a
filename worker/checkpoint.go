package worker

import (
	"context"
	"encoding/json"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/feedback"
)

const checkpointStep = "@checkpoint"

// SaveCheckpoint stores how far a task has come, such as the cursor of its next page, in place of the
// last checkpoint. Unlike steps, there can be any number of them. A checkpoint is JSON of up to 1 MiB, and
// vanishes with the task. As with [Step], a task that has one is deferred where its next call must wait long.
//
// Outside a worker, it stores nothing.
func SaveCheckpoint[T any](ctx context.Context, value T) error {
	steps := broker.StepsOf(ctx)
	if steps == nil {
		return nil
	}
	if err := storeStep(ctx, steps, checkpointStep, value); err != nil {
		return err
	}
	if call := feedback.From(ctx); call != nil {
		call.NoteStep(false)
	}
	return nil
}

// LoadCheckpoint returns what the task last gave to [SaveCheckpoint], in this attempt or an earlier one, or else the zero value.
func LoadCheckpoint[T any](ctx context.Context) (value T, err error) {
	steps := broker.StepsOf(ctx)
	if steps == nil {
		return value, nil
	}
	data, err := loadStep(ctx, steps, checkpointStep)
	if data == nil {
		return value, err
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return value, stepError(checkpointStep, err)
	}
	if call := feedback.From(ctx); call != nil {
		call.NoteStep(true)
		call.NoteStepRuns() // the handler goes on from there
	}
	return value, nil
}
