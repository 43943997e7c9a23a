package simulation

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/memstore"
	"github.com/sluice/sluice/throttle"
)

// handler does with a row's turn what a worker does, and reports whether the task has ended.
type handler func(ctx context.Context, puller *line.Puller, row int, turn line.Turn) bool

// serve plays a worker until ctx ends. It calls ended for each task that does.
func serve(ctx context.Context, t *testing.T, l *line.Line, attempt handler, ended func()) {
	var calls sync.WaitGroup
	defer calls.Wait()
	for puller := l.NewPuller(); ctx.Err() == nil; {
		pulled, err := puller.Pull(line.Served{Queues: map[string]int{"a": 0}}, 32, 0)
		if err != nil {
			t.Error(err)
			return
		}
		for _, turn := range pulled.Turns {
			row, _ := strconv.Atoi(turn.Ref.ID)
			calls.Go(func() {
				if attempt(ctx, puller, row, turn.Turn) {
					ended()
				}
			})
		}
		puller.Confirm()
		puller.Rest(ctx, min(max(pulled.Next, 20*ms), 200*ms))
	}
}

// runRows has two workers serve a number of tasks.
func runRows(t *testing.T, policy throttle.Policy, rows int, task func(int) line.Task, attempt handler) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	shared := &store{machine: memstore.New(), announced: func() {}}
	var workers sync.WaitGroup
	ended := make(chan struct{}, 2*rows)
	var l *line.Line
	for range 2 {
		limiter, err := throttle.New(shared, policy)
		if err != nil {
			t.Fatal(err)
		}
		own := line.Of(limiter)
		l = own
		workers.Go(func() { serve(ctx, t, own, attempt, func() { ended <- struct{}{} }) })
	}
	for row := range rows {
		if _, err := l.Join(task(row)); err != nil {
			t.Error(err)
		}
	}
	for range rows {
		select {
		case <-ended:
		case <-ctx.Done():
		}
	}
	cancel()
	workers.Wait()
}
