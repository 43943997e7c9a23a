package workertest

import (
	"context"
	"sync"

	"github.com/sluice/sluice/internal/broker"
)

// WithSteps returns a context that keeps the results of [worker.Step]. Each [Run]
// with it is then one more attempt at the same task.
func WithSteps(ctx context.Context) context.Context { return broker.WithSteps(ctx, &steps{}) }

type steps struct{ results sync.Map }

func (s *steps) LoadStep(_ context.Context, name string) ([]byte, error) {
	stored, _ := s.results.Load(name)
	result, _ := stored.([]byte)
	return result, nil
}

func (s *steps) StoreStep(_ context.Context, name string, result []byte) error {
	s.results.Store(name, result)
	return nil
}
