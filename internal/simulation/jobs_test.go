package simulation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/internal/virtual"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

const (
	jobQueue, jobTasks = "a", 16
	pollEvery          = 400 * ms
	// A job reserves jobReservation, and costs jobCost once it is seen to succeed.
	jobReservation, jobCost = 100, 7
)

// remoteJob is one that the provider has run.
type remoteJob struct {
	task       int
	start, end time.Duration
	cancelled  bool
}

// jobPlay is a fleet whose tasks are jobs, and their provider.
type jobPlay struct {
	books
	slots      int
	idempotent bool
	// badPolls is the share of polls that are refused or fail.
	badPolls float64
	// takes has how long each task's job runs. A submit is carried out at once, and answered after submitTakes.
	takes       []time.Duration
	submitTakes time.Duration

	supervisor *virtual.Process
	workers    []*virtual.Process
	jobs       []*remoteJob
	// unwanted has the tasks that were cancelled. faultsLeft may yet strike, and mayLose counts those that can cost a task its reply.
	unwanted            map[int]bool
	faultsLeft, mayLose int
	isFaulty            bool
}

func (p *jobPlay) submit(ctx context.Context, process *virtual.Process) (int, error) {
	id, _ := asynq.GetTaskID(ctx)
	task, _ := strconv.Atoi(id) // enqueue wrote it
	index := slices.IndexFunc(p.jobs, func(j *remoteJob) bool { return j.task == task })
	if index < 0 || !p.idempotent {
		p.Note("the job of task %d starts", task)
		index, p.jobs = len(p.jobs), append(p.jobs, &remoteJob{task: task, start: p.Now(), end: p.Now() + p.takes[task]})
	}
	return index, sched.Of(process).Sleep(ctx, p.submitTakes)
}

func (p *jobPlay) poll(ctx context.Context, _ *asynq.Task, index int) (bool, error) {
	switch job := p.jobs[index]; {
	case p.Random.Float64() < p.badPolls:
		return false, pick(p.Random, error(&throttle.CooldownError{Wait: 300 * ms}), errors.New("HTTP 502"))
	case job.cancelled:
		return true, asynq.SkipRetry
	case p.Now() < job.end:
		return false, nil
	}
	throttle.Settle(ctx, throttle.Cost{throttle.Spend: jobCost})
	return true, nil
}

func (p *jobPlay) cancel(_ context.Context, _ *asynq.Task, index int) error {
	if job := p.jobs[index]; p.Now() < job.end {
		job.end, job.cancelled = p.Now(), true
	}
	return nil
}

func (p *jobPlay) startWorker(index int) {
	p.workersStarted++
	process := p.NewProcess(fmt.Sprint("worker", p.workersStarted))
	server := worker.NewServer(process, worker.Config{Options: worker.Options{Logger: zap.NewNop()}, Concurrency: 4, Queues: map[string]int{jobQueue: 1}})
	server.Handle(taskType, p.newLimiter(process), worker.Job[int]{
		Submit: func(ctx context.Context, _ *asynq.Task) (int, error) { return p.submit(ctx, process) },
		Poll:   p.poll, Cancel: p.cancel, Every: pollEvery, Idempotent: p.idempotent,
	}.Handler())
	process.RunServer(server)
	p.workers[index] = process
}

// strike is chaos.beforeStep for the workers of jobs. A task has no retries, so it survives two crashes at the most.
func (p *jobPlay) strike(process *virtual.Process) {
	index := slices.Index(p.workers, process)
	if p.faultsLeft == 0 || index < 0 || p.Random.IntN(stepsPerIncident) > 0 {
		return
	}
	p.faultsLeft--
	lasts := pick(p.Random, 300*ms, 4*time.Second, 12*time.Second, 35*time.Second)
	replace := func() {
		p.workers[index] = nil
		p.supervisor.Go(func() { p.startWorker(index) })
	}
	switch p.Random.IntN(5) {
	case 0:
		process.Kill()
		replace()
		p.mayLose++
	case 1:
		process.Stop()
		replace()
	case 2:
		process.CutOff(lasts)
		p.mayLose++
	case 3:
		// A longer freeze between a submit's note and its call could start a job at any later time, which nothing can count.
		process.Freeze(min(lasts, 12*time.Second))
		p.mayLose++
	case 4:
		p.Redis.Restart(lasts)
	}
}

func jobsUnderFaults(t *testing.T, world *virtual.World, _ uint64) error {
	random := world.Random
	p := &jobPlay{
		slots: 1 + random.IntN(4), idempotent: random.IntN(3) == 0, submitTakes: pick(random, 0, 300*ms),
		supervisor: world.NewProcess("supervisor"), workers: make([]*virtual.Process, 2), unwanted: map[int]bool{}, isFaulty: random.IntN(4) > 0,
	}
	p.books = newBooks(&fleet{World: world, t: t, policy: throttle.Policy{Name: "api", Limits: []throttle.Limit{
		{Name: "jobs", Concurrency: int64(p.slots)}, monthly("all", "", 1e9), monthly("each", "call", 1e9),
	}}})
	for range jobTasks {
		p.takes = append(p.takes, pick(random, time.Second, 2*time.Second, 3*time.Second))
	}
	if p.isFaulty {
		p.faultsLeft, p.badPolls, world.BeforeStep = 1+random.IntN(2), pick(random, 0, 0.2), p.strike
		world.Redis.Faults = virtual.Faults{LostRequests: pick(random, 0, 0.03), LostReplies: pick(random, 0, 0.03), Repeats: pick(random, 0, 0.03)}
	}
	for i := range p.workers {
		p.startWorker(i)
	}
	world.RunFor(0)
	sent := p.send()
	p.runUntil(10*time.Minute, func() bool { return *sent && p.allEnded() })
	p.faultsLeft, world.Redis.Faults = 0, virtual.Faults{}
	world.RunFor(time.Minute)
	return errors.Join(p.slotsHold(), p.tasksEndRightly(), p.nothingIsHeld(), p.slotsAreUsed())
}

