package script

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/memstore"
	"github.com/sluice/sluice/internal/sched"
)

// maxOps bounds one run of the script, and so how long it holds Redis.
const maxOps = 64

// Options describe the policy that a runner runs.
type Options struct {
	Policy string
	// Header returns the arguments that describe the policy, with the calendar around a time.
	Header func(around time.Time) []string
	// Members is the size of the policy's pool, or 0.
	Members int
	// Quick is set for a policy of one plain token bucket.
	Quick *Quick
	// HasStandIn is set if callers have another answer while Redis is down, and so
	// should not wait to find out whether it is back.
	HasStandIn bool
	// Piggyback returns operations to send before the others in a run, and a
	// function to call if that run fails.
	Piggyback func() (calls []*Call, failed func())
}

// Runner runs one policy's operations. While one run of the script is out,
// further callers queue, and go together in the next. It is safe for concurrent use.
type Runner struct {
	options Options
	store   store
	rdb     redis.UniversalClient // nil for an in-process store
	keys    []string              // what the scripts declare, the state hash first
	sched   sched.Scheduler

	nonces     string
	serial     atomic.Int64
	header     atomic.Pointer[[]string]
	roundTrip  atomic.Int64 // smoothed, in nanoseconds
	answeredAt atomic.Int64 // when a run last succeeded, in Unix nanoseconds

	mu     sync.Mutex
	busy   bool
	queue  []*Call
	health health
	epoch  *epochReading
}

// New returns a runner whose state is in Redis or, with a nil client, in this process.
func New(rdb redis.UniversalClient, o Options) *Runner {
	r := &Runner{
		options: o, store: redisStore{rdb}, rdb: rdb, keys: declaredKeys(o.Policy),
		sched: sched.Of(rdb), nonces: rand.Text()[:12],
	}
	if rdb == nil {
		r.store, r.options.Quick = localStore{memstore.New()}, nil
	}
	r.Refresh()
	return r
}

// Refresh has the next run use what Options.Header now returns.
func (r *Runner) Refresh() { r.header.Store(new(r.options.Header(time.Now()))) }

// Redis returns the client, or nil for an in-process store.
func (r *Runner) Redis() redis.UniversalClient { return r.rdb }

// RoundTrip is the time that a run usually takes.
func (r *Runner) RoundTrip() time.Duration { return time.Duration(r.roundTrip.Load()) }

// Call is one operation on its way.
type Call struct {
	*signature
	request, reply reflect.Value
	// allow is set for a request that may be merged with its equals.
	allow *allowCall
	// lead is an operation that goes just before this one, or nil.
	lead *Call
	// undo is called if the operation succeeded after its caller had left.
	undo func()
	// nonce is that of the last run which carried the operation.
	nonce string

	done chan struct{}
	// decided is set by whichever comes first: the caller leaving, or the runner answering.
	decided atomic.Bool
	err     error
}

func (r *Runner) do(ctx context.Context, c *Call) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	r.mu.Lock()
	if err := r.refuseIfDown(c); err != nil {
		r.mu.Unlock()
		return err
	}
	// A context that ends could cut off the reply that undo needs, so such a call goes through the queue.
	if !r.busy && (c.undo == nil || ctx.Done() == nil) {
		r.busy = true
		r.mu.Unlock()
		r.send(ctx, []*Call{c})
		r.mu.Lock()
		r.busy = false
		r.enqueue()
		r.mu.Unlock()
		return c.err
	}
	r.enqueue(c)
	r.mu.Unlock()
	if r.sched.Await(ctx, c.done) {
		return c.err
	}
	answered := c.decided.Swap(true)
	if !answered {
		return ctx.Err()
	}
	r.sched.Await(context.Background(), c.done)
	return c.err
}

func (r *Runner) doAll(calls []*Call) (answered int, err error) {
	if len(calls) == 0 {
		return 0, nil
	}
	r.mu.Lock()
	err = r.refuseIfDown(calls[0])
	if err == nil {
		r.enqueue(calls...)
	}
	r.mu.Unlock()
	if err != nil {
		return 0, err
	}
	r.sched.Await(context.Background(), calls[len(calls)-1].done)
	for i, c := range calls {
		if c.err != nil {
			return i, c.err
		}
	}
	return len(calls), nil
}

