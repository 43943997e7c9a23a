package batch

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/batch/batchapi"
	"github.com/sluice/sluice/internal/batch/parts"
)

// This file picks the calls of the next part.

// load is what some calls take of the bounds on a part.
type load struct {
	calls, inputs     int
	bytes, size, most int64
}

func (v *via) loadWith(l load, c call) load {
	l.calls, l.size = l.calls+1, l.size+v.sizeOf(c)
	for _, s := range c {
		l.inputs, l.bytes, l.most = l.inputs+int(s.inputs), l.bytes+int64(s.bytes), l.most+v.mostOf(s)
	}
	return l
}

func (v *via) loadOf(calls []call) (l load) {
	for _, c := range calls {
		l = v.loadWith(l, c)
	}
	return l
}

// queued is what this batch has in a queue.
func (v *via) queued(q *queue) (size int64) {
	for _, p := range v.parts {
		if p.group.queue == q && p.IsOut() {
			size += p.size
		}
	}
	return size
}

// isTesting reports whether a queue that has refused parts has yet to say if it takes the last one.
func (v *via) isTesting(q *queue) bool {
	return q.Refusals > 0 && slices.ContainsFunc(v.parts, func(p *part) bool { return p.group.queue == q && p.IsOut() && p.status.IsValidating })
}

// addPart notes a part of the first group that can have one. That group then goes last.
func (v *via) addPart(ctx context.Context) error {
	var dearest error
	for i, g := range v.groups {
		if !g.hasRows() {
			continue
		}
		if g.heldBy = waitsForRoom; !g.rest.isDue() {
			g.heldBy = "a pause, since the provider has run none of the last part"
			continue
		}
		if !g.queue.isDue() || v.isTesting(g.queue) {
			continue
		}
		p, err := v.partOf(ctx, g)
		if p != nil {
			v.groups, g.heldBy = append(slices.Delete(v.groups, i, i+1), g), ""
		}
		if p != nil || err != nil {
			return err
		}
		if g.heldBy == waitsForSpend {
			dearest = cmp.Or(dearest, v.atMaxSpend(max(v.loadOf(g.waiting[:1]).most, 1)))
		}
	}
	mayGoOn := func(g *group) bool { return g.hasRows() && g.heldBy != waitsForSpend }
	if len(v.parts) == 0 && !slices.ContainsFunc(v.groups, mayGoOn) {
		return dearest
	}
	return nil
}

// What a group's rows may wait for, besides a budget.
const (
	waitsForRoom  = "room in the queue"
	waitsForSpend = "room under --max-spend"
)

// partOf notes a group's next part, or returns nil if it has none for now.
func (v *via) partOf(ctx context.Context, g *group) (*part, error) {
	for {
		picked := v.pick(g)
		if len(picked) == 0 {
			return nil, nil
		}
		booked, err := v.reserve(ctx, g, picked)
		if err != nil {
			return nil, err
		}
		if len(booked.calls) > 0 {
			return v.note(g, booked)
		}
	}
}

// pick takes from a group as many calls as fit in one part. It passes over those whose budgets hold them up, and those that
// are larger than all the room in the queue. One of the latter is tried alone when nothing else is left.
func (v *via) pick(g *group) (picked []call) {
	queued := v.queued(g.queue)
	v.inParts = v.ledger.Reserved()
	offer := g.queue.Offer(queued, time.Now())
	var taken load
	var passed []call
	oversize, seen := -1, 0
	for ; seen < len(g.waiting); seen++ {
		c := g.waiting[seen]
		if by := c[0].payer; !by.isDue() {
			g.heldBy, passed = by.heldBy, append(passed, c)
			continue
		}
		next := v.loadWith(taken, c)
		if v.MaxSpend > 0 && !v.fitsMaxSpend(next.most) {
			g.heldBy = waitsForSpend
			break
		}
		if v.sizeOf(c) > offer.Room {
			if oversize < 0 {
				oversize = len(passed)
			}
			passed = append(passed, c)
			continue
		}
		fits := next.size <= offer.Most && next.calls <= g.trialCalls && next.bytes <= g.mostBytes && next.inputs <= v.rules.Inputs
		if !fits && (taken.calls > 0 || next.size > offer.Free) {
			if g.heldBy = waitsForRoom; offer.Most < offer.Least && next.size > offer.Most {
				return nil
			}
			break
		}
		picked, taken = append(picked, c), next
	}
	if len(picked) == 0 && queued == 0 && oversize >= 0 {
		picked = []call{passed[oversize]}
		passed = slices.Delete(passed, oversize, oversize+1)
	}
	g.waiting = g.waiting[seen-len(passed):]
	copy(g.waiting, passed)
	return picked
}

// note puts a part in the ledger.
func (v *via) note(g *group, b booking) (*part, error) {
	defer b.handOver()
	noted := &parts.Part{Stage: parts.Unsent, Handle: batchapi.Handle{Label: "sluice-" + newID(), Calls: len(b.calls), Target: g.target}, Shares: b.shares}
	for _, c := range b.calls {
		tries := make([]parts.Try, len(c))
		for i, s := range c {
			tries[i] = parts.Try{Sum: s.sum, Round: int32(v.notes.triesOf(s.sum).Round)}
		}
		noted.Tries = append(noted.Tries, tries)
	}
	p := &part{Part: noted, group: g, calls: b.calls, size: v.loadOf(b.calls).size}
	v.parts, v.ledger.Parts = append(v.parts, p), append(v.ledger.Parts, noted)
	return p, v.ledger.Save()
}
