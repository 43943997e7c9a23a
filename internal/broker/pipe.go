package broker

import (
	"context"
	"runtime"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/sched"
)

// runner sends a script, or adds it to a pipeline.
type runner func(context.Context, redis.Scripter) *redis.Cmd

// pipe sends scripts that are ready together in one round trip. No script waits for
// another: tasks that were admitted together just tend to end together.
type pipe struct {
	rdb   redis.UniversalClient
	sched sched.Scheduler

	mu      sync.Mutex
	next    *trip
	sending bool
}

type trip struct {
	redis.Pipeliner
	done chan struct{}
}

func (p *pipe) send(ctx context.Context, run runner) *redis.Cmd {
	p.mu.Lock()
	if p.next == nil {
		p.next = &trip{p.rdb.Pipeline(), make(chan struct{})}
	}
	mine := p.next
	cmd := run(ctx, mine)
	if !p.sending {
		p.sending = true
		p.sched.Go(p.flush)
	}
	p.mu.Unlock()
	p.sched.Await(context.Background(), mine.done)
	return cmd
}

func (p *pipe) flush() {
	for {
		runtime.Gosched() // lets other goroutines add their scripts first
		p.mu.Lock()
		trip := p.next
		p.next, p.sending = nil, trip != nil
		p.mu.Unlock()
		if trip == nil {
			return
		}
		_, _ = trip.Exec(context.Background()) // each script has its own error
		close(trip.done)
	}
}
