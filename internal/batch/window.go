package batch

import (
	"context"
	"sync"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/sched"
)

// mostBytesOut bounds the bodies that are in Redis at once, though one always may be.
const mostBytesOut = 32 << 20

// window is the rows that have been handed out and not yet answered. Its bounds
// keep memory, here and in Redis, from following the size of the file.
type window struct {
	most  int
	freed chan struct{}

	mu    sync.Mutex
	rows  map[string]*pending
	bytes int
}

type pending struct {
	row
	size int
	sent bool
	last httptask.Result
}

func newWindow(most int) *window {
	return &window{most: most, freed: make(chan struct{}, 1), rows: map[string]*pending{}}
}

// await returns when ready does, with the lock held during ready. Only the feeder waits.
func (w *window) await(ctx context.Context, ready func() bool) error {
	for {
		w.mu.Lock()
		ok := ready()
		w.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-w.freed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (w *window) add(ctx context.Context, id string, r *row) error {
	p := &pending{row: *r, size: len(r.payload.Body) + len(r.metadata)}
	p.payload.Body, p.cells = nil, nil
	return w.await(ctx, func() bool {
		if len(w.rows) > 0 && (len(w.rows) >= w.most || w.bytes+p.size > mostBytesOut) {
			return false
		}
		w.rows[id], w.bytes = p, w.bytes+p.size
		return true
	})
}

func (w *window) drain(ctx context.Context) error {
	return w.await(ctx, func() bool { return len(w.rows) == 0 })
}

// sent notes that a row's task is in Redis, so that its absence means something.
func (w *window) sent(id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p := w.rows[id]; p != nil {
		p.sent = true
	}
}

func (w *window) sentIDs() (ids []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for id, p := range w.rows {
		if p.sent {
			ids = append(ids, id)
		}
	}
	return ids
}

// latest keeps the result of a row's call, or if it has made none this time, returns that of its last.
func (w *window) latest(id string, result httptask.Result) httptask.Result {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p := w.rows[id]; p != nil && result == (httptask.Result{}) {
		return p.last
	} else if p != nil {
		p.last = result
	}
	return result
}

func (w *window) size() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.rows)
}

// take removes a row. It returns nil for one that is not there, as when a task ran twice.
func (w *window) take(id string) *row {
	w.mu.Lock()
	defer w.mu.Unlock()
	p := w.rows[id]
	if p == nil {
		return nil
	}
	delete(w.rows, id)
	w.bytes -= p.size
	w.wake()
	return &p.row
}

// wake has the feeder look again.
func (w *window) wake() { sched.Signal(w.freed) }
