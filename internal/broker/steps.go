package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"
)

// MaxSteps is how many steps a task may store.
const MaxSteps = 1000

const stepField = "sluice-v2-step:"

// Steps keeps the results of a task's steps.
type Steps interface {
	// LoadStep returns nil for a step that has not been stored.
	LoadStep(ctx context.Context, name string) ([]byte, error)
	StoreStep(ctx context.Context, name string, result []byte) error
}

type stepsKey struct{}

// WithSteps returns a context whose tasks keep their steps in s.
func WithSteps(ctx context.Context, s Steps) context.Context {
	return context.WithValue(ctx, stepsKey{}, s)
}

// StepsOf returns what WithSteps was given, or nil.
func StepsOf(ctx context.Context) Steps {
	s, _ := ctx.Value(stepsKey{}).(Steps)
	return s
}

// attemptSteps is the steps of one attempt at a task.
type attemptSteps struct {
	conn *Conn
	// started is how many attempts the server had started when this one's context was made.
	// Any attempt after those is a later one, even if it is at the same task.
	started int64
}

// NewSteps returns the steps for the context of a task that asynq is about to run.
func (c *Conn) NewSteps() Steps {
	c.mu.Lock()
	defer c.mu.Unlock()
	return attemptSteps{c, c.started}
}

// LoadStep reads a step from the hash of the context's task, with which it vanishes.
func (s attemptSteps) LoadStep(ctx context.Context, name string) ([]byte, error) {
	result, err := s.conn.HGet(ctx, taskKey(RefOf(ctx)), stepField+name).Bytes()
	if errors.Is(err, redis.Nil) {
		return nil, nil
	}
	return result, err
}

// StoreStep waits for Redis, since the step has been paid for. It lands only while the attempt is the task's present one.
func (s attemptSteps) StoreStep(ctx context.Context, name string, result []byte) error {
	c := s.conn
	a := c.Running(RefOf(ctx))
	if a == nil || a.number > s.started {
		return errAttemptEnded
	}
	stored, err := c.writeField(ctx, a, stepScript, stepField+name, result, MaxSteps)
	if err == nil && stored == 0 {
		return ErrTooManySteps
	}
	return err
}

// ErrTooManySteps is StoreStep's error past MaxSteps.
var ErrTooManySteps = fmt.Errorf("a task may have at most %d steps", MaxSteps)