// enqueue adds calls to the queue, and sees that it is being sent. The lock is held.
func (r *Runner) enqueue(calls ...*Call) {
	for _, c := range calls {
		c.done = make(chan struct{})
	}
	r.queue = append(r.queue, calls...)
	if !r.busy && len(r.queue) > 0 {
		r.busy = true
		r.sched.Go(r.sendQueued)
	}
}

// opsPerRun is maxOps, or fewer for a large pool, where each operation looks at every member.
func (r *Runner) opsPerRun() int { return min(maxOps, maxOps*4/max(r.options.Members, 1)) }

func (r *Runner) nextBatch() []*Call {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := min(len(r.queue), r.opsPerRun())
	if n == 0 {
		r.busy, r.queue = false, nil
		return nil
	}
	if n < len(r.queue) {
		// A crowd of newcomers must not hold up the pulls and the endings, or the quota would idle while they are given places.
		slices.SortStableFunc(r.queue, func(a, b *Call) int { return cmp.Compare(a.traits&yields, b.traits&yields) })
	}
	batch := r.queue[:n:n]
	r.queue = r.queue[n:]
	return batch
}

func (r *Runner) sendQueued() {
	for batch := r.nextBatch(); batch != nil; batch = r.nextBatch() {
		wanted := batch[:0]
		for _, c := range batch {
			if !c.decided.Load() {
				wanted = append(wanted, c)
			}
		}
		r.send(context.Background(), wanted)
		for _, c := range wanted {
			callerLeft := c.decided.Swap(true)
			if callerLeft && c.err == nil && c.undo != nil {
				r.sched.Go(c.undo)
			}
			close(c.done)
		}
	}
}

// send runs the script once and gives each operation its answer.
func (r *Runner) send(ctx context.Context, batch []*Call) {
	calls, failed := r.options.Piggyback()
	calls = slices.Grow(calls, len(batch))
	for _, c := range merge(batch) {
		if c.lead != nil {
			calls = append(calls, c.lead)
		}
		calls = append(calls, c)
	}
	sent := time.Now()
	err := r.run(ctx, calls, sent)
	if err == nil {
		r.noteRoundTrip(time.Since(sent))
		r.answeredAt.Store(time.Now().UnixNano())
	} else if failed != nil {
		failed()
	}
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	} else if r.rdb != nil {
		err = r.noteHealth(err)
	}
	for _, c := range batch {
		c.err = err
		if c.traits&voidsReservations != 0 {
			r.forgetEpoch()
		}
	}
}

// wrongCalendar opens the result of a run whose calendar does not cover Redis's time, which follows.
const wrongCalendar = "calendar"

func (r *Runner) run(ctx context.Context, calls []*Call, sent time.Time) error {
	if answered, err := r.runQuick(ctx, calls); answered || err != nil {
		return err
	}
	for range 3 {
		rest, err := r.store.run(ctx, r.keys, r.arguments(calls))
		if err != nil {
			return err
		}
		status, err := next[string](&rest, "status")
		if err != nil {
			return err
		}
		if status == wrongCalendar {
			now, _ := next[int64](&rest, "time")
			r.header.Store(new(r.options.Header(time.UnixMicro(now))))
			continue
		}
		for _, c := range calls {
			if err := c.signature.reply.decode(&rest, c.reply, sent); err != nil {
				return err
			}
		}
		return nil
	}
	return errors.New("the server's clock keeps jumping")
}

func (r *Runner) arguments(calls []*Call) []string {
	header := *r.header.Load()
	args := append(make([]string, 1, 1+len(header)+12*len(calls)), header...)
	for _, c := range calls {
		args = c.signature.request.encode(append(args, "op "+c.name), c.request)
		if c.traits&applyOnce != 0 && args[0] == "" && r.rdb != nil {
			args[0] = r.nonces + strconv.FormatInt(r.serial.Add(1), 36)
		}
		c.nonce = args[0]
	}
	return args
}

// noteRoundTrip smooths the time that a script takes. One stall, such as a
// frozen process, can hardly more than double it.
func (r *Runner) noteRoundTrip(took time.Duration) {
	usual := r.RoundTrip()
	took = min(took, 4*usual+50*time.Millisecond)
	r.roundTrip.Store(int64(usual + (took-usual)/4))
}
