package batch

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/sched"
)

// mostBytesOut bounds the bodies that are in Redis at once, though one always may be.
const mostBytesOut = 32 << 20

// Where there are several tenants, each may have leastShare rows out however many the others have, up to mostWithTenants in all.
const leastShare, mostWithTenants = 16, 8000

// window is the rows that have been handed out and not yet answered. Its bounds
// keep memory, here and in Redis, from following the size of the file.
type window struct {
	// usual is how many rows one tenant may have out, and most how many all may.
	usual, most int
	freed       chan struct{}
	// beforeWait is what the feeder does each time that it looks at the window.
	beforeWait func(context.Context) error

	mu    sync.Mutex
	rows  map[string]*pending
	bytes int
	// again has the IDs of the rows that wait to be sent once more, in order.
	again []string
	// byTenant counts the rows, and freedTenants has the tenants that have had a row answered since takeFreed. Both are nil with one tenant.
	byTenant     map[string]int
	freedTenants map[string]bool
}

type pending struct {
	row
	size int
	sent bool
	last httptask.Result
}

// sending is a row with the ID of its next task.
type sending struct {
	id  string
	row *row
}

func newWindow(usual int, hasTenants bool) *window {
	w := &window{usual: usual, most: usual, freed: make(chan struct{}, 1), rows: map[string]*pending{}}
	if hasTenants {
		w.most, w.byTenant, w.freedTenants = max(2*usual, mostWithTenants), map[string]int{}, map[string]bool{}
	}
	return w
}

// hasRoomFor reports whether a tenant has less than its share. That is no more than it leaves for others, of twice the usual rows and of the bytes.
func (w *window) hasRoomFor(tenant string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	own := w.byTenant[tenant]
	leavesBytes := own == 0 || w.bytes/len(w.rows)*own < mostBytesOut-w.bytes
	return leavesBytes && (own < leastShare || own < 2*w.usual-len(w.rows))
}

func (w *window) awaitFreed(ctx context.Context) error {
	return w.await(ctx, func() bool { return len(w.freedTenants) > 0 })
}

func (w *window) takeFreed() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer clear(w.freedTenants)
	return slices.Collect(maps.Keys(w.freedTenants))
}

// await returns when ready does, with the lock held during ready. Only the feeder waits.
func (w *window) await(ctx context.Context, ready func() bool) error {
	for {
		if err := w.beforeWait(ctx); err != nil {
			return err
		}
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
	p := &pending{row: *r, size: r.size()}
	p.DropCells()
	if !p.isChecked {
		p.Payload.Body = nil
	}
	return w.await(ctx, func() bool {
		if len(w.rows) > 0 && (len(w.rows) >= w.most || w.bytes+p.size > mostBytesOut) {
			return false
		}
		w.put(id, p)
		return true
	})
}

// put adds a row, whether or not there is room. window.mu is held.
func (w *window) put(id string, p *pending) {
	w.rows[id], w.bytes = p, w.bytes+p.size
	if w.byTenant != nil {
		w.byTenant[p.Payload.Tenant]++
	}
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

// find returns a row that is out, or nil.
func (w *window) find(id string) *row {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p := w.rows[id]; p != nil {
		return &p.row
	}
	return nil
}

// nextAgain returns the first row that waits to be sent once more, or nil. popAgain takes it off their list.
func (w *window) nextAgain() (string, *row) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.again) == 0 {
		return "", nil
	}
	return w.again[0], &w.rows[w.again[0]].row
}

func (w *window) popAgain() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.again = w.again[1:]
}

func (w *window) size() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.rows)
}

// replace removes a row, if it is there. Those in again take its place, and are yet to be sent.
func (w *window) replace(id string, again []sending) {
	w.mu.Lock()
	defer w.mu.Unlock()
	p := w.rows[id]
	if p == nil {
		return
	}
	delete(w.rows, id)
	w.bytes -= p.size
	for _, next := range again {
		w.put(next.id, &pending{row: *next.row, size: next.row.size()})
		w.again = append(w.again, next.id)
	}
	if tenant := p.Payload.Tenant; w.byTenant != nil {
		w.freedTenants[tenant] = true
		if w.byTenant[tenant]--; w.byTenant[tenant] == 0 {
			delete(w.byTenant, tenant)
		}
	}
	w.wake()
}

// wake has the feeder look again.
func (w *window) wake() { sched.Signal(w.freed) }
