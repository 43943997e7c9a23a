package dispatch

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/backoff"
	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/script"
)

// maxLapses is how many of a task's bookings may lapse before the task gives up its handler.
const maxLapses = 3

// Job is a task on its way through a handler.
type Job struct {
	*broker.Attempt
	// Waiter is the task as the line knows it, once Admit has described it.
	Waiter line.Task

	d       *Dispatcher
	started time.Time

	mu           sync.Mutex
	tenant       string
	group        *group  // nil once the job has ended
	puller       *puller // of the line that gave the turn
	route        *Route  // that described the task, if one has
	turn         *line.Turn
	reachedRoute bool
	// leaveMember ends the handler's count against the share of its call's member. It is nil while the job has no permit.
	leaveMember func()
}

// countFor counts the job's handler against the member of a permit, in place of any that it had before. The permit may be nil.
func (j *Job) countFor(p *puller, permit *feedback.Call) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.leaveMember != nil {
		j.leaveMember()
	}
	j.leaveMember = nil
	if permit != nil && permit.Grant().Member != "" && j.group != nil {
		j.leaveMember = p.fromLine.Handlers.Hold(permit)
	}
}

// startJob hands a job to asynq. The job's group has already taken a handler for the job.
func (d *Dispatcher) startJob(j *Job) {
	j.d, j.started = d, time.Now()
	if j.turn != nil {
		j.countFor(j.puller, j.turn.Permit)
	}
	d.mu.Lock()
	d.jobs[j.Attempt] = j
	d.mu.Unlock()
	d.conn.Start(j.Attempt, j.end)
}

// Job returns the job of a task that the server is running, or nil.
func (d *Dispatcher) Job(task broker.Ref) *Job {
	d.mu.Lock()
	conn := d.conn
	d.mu.Unlock()
	if conn == nil {
		return nil
	}
	attempt := conn.Running(task)
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.jobs[attempt]
}

func (j *Job) end() {
	d := j.d
	j.mu.Lock()
	owner, unused, reached := j.group, j.turn, j.reachedRoute
	j.group, j.turn = nil, nil
	j.mu.Unlock()
	j.countFor(nil, nil)
	d.mu.Lock()
	delete(d.jobs, j.Attempt)
	if !reached && d.settings.Types == nil && d.routes[j.Type] != nil {
		delete(d.routes, j.Type)
	}
	d.mu.Unlock()
	if !reached && j.puller == nil {
		d.handlers.noteUnpaced()
	}
	d.handlers.release(owner, 1)
	j.giveBack(unused)
}

// giveBack undoes a turn that the task did not use. An error here only loses
// some quota, or leaves a place that is dropped when its turn comes.
func (j *Job) giveBack(turn *line.Turn) {
	switch {
	case turn == nil:
	case turn.Permit != nil:
		_ = turn.Permit.Cancel(context.Background())
	case turn.Placed:
		_ = j.puller.line.Leave(context.Background(), j.Ref)
	}
}

// Describe works out what the task asks of a route's policy. It must come before Admit.
func (j *Job) Describe(r *Route, task *asynq.Task) (err error) {
	intact := task.ResultWriter() != nil // a task that middleware has made anew has none
	if j.d.settings.Types == nil {
		j.d.learn(j.Type, r, intact)
	}
	r = r.of(j.Attempt)
	j.mu.Lock()
	known := j.route == r && intact
	j.reachedRoute, j.route = true, r
	var stale *line.Turn
	if j.turn != nil && !j.turnHoldsFor(r, known) {
		stale, j.turn = j.turn, nil
	}
	j.mu.Unlock()
	j.giveBack(stale)
	if !known {
		j.Waiter = waiterOf(j.Attempt)
		j.Waiter.Request, err = r.request(task, j.Note)
	}
	tenant := j.Waiter.Request.Value(limit.PerTenant)
	j.NoteTenant(tenant)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.tenant = tenant
	return err
}

