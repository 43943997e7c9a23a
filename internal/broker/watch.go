package broker

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/internal/script"
)

const (
	// WatchEvery is how often a Watch looks.
	WatchEvery = 250 * time.Millisecond
	// watchPage is how many tasks three commands look at.
	watchPage = 500
)

// Watch looks at all the tasks that a process waits for together. It is safe for concurrent use.
type Watch struct {
	rdb   redis.UniversalClient
	sched sched.Scheduler

	mu      sync.Mutex
	waiting map[chan struct{}]Ref
	looking bool
}

// NewWatch returns a watch, which contacts Redis only while something waits.
func NewWatch(rdb redis.UniversalClient) *Watch {
	return &Watch{rdb: rdb, sched: sched.Of(rdb), waiting: map[chan struct{}]Ref{}}
}

// Waiting counts the calls of Await that have not returned.
func (w *Watch) Waiting() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.waiting)
}

// Await returns when a task is worth a look of its own, since it may have finished or be gone, or else when the context ends.
func (w *Watch) Await(ctx context.Context, t Ref) error {
	changed := make(chan struct{}, 1)
	w.mu.Lock()
	w.waiting[changed] = t
	if !w.looking {
		w.looking = true
		w.sched.Go(w.keepLooking)
	}
	w.mu.Unlock()
	w.sched.Await(ctx, changed)
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.waiting, changed)
	return ctx.Err()
}

// watched returns who waits, by queue and task. With nobody, the looking ends.
func (w *Watch) watched() map[string]map[string][]chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	all := map[string]map[string][]chan struct{}{}
	for changed, t := range w.waiting {
		if all[t.Queue] == nil {
			all[t.Queue] = map[string][]chan struct{}{}
		}
		all[t.Queue][t.ID] = append(all[t.Queue][t.ID], changed)
	}
	w.looking = len(all) > 0
	return all
}

func (w *Watch) keepLooking() {
	for {
		_ = w.sched.Sleep(context.Background(), WatchEvery)
		all := w.watched()
		if len(all) == 0 {
			return
		}
		for queue, byID := range all {
			for ids := range slices.Chunk(slices.Sorted(maps.Keys(byID)), watchPage) {
				for _, id := range w.ended(queue, ids) {
					for _, changed := range byID[id] {
						sched.Signal(changed)
					}
				}
			}
		}
	}
}

// ended returns those of some tasks that have finished or are gone. After an error that no waiting mends, it returns them all.
func (w *Watch) ended(queue string, ids []string) (ended []string) {
	ctx, refs, keys := context.Background(), make([]Ref, len(ids)), make([]string, len(ids))
	for i, id := range ids {
		refs[i] = Ref{Queue: queue, ID: id}
		keys[i] = taskKey(refs[i])
	}
	trip := w.rdb.Pipeline()
	completed, archived := trip.ZMScore(ctx, queueKey(queue, "completed"), ids...), trip.ZMScore(ctx, queueKey(queue, "archived"), ids...)
	existing := trip.Exists(ctx, keys...)
	if _, err := trip.Exec(ctx); script.IsPermanent(err) {
		return ids
	} else if err != nil {
		return nil
	}
	var phases []Phase
	if existing.Val() < int64(len(ids)) {
		phases, _ = Phases(ctx, w.rdb, refs) // the next look tries again
	}
	for i, id := range ids {
		if completed.Val()[i] > 0 || archived.Val()[i] > 0 || len(phases) > 0 && phases[i] == Missing {
			ended = append(ended, id)
		}
	}
	return ended
}