// send enqueues the tasks, and later cancels two. What it returns is set once it has done so.
func (p *jobPlay) send() (done *bool) {
	producer, done := p.newProducer(), new(bool)
	producer.Go(func() {
		for task := range jobTasks {
			keys, cost := map[string]string{"call": strconv.Itoa(task)}, throttle.Cost{throttle.Spend: jobReservation}
			producer.enqueue(task, jobQueue, "api", throttle.Request{Tenant: fmt.Sprint(task * 2 / jobTasks), Keys: keys, Cost: cost})
		}
		for range 2 {
			_ = producer.Sleep(1500 * ms)
			if len(p.jobs) > 0 {
				task := p.jobs[len(p.jobs)-1].task
				p.unwanted[task] = true
				_ = producer.client.Cancel(producer.Context(), jobQueue, strconv.Itoa(task)) // it may come too late
			}
		}
		*done = true
	})
	return done
}

func (p *jobPlay) allEnded() bool {
	for task := range jobTasks {
		if info := p.info(task, jobQueue); info != nil && info.State != asynq.TaskStateCompleted && info.State != asynq.TaskStateArchived {
			return false
		}
	}
	return true
}

func (p *jobPlay) runningAt(at time.Duration) (n int) {
	for _, job := range p.jobs {
		if job.start <= at && at < job.end {
			n++
		}
	}
	return n
}

func (p *jobPlay) slotsHold() error {
	for _, job := range p.jobs {
		if n := p.runningAt(job.start); n > p.slots {
			return fmt.Errorf("jobs: %d run at %v, and the limit is %d", n, job.start, p.slots)
		}
	}
	return nil
}

// tasksEndRightly compares each task's end and its charge with what the provider has run for it.
func (p *jobPlay) tasksEndRightly() error {
	for task := range jobTasks {
		jobs := slices.DeleteFunc(slices.Clone(p.jobs), func(j *remoteJob) bool { return j.task != task })
		info := p.info(task, jobQueue)
		_, own := p.budgets(task)
		// A worker that dies may also have had a call admitted that it never made.
		doubt := int64(p.mayLose) * jobReservation
		var right bool
		switch {
		case len(jobs) > 1:
		case info == nil:
			right = p.unwanted[task] && own.Used <= jobCost+doubt
		case info.State == asynq.TaskStateCompleted:
			right = len(jobs) == 1 && own.Used >= jobCost && own.Used <= jobCost+doubt
		case strings.HasPrefix(info.LastErr, "outcome_unknown"):
			right = p.mayLose > 0 && !p.idempotent && own.Used >= int64(len(jobs))*jobReservation
		}
		if !right {
			return fmt.Errorf("jobs: task %d had %d jobs, is charged %d, and stands as %+v", task, len(jobs), own.Used, info)
		}
	}
	return nil
}

func (p *jobPlay) nothingIsHeld() error {
	status, err := p.reader.Status(p.t.Context(), limit.Request{})
	if all, _ := p.budgets(0); err != nil || status.Jobs+status.Levels[0].Used+all.Reserved > 0 || all.Used != p.ledger() {
		return fmt.Errorf("jobs: %d jobs, %d slots and %d of money are still held; the budget has %d and the ledger %d (%w)",
			status.Jobs, status.Levels[0].Used, all.Reserved, all.Used, p.ledger(), err)
	}
	return nil
}

// slotsAreUsed checks, where there were no faults, that each job's end is soon followed by another's start, and that the tenants take turns.
func (p *jobPlay) slotsAreUsed() error {
	if p.isFaulty {
		return nil
	}
	const noticed = pollEvery + 400*ms
	ends := make([]time.Duration, len(p.jobs))
	for i, job := range p.jobs {
		ends[i] = job.end
	}
	slices.Sort(ends)
	for i, job := range p.jobs[p.slots:] {
		if job.start > ends[i]+noticed+p.submitTakes {
			return fmt.Errorf("jobs: a slot was free at %v, and was taken at %v", ends[i], job.start)
		}
	}
	if !slices.ContainsFunc(p.jobs[:p.slots+2], func(j *remoteJob) bool { return j.task >= jobTasks/2 }) {
		return errors.New("jobs: the second tenant waited behind the first")
	}
	return nil
}

func TestJobsUnderFaults(t *testing.T) { game(jobsUnderFaults).playSeeds(t, 1) }
