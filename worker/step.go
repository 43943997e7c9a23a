package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/feedback"
)

const (
	maxStepBytes = 1 << 20
	maxStepName  = 256
)

// Step runs a named part of a handler once. When the task runs again, after a
// deferral, a retry or a crash, it returns the result that was stored. A step
// that fails is not stored, and its error is returned as it is.
//
// The result is stored in Redis as JSON, and vanishes with the task. It may have
// 1 MiB, and a task may have 1,000 steps; past either, the task fails.
// For a loop over pages, use [SaveCheckpoint].
//
// Once a task has a step, a call of its own that must wait over 5 s for a
// limiter returns an error instead. Return that error: the task is deferred, and
// its handler is free meanwhile.
//
// An attempt that has replayed a step may be taken to have made no call, and be charged no money.
// So tell [throttle.Settle] of each call that does not go through package upstream.
//
// Outside a worker, Step just runs the function.
func Step[T any](ctx context.Context, name string, run func(context.Context) (T, error)) (result T, err error) {
	steps := broker.StepsOf(ctx)
	if name == "" || len(name) > maxStepName {
		return result, finalError{fmt.Errorf("sluice: the step %.40q: its name must have from 1 to %d bytes", name, maxStepName)}
	}
	if steps == nil {
		return run(ctx)
	}
	call := feedback.From(ctx)
	data, err := loadStep(ctx, steps, name)
	if err != nil {
		return result, err
	}
	replayed := data != nil
	if replayed {
		err = json.Unmarshal(data, &result)
		if err != nil {
			return result, stepError(name, err)
		}
	} else {
		if call != nil {
			call.NoteStepRuns()
		}
		result, err = run(ctx)
		if err == nil {
			err = storeStep(ctx, steps, name, result)
		}
		if err != nil {
			return result, err
		}
	}
	if call != nil {
		call.NoteStep(replayed)
	}
	return result, nil
}

func loadStep(ctx context.Context, steps broker.Steps, name string) ([]byte, error) {
	data, err := steps.LoadStep(ctx, name)
	if err == nil {
		return data, nil
	}
	if call := feedback.From(ctx); call != nil && ctx.Err() == nil {
		call.DeferFor(0) // an outage of Redis spends no retry
	}
	return nil, stepError(name, err)
}

func storeStep[T any](ctx context.Context, steps broker.Steps, name string, result T) error {
	data, err := json.Marshal(result)
	if err != nil {
		return finalError{stepError(name, err)}
	}
	if len(data) > maxStepBytes {
		return finalError{stepError(name, fmt.Errorf("its result has %d bytes, and the most is 1 MiB", len(data)))}
	}
	err = steps.StoreStep(ctx, name, data)
	if errors.Is(err, broker.ErrTooManySteps) {
		return finalError{stepError(name, err)}
	}
	if err != nil {
		return stepError(name, err)
	}
	return nil
}

func stepError(name string, err error) error { return fmt.Errorf("sluice: the step %q: %w", name, err) }
