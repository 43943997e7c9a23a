package engine

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// mostOps bounds one run of the script, and so how long it holds Redis.
const mostOps = 64

// op is one operation of the script, named for its file in lua/ops.
type op struct {
	name, keys, cost, args string
	// once marks an operation that must not apply twice if the script is resent.
	once bool
	// vital marks one that is tried even while Redis is thought to be down.
	vital bool
	// units is the cost to a policy's only limit, for quick.lua.
	units int64

	done      chan struct{}
	abandoned atomic.Bool
	// Of the equal operations that were merged with this one, rank came before it and later after.
	rank, later int64
	sent        time.Time
	reply       reply
	err         error
}

// do runs an operation. While one run of the script is out, further callers
// queue, and go together in the next: a busy limiter makes few round trips.
func (l *Limiter) do(ctx context.Context, o *op) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	l.mu.Lock()
	if err := l.refuseIfDown(o); err != nil {
		l.mu.Unlock()
		return err
	}
	waits, idle := l.gathering.join(o, len(l.queue)), !l.busy
	if l.busy = true; idle && !waits {
		l.mu.Unlock()
		l.send(ctx, []*op{o})
		l.mu.Lock()
		if l.busy = len(l.queue) > 0; l.busy {
			go l.sendQueued()
		}
		l.mu.Unlock()
		return o.err
	}
	o.done = make(chan struct{})
	if l.queue = append(l.queue, o); idle {
		go l.sendQueued()
	}
	l.mu.Unlock()
	select {
	case <-o.done:
		return o.err
	case <-ctx.Done():
		o.abandoned.Store(true)
		return ctx.Err()
	}
}

func (l *Limiter) nextBatch() []*op {
	l.linger()
	l.mu.Lock()
	defer l.mu.Unlock()
	n := min(len(l.queue), mostOps)
	if n == 0 {
		l.busy, l.queue = false, nil
		return nil
	}
	batch := l.queue[:n:n]
	l.queue = l.queue[n:]
	return batch
}

func (l *Limiter) sendQueued() {
	for batch := l.nextBatch(); batch != nil; batch = l.nextBatch() {
		wanted := make([]*op, 0, len(batch))
		for _, o := range batch {
			if !o.abandoned.Load() {
				wanted = append(wanted, o)
			}
		}
		l.send(context.Background(), wanted)
		for _, o := range wanted {
			close(o.done)
		}
	}
}

// send runs the script once and gives each operation its answer.
func (l *Limiter) send(ctx context.Context, batch []*op) {
	if n := l.passed.Swap(0); n > 0 {
		batch = append([]*op{{name: "passed", args: itoa(n)}}, batch...)
	}
	groups := merge(batch)
	sent := time.Now()
	values, err := l.run(ctx, groups)
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	} else if l.rdb != nil {
		err = l.noteHealth(err)
	}
	if err == nil {
		l.noteRoundTrip(time.Since(sent))
	}
	for _, group := range groups {
		if name := group[0].name; name == "refuse" || name == "pause" || name == "change" {
			l.forgetEpoch()
		}
		var answer reply
		if err == nil {
			n := int(values.int(0))
			answer, values = values[1:1+n], values[1+n:]
		}
		for _, o := range group {
			o.sent, o.reply, o.err = sent, answer, err
		}
	}
}

// merge groups neighbours that ask for the same thing, which the script
// then does in one step.
func merge(batch []*op) [][]*op {
	groups := make([][]*op, 0, len(batch))
	for start, end := 0, 1; start < len(batch); start, end = end, end+1 {
		first := batch[start]
		for end < len(batch) && first.mergesWith(batch[end]) {
			end++
		}
		for i, o := range batch[start:end] {
			o.rank, o.later = int64(i), int64(end-start-1-i)
		}
		groups = append(groups, batch[start:end])
	}
	return groups
}

func (o *op) mergesWith(next *op) bool {
	return (o.allowsOne() && next.allowsOne() || o.name == "pass" && next.name == "pass") && o.keys == next.keys && o.cost == next.cost
}

func (o *op) asks() bool { return o.name == "ask" || o.name == "pass" }

func (o *op) allowsOne() bool { return o.name == "allow" && o.args == "1" }

func (l *Limiter) run(ctx context.Context, groups [][]*op) (reply, error) {
	if values, err := l.runQuick(ctx, groups); values != nil || err != nil {
		return values, err
	}
	for range 3 {
		header := *l.header.Load()
		args := append(make([]string, 0, len(header)+4*len(groups)), header...)
		for _, group := range groups {
			o := group[0]
			args = append(args, o.name, o.keys, o.cost, o.args)
			if len(group) > 1 {
				args[len(args)-1] = itoa(int64(len(group)))
			}
			if o.once && args[1] == "" && l.rdb != nil {
				args[1] = l.newID()
			}
		}
		values, err := l.store.run(ctx, l.stateKey, args)
		if err != nil || len(values) == 0 || values.int(0) >= 0 {
			return values, err
		}
		l.setCalendar(time.UnixMicro(values.int(1)))
	}
	return nil, errors.New("the server's clock keeps jumping")
}

// noteRoundTrip smooths the time that a script takes. One stall, such as a
// frozen process, can only double it.
func (l *Limiter) noteRoundTrip(took time.Duration) {
	usual := time.Duration(l.roundTrip.Load())
	l.roundTrip.Store(int64(usual + (min(took, 4*usual+lateness)-usual)/4))
}
