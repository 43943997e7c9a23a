package batch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/batch/batchapi"
	"github.com/sluice/sluice/internal/httptask"
)

// This file answers a part that the provider has refused as a whole. That has cost nothing, and spends no retry.

const (
	// neverFits is the error code of a row that is larger than the provider's queue, or than a part may be.
	neverFits = "too_large"
	// smallestCap is below any that a queue is known to have, in tokens.
	smallestCap = 20_000
	// loneRefusals is how often an empty queue that names no cap must refuse a row, before that fails.
	loneRefusals = 4
	// Under a cap that is named, it must do so for some time: nearCapFor if the row's estimate is over half the cap, or else underCapFor.
	nearCapFor, underCapFor = 2 * time.Minute, time.Hour
	// mostUnexplained and mostWithBadCalls are how many parts in a row may be refused for such reasons, before the run stops.
	mostUnexplained, mostWithBadCalls = 5, 20
)

func halves(c call) []call { return slices.Collect(slices.Chunk(c, (len(c)+1)/2)) }

// singles returns a call for each row of some.
func singles(c call) []call { return slices.Collect(slices.Chunk(c, 1)) }

func (v *via) refused(ctx context.Context, p *part, r batchapi.Refusal, asked time.Duration) error {
	calls := stillWanted(p)
	stop, err := v.answerRefusal(ctx, p, r, calls)
	if err != nil {
		return err
	}
	if asked > 0 {
		p.group.queue.putOff(asked)
	}
	var back []call
	for _, c := range calls {
		switch {
		case len(c) > 1 && (len(calls) == 1 && r.Cause != batchapi.Blocked):
			back = append(back, halves(c)...)
		case c != nil:
			back = append(back, c)
		}
	}
	p.group.putBack(back)
	if err := v.commit(); err != nil {
		return err
	}
	if err := v.retire(p); err != nil {
		return err
	}
	return stop
}

// answerRefusal learns from a refusal, and fails the calls that it is the fault of. It sets those to nil. stop is set if the run cannot go on.
func (v *via) answerRefusal(ctx context.Context, p *part, r batchapi.Refusal, calls []call) (stop, err error) {
	g := p.group
	isLone := len(calls) == 1 && len(calls[0]) == 1
	fail := func(position int, result httptask.Result) {
		if c := calls[position]; err == nil && c != nil {
			calls[position], err = nil, v.failCall(c, result)
		}
	}
	switch r.Cause {
	case batchapi.Blocked:
		return fmt.Errorf("stopped early: %s", r.Reason), nil
	case batchapi.QueueFull:
		v.learnCap(p, r.Cap)
		if isLone && v.canNeverFit(ctx, p, calls[0][0]) {
			g.queue.shutSince = time.Time{}
			fail(0, httptask.Failed(neverFits, "it can never fit the provider's queue: "+r.Reason))
		}
	case batchapi.TooLarge:
		if isLone {
			fail(0, httptask.Failed(neverFits, "it is too large for the batch API: "+r.Reason))
		} else {
			g.mostBytes = min(g.mostBytes, v.loadOf(calls).bytes/2)
		}
	case batchapi.BadModel:
		for position := range calls {
			fail(position, httptask.Result{Response: r.Replies[0]})
		}
	case batchapi.BadCalls:
		for position, reply := range r.Replies {
			if position < len(calls) && len(calls[position]) > 1 {
				g.putBack(singles(calls[position]))
				calls[position] = nil
			} else if position < len(calls) {
				fail(position, httptask.Result{Response: reply})
			}
		}
		g.trialCalls, g.badParts = max(p.Calls/2, 1), g.badParts+1
		if g.badParts >= mostWithBadCalls {
			stop = fmt.Errorf("stopped early, since the provider has refused %d parts in a row for their rows: %s", g.badParts, r.Reason)
		}
	case batchapi.Unexplained:
		g.queue.putOff(0)
		if g.badParts++; g.badParts >= mostUnexplained {
			stop = fmt.Errorf("stopped early, since the provider has refused %d parts in a row: %s", g.badParts, r.Reason)
		}
	}
	return stop, err
}

// learnCap tells a queue of a refusal, unless the part was made before the queue had learned from another.
func (v *via) learnCap(p *part, named int64) {
	q := p.group.queue
	if named > 0 {
		q.Cap = named
	}
	if p.isInherited {
		p.beside = v.queued(q) - p.size
	}
	if p.refusals == q.Refusals && q.Refused(p.size, p.beside, time.Now()) {
		q.putOff(0)
	}
}

// canNeverFit judges a row that a queue has refused by itself. The same refusal is given for a queue that others have filled,
// and for one that is late in freeing the room of batches that have ended.
func (v *via) canNeverFit(ctx context.Context, p *part, s *slot) bool {
	q, size := p.group.queue, int64(s.tokens)
	// A token has a byte or more.
	if v.rules.QueuesCalls || int64(s.bytes) <= cmp.Or(q.Cap, smallestCap) {
		return false
	}
	if size/2 > q.Limit() {
		return true
	}
	if busy, err := v.Via.IsBusy(ctx, p.Target); p.beside > 0 || busy || err != nil {
		q.putOff(0)
		return false
	}
	if q.Cap == 0 {
		s.misses++
		return s.misses >= loneRefusals
	}
	q.shutSince = cmp.Or(q.shutSince, time.Now())
	shut := time.Since(q.shutSince)
	return size > q.Limit() || size > q.Limit()/2 && shut > nearCapFor || shut > underCapFor
}
