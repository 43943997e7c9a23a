package batch

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/batch/batchapi"
	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/batch/pack"
	"github.com/sluice/sluice/internal/batch/parts"
	"github.com/sluice/sluice/internal/batch/results"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/prompt"
	"github.com/sluice/sluice/internal/status"
)

// This file reads a run's rows into the spool, and sorts them into the groups of which parts are made.

const (
	// entryOverhead is more than a part's content has around one body, apart from a model's name.
	entryOverhead = 150
	// maxGroups bounds the kinds of call, each of which needs parts of its own.
	maxGroups = 1000
	// unknownCost is a slot's most if only its reply will show that.
	unknownCost = -1
)

// slot is what memory holds of a row.
type slot struct {
	sum   input.Digest
	place parts.Place
	payer *payer
	// most is what the row may cost. bytes and tokens are estimates, and inputs counts its texts to embed.
	most                  int64
	bytes, tokens, inputs int32
	// priority and turn put it in order among the rows of its group.
	priority int32
	turn     float32
	// misses counts the times in a row that it has been sent in vain.
	misses uint8
	// isSettled is set if it wants no result, as when an earlier run was killed after writing its line.
	isSettled bool
}

// call is the rows of one call: one, or those of a pack.
type call []*slot

// group is the rows that may share a part.
type group struct {
	target batchapi.Target
	queue  *queue
	// waiting has the calls that are in no part, the next first.
	waiting []call
	// trialCalls and mostBytes bound a part. They are the provider's bounds, until it refuses a part for its calls or its size.
	trialCalls int
	mostBytes  int64
	// badParts counts the parts in a row that it has refused for their calls, or for no known reason.
	badParts int
	// rest puts off its next part, while the last have come back with nothing done.
	rest backoff
	// heldBy says what its rows wait for.
	heldBy string
}

func (g *group) hasRows() bool { return len(g.waiting) > 0 }

// putBack has some calls go first.
func (g *group) putBack(calls []call) { g.waiting = slices.Insert(g.waiting, 0, calls...) }

// queue is one of the provider's.
type queue struct {
	parts.Queue
	// backoff puts off its next part.
	backoff
	// shutSince is when it began to refuse single rows, with nothing known to be in it.
	shutSince time.Time
}

// sorter finds the groups and the turns of rows, as they are read.
type sorter struct {
	*via
	byTarget map[string]*group
	queues   map[string]*queue
	// turns counts each tenant's calls.
	turns map[string]int
}

func (s *sorter) groupOf(to batchapi.Target) (*group, error) {
	name, _ := json.Marshal(to) // it has only strings
	if g := s.byTarget[string(name)]; g != nil {
		return g, nil
	}
	if len(s.groups) == maxGroups {
		return nil, input.Errorf("the rows have over %d different models, endpoints and headers, and the rows of one part must share those", maxGroups)
	}
	queueName := to.Model
	if s.rules.QueuesCalls {
		queueName = ""
	}
	s.queues[queueName] = cmp.Or(s.queues[queueName], &queue{})
	g := &group{target: to, queue: s.queues[queueName], trialCalls: s.rules.Calls, mostBytes: s.rules.Bytes}
	s.byTarget[string(name)], s.groups = g, append(s.groups, g)
	return g, nil
}

// readRows takes up the parts of earlier runs, and readies the rows that are in none.
func (v *via) readRows(ctx context.Context) (err error) {
	v.spool, err = parts.NewSpool()
	if err != nil {
		return err
	}
	s := &sorter{v, map[string]*group{}, map[string]*queue{}, map[string]int{}}
	if err := s.takeUpParts(ctx); err != nil || v.Cancel {
		return err
	}
	begun := 0
	isUnsent := func(next *row) bool {
		if v.notes.get(next.Sum).isOut() {
			begun++
			v.unfinished = fmt.Errorf("a run without --via has begun the calls of %s, and only such a run can finish them", status.Count(begun, "row"))
			return false
		}
		return true
	}
	err = v.calls(ctx, isUnsent, s.add)
	for _, g := range v.groups {
		slices.SortStableFunc(g.waiting, func(a, b call) int {
			return cmp.Or(cmp.Compare(b[0].priority, a[0].priority), cmp.Compare(a[0].turn, b[0].turn))
		})
	}
	return err
}

// routeOf says where a call goes, or why the batch API cannot take it.
func (j *Job) routeOf(r *row) (batchapi.Target, error) {
	if r.Fault != nil {
		return batchapi.Target{}, r.Fault
	}
	if size, most := sizeInPart(&r.Row), j.Via.Rules().Bytes; size > most {
		return batchapi.Target{}, fmt.Errorf("it has %d bytes, and the batch API takes %d", size, most)
	}
	return j.Via.Route(r.Payload, cmp.Or(r.asked.Model(), gjson.GetBytes(r.Payload.Body, "model").String()))
}

