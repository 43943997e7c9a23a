package virtual

import (
	"context"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/worker"
)

// restartAfter is how long a supervisor waits before it starts a worker again that could not reach Redis.
const restartAfter = time.Second

// RunServer has the process run a worker's server until the process is stopped. Any middleware must be added afterwards.
func (p *Process) RunServer(server *worker.Server) {
	server.Use(func(next asynq.Handler) asynq.Handler {
		return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			id, _ := asynq.GetTaskID(ctx)
			sched.Of(p).Enter("task " + id)
			return next.ProcessTask(ctx, task)
		})
	})
	p.start(server)
}

// start runs the server as a background goroutine. asynq's loops begin all at once, so no other goroutine may run until they block.
func (p *Process) start(server *worker.Server) {
	ticket := p.world.newTicket()
	p.world.running.Go(func() {
		p.world.park(goroutine{process: p, ticket: ticket, background: true})
		if server.Run(p.ctx) != nil && p.Sleep(restartAfter) == nil {
			p.start(server)
		}
	})
}