// turnHoldsFor reports whether the turn that the task came with answers what a route asks. known
// is set if that route has described the task already. Job.mu is held.
func (j *Job) turnHoldsFor(r *Route, known bool) bool {
	if j.puller.line.Spec().Name != r.puller.line.Spec().Name {
		return false
	}
	// A permit can be fitted to another request, and a task's fault does not depend on its request.
	return known || j.turn.Permit != nil || j.turn.Probe.Verdict == script.TaskFault
}

// Tenant returns the task's tenant, once Describe has run. It is safe to call while the handler still runs.
func (j *Job) Tenant() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.tenant
}

func waiterOf(a *broker.Attempt) line.Task {
	// A job that is to be cancelled does not wait for its next poll.
	hasTurn := a.Interrupted || a.Cancelled && broker.IsOut(a.Note)
	return line.Task{Ref: a.Ref, Type: a.Type, Deadline: a.Deadline, Interrupted: hasTurn}
}

// claim returns the turn that the task came with, if any. A task with no turn is moved to
// its policy's group, if that group may have another handler, and room reports whether it is there.
func (j *Job) claim() (turn *line.Turn, room bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	turn, j.turn = j.turn, nil
	own := j.route.puller.group
	if turn == nil && j.group != nil && j.group != own {
		moved := j.d.handlers.move(j.group, own)
		if moved {
			j.group = own
		}
	}
	return turn, j.group == own
}

// Admit returns when the task may make its call, which may take a short sleep.
// A turn with no permit means that the task has not been admitted.
func (j *Job) Admit(ctx context.Context) (turn line.Turn, err error) {
	p := j.route.puller
	early, room := j.claim()
	switch {
	case early == nil:
		turn, err = p.fromLine.Ask(ctx, p.newcomer(j.Waiter, room))
	case early.Permit == nil:
		turn = *early
	default:
		early.Permit.AllowLateness(j.route.noteMiddlewareTime(time.Since(j.started)))
		turn, err = p.fromLine.FitToTask(ctx, j.Waiter, *early)
	}
	for lapses := 1; err == nil && turn.Permit != nil; lapses++ {
		j.countFor(p, turn.Permit)
		err = turn.Permit.AwaitOrKeep(ctx)
		if !errors.Is(err, limit.ErrLapsed) {
			break
		}
		if lapses == maxLapses {
			turn, err = p.fromLine.TradeForPlace(ctx, j.Waiter, turn)
		} else {
			turn, err = p.fromLine.AskAgain(ctx, j.Waiter, turn)
		}
	}
	if turn.Placed {
		p.grew()
	}
	return turn, err
}

// PutBack returns an admitted task to the front of the line.
func (j *Job) PutBack(ctx context.Context, admitted line.Turn, cause error) (line.Turn, error) {
	defer j.route.puller.grew()
	return j.route.puller.fromLine.PutBack(ctx, j.Waiter, admitted, cause)
}

// AwaitPoll gives the task a place in the line of a route's polls, for after a time.
func (j *Job) AwaitPoll(ctx context.Context, r *Route, request limit.Request, after time.Duration) (line.Turn, error) {
	defer r.polls.puller.grew()
	return r.polls.puller.fromLine.SetAside(ctx, line.Task{Ref: j.Ref, Type: j.Type, Deadline: j.Deadline, Request: request}, after)
}

// Delay is how long a task that was not admitted stays in asynq, unless the line takes it sooner.
func (d *Dispatcher) Delay(turn line.Turn, deadline time.Time) time.Duration {
	return fallback(d.jitter, turn.Probe.Wait, turn.Deferrals, deadline)
}

func fallback(jitter backoff.Jitter, wait time.Duration, deferrals int, deadline time.Time) time.Duration {
	// asynq cuts the time down to a whole second.
	delay := jitter.Deferral(wait, deferrals) + time.Second
	if !deadline.IsZero() {
		delay = min(delay, time.Until(deadline)-time.Second)
	}
	return delay
}