func sizeInPart(r *input.Row) int64 {
	return entryOverhead + int64(len(r.Payload.URL)+len(r.Payload.Body)) + r.Local.InsertedBytes()
}

// add has a call wait for a part, or fails its rows.
func (s *sorter) add(next *row) error {
	next.asked = s.request(&next.Row)
	to, fault := s.routeOf(next)
	if fault != nil {
		return s.reject(next, httptask.Failed(results.InvalidRow, fault.Error()))
	}
	if _, fault := s.policy.Spec().Prepare(next.asked); fault != nil {
		return s.reject(next, httptask.Failed(httptask.TaskFailed, fault.Error()))
	}
	var c call
	for _, r := range next.each() {
		if r != next {
			r.asked = s.request(&r.Row)
		}
		kept, err := s.keep(r, to)
		if err != nil {
			return err
		}
		c = append(c, kept)
	}
	g, err := s.groupOf(to)
	if err != nil {
		return err
	}
	tenant := next.Payload.Tenant
	s.turns[tenant]++
	c[0].turn = float32(s.turns[tenant]) / float32(max(s.policy.Spec().Weights[tenant], 1))
	g.waiting = append(g.waiting, c)
	return nil
}

func (s *sorter) reject(unsent *row, result httptask.Result) error {
	for _, r := range unsent.each() {
		if err := s.record(&r.Row, result, ""); err != nil {
			return err
		}
	}
	return nil
}

// keep puts a row in the spool.
func (v *via) keep(r *row, to batchapi.Target) (*slot, error) {
	place, err := v.spool.Add(r.Row)
	s := &slot{
		sum: r.Sum, place: place, payer: v.payerOf(r.asked), most: unknownCost, priority: int32(r.Payload.Priority),
		bytes: int32(sizeInPart(&r.Row)), tokens: int32(max(prompt.Measure(r.Payload.Body).Input, 1)),
	}
	if most, known := r.asked.Cost[limit.UnitSpend]; known {
		s.most = most
	}
	if to.Endpoint == "/embeddings" {
		s.inputs = 1
		if list := gjson.GetBytes(r.Payload.Body, "input"); list.IsArray() && list.Get("0").Type != gjson.Number {
			s.inputs = int32(list.Get("#").Int())
		}
	}
	return s, err
}

// takeUpParts follows the parts in the ledger. Their rows are spooled even if they have lines, since a part's bill is of all its calls.
func (s *sorter) takeUpParts(ctx context.Context) error {
	type seat struct {
		part *part
		slot **slot
	}
	seats := map[input.Digest]seat{}
	for _, noted := range s.ledger.Parts {
		g, err := s.groupOf(noted.Target)
		if err != nil {
			return err
		}
		p := &part{Part: noted, group: g, creation: creation{isInherited: true}}
		s.parts = append(s.parts, p)
		for _, tries := range noted.Tries {
			if !noted.IsOut() {
				break
			}
			c := make(call, len(tries))
			p.calls = append(p.calls, c)
			for i, try := range tries {
				seats[try.Sum] = seat{p, &c[i]}
			}
		}
	}
	if len(seats) == 0 {
		return nil
	}
	defer s.fillPacks()
	return s.Input.Each(ctx, func(r *input.Row) error {
		at, isSent := seats[r.Sum]
		if !isSent {
			return nil
		}
		kept, err := s.keep(&row{Row: *r, asked: s.request(r)}, at.part.Target)
		kept.isSettled = !s.atProvider[r.Sum]
		*at.slot, at.part.size = kept, at.part.size+s.sizeOf(call{kept})
		return err
	})
}

// fillPacks has a row that is still in the input stand in for those of its pack that are gone, so that the pack's reply can be split.
func (s *sorter) fillPacks() {
	for _, p := range s.parts {
		for _, c := range p.calls {
			kept := cmp.Or(c...)
			for i := range c {
				if c[i] == nil && kept != nil {
					c[i] = &slot{place: kept.place, tokens: kept.tokens, isSettled: true}
				}
			}
		}
	}
}

// sizeOf is what a call takes of its queue.
func (v *via) sizeOf(c call) (size int64) {
	if v.rules.QueuesCalls {
		return 1
	}
	for _, s := range c {
		size += int64(s.tokens)
	}
	return size
}

// load reads a call's rows, and returns the call as it is sent.
func (v *via) load(c call) (*row, error) {
	members := make([]member, len(c))
	for i, s := range c {
		r, err := v.spool.Row(s.place)
		if err != nil {
			return nil, err
		}
		members[i].row = &row{Row: *r}
		if len(c) > 1 {
			members[i].item = pack.ItemOf(r)
		}
	}
	return v.callFor(members), nil
}
