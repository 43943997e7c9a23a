package dispatch

import (
	"context"
	"maps"
	"time"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/sched"
)

const (
	publishEvery = time.Minute
	// lookEvery is how often one of the idle lines is looked at, in case its announcement was missed.
	lookEvery = 3 * time.Second
)

// watcher finds the tasks that other processes have enqueued. An idle queue costs one command a
// round, so an idle worker costs the same with 100 policies as with one.
type watcher struct {
	*Dispatcher
	// announcements has each queue's announcements, while the queue has announcements or pending tasks.
	announcements map[string]map[string]string
}

func (d *Dispatcher) watch(ctx context.Context) {
	w := watcher{d, map[string]map[string]string{}}
	queues := newUpkeep(d)
	var published, pulsed time.Time
	looked, next, failed := time.Now(), 0, false
	poll := min(d.settings.Poll, registry.AnnouncedFor/3)
	for {
		pullers := d.allPullers()
		if time.Since(published) > publishEvery && queues.publish(ctx, pullers) {
			published = time.Now()
		}
		if time.Since(pulsed) > registry.PulseEvery {
			queues.pulse(ctx, pullers)
			pulsed = time.Now()
		}
		var err error
		for _, queue := range d.queues {
			if failure := w.look(ctx, queue, pullers); failure != nil {
				err, published = failure, time.Time{} // Redis may come back empty
			}
		}
		if failed && err == nil {
			for _, p := range pullers {
				p.fromLine.Wake()
			}
		}
		failed = err != nil
		if time.Since(looked) > lookEvery && len(pullers) > 0 {
			pullers[next%len(pullers)].fromLine.Wake()
			looked, next = time.Now(), next+1
		}
		if d.sched.Sleep(ctx, sched.Between(poll*3/4, poll*5/4)) != nil {
			return
		}
	}
}

func (w watcher) look(ctx context.Context, queue string, pullers []*puller) error {
	if w.isPaused(queue) {
		paused, err := broker.IsPaused(ctx, w.rdb, queue)
		if err != nil || paused {
			return err
		}
		w.notePaused(queue, false)
		for _, p := range pullers {
			p.grew()
		}
	}
	before, wasBusy := w.announcements[queue]
	if !wasBusy {
		if n, err := w.rdb.Exists(ctx, broker.PendingKey(queue), registry.LinesKey(queue)).Result(); n == 0 {
			return err
		}
	}
	trip := w.rdb.Pipeline()
	pending, lines := trip.Exists(ctx, broker.PendingKey(queue)), trip.HGetAll(ctx, registry.LinesKey(queue))
	if _, err := trip.Exec(ctx); err != nil {
		return err
	}
	w.announcements[queue] = maps.Clone(lines.Val())
	if pending.Val() == 0 && len(lines.Val()) == 0 {
		delete(w.announcements, queue)
	}
	for _, p := range pullers {
		if name := p.line.Spec().Name; lines.Val()[name] != "" && lines.Val()[name] != before[name] {
			p.grew()
		}
	}
	if pending.Val() > 0 {
		sched.Signal(w.pending)
	}
	return nil
}

func (d *Dispatcher) isPaused(queue string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.paused[queue]
}

func (d *Dispatcher) notePaused(queue string, paused bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.paused[queue] = paused
}
