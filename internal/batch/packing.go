package batch

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/batch/pack"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
)

// A pack is a call for several rows. Up to its ending it is a row like any other, which has members.

const (
	// packSpan is how much of the input is read before the packs that are not full go as they are.
	packSpan = 32 << 20
	// memberSize is what each member counts for in the window, where it stands for the embedding that will come back.
	memberSize = 4 << 10
	// spendShare is the part of a MaxSpend that a pack may reserve, so that a run ends near that amount.
	spendShare = 8
)

// member is a row in a pack.
type member struct {
	*row
	item *pack.Item
}

func itemsOf(members []member) []*pack.Item {
	items := make([]*pack.Item, len(members))
	for i, m := range members {
		items[i] = m.item
	}
	return items
}

// callFor returns the pack of some members, or the row itself if there is only one.
func (j *Job) callFor(members []member) *row {
	first := members[0].row
	if len(members) == 1 {
		return first
	}
	// A fleet's task is named by the sum, so a rerun finds it as long as no member has had another try.
	var names [][]byte
	for _, m := range members {
		names = append(names, []byte(j.notes.tryName(m.Sum)))
	}
	joined := input.Row{Line: first.Line, Unit: first.Unit, Payload: pack.Join(itemsOf(members)), Sum: input.DigestOf(names...)}
	return &row{Row: joined, members: members}
}

// openPack is a pack that may take more members. tokens and cost are the sums of theirs.
type openPack struct {
	members []member
	tokens  int64
	cost    limit.Cost
}

// packer gathers rows into packs, and passes on each call.
type packer struct {
	*Job
	visit func(*row) error
	open  map[input.Digest]*openPack
	// read is the size of the rows since there was last no open pack.
	read int
}

// calls visits the calls that some rows need: with a Pack, fewer than there are rows.
func (j *Job) calls(ctx context.Context, takes func(*row) bool, visit func(*row) error) error {
	p := &packer{Job: j, visit: visit, open: map[input.Digest]*openPack{}}
	err := j.unanswered(ctx, func(next *row) error {
		if !takes(next) {
			return nil
		}
		return p.add(next)
	})
	if err != nil {
		return err
	}
	return p.closeAll()
}

// itemOf returns nil for a row that must have a call of its own.
func (j *Job) itemOf(r *input.Row) *pack.Item {
	if j.API.SubmitsJob(r.Payload) {
		return nil
	}
	return pack.ItemOf(r)
}

func (p *packer) add(next *row) error {
	if p.Pack < 2 {
		return p.visit(next)
	}
	item := p.itemOf(&next.Row)
	if item == nil {
		return p.visit(next)
	}
	next.DropCells()
	asked := p.request(&next.Row)
	if open := p.open[item.Kind]; open != nil && !p.hasRoom(open, item, asked) {
		if err := p.close(item.Kind); err != nil {
			return err
		}
	}
	open := cmp.Or(p.open[item.Kind], &openPack{})
	open.members, open.tokens, open.cost = append(open.members, member{next, item}), open.tokens+item.Tokens, open.costWith(asked)
	p.open[item.Kind], p.read = open, p.read+sizeInBacklog(next)
	switch {
	case p.read > packSpan:
		return p.closeAll()
	case len(open.members) >= min(p.Pack, item.MostRows(p.API.MaxReplyBytes)):
		return p.close(item.Kind)
	}
	return nil
}

// costWith is about what the pack would ask of the limits with one more member, and never less.
func (o *openPack) costWith(asked limit.Request) limit.Cost {
	sum := limit.Cost{}
	for unit, n := range asked.Cost {
		sum[unit] = n
		if unit != limit.UnitRequests && unit != limit.UnitSlots {
			sum[unit] += o.cost[unit]
		}
	}
	return sum
}

func (p *packer) hasRoom(open *openPack, item *pack.Item, asked limit.Request) bool {
	asked.Cost = open.costWith(asked)
	isTooDear := p.MaxSpend > 0 && asked.Cost[limit.UnitSpend] > p.MaxSpend/spendShare
	return open.tokens+item.Tokens <= pack.MaxTokens && !isTooDear && p.tooCostly(asked) == nil
}

func (p *packer) close(kind input.Digest) error {
	members := p.open[kind].members
	delete(p.open, kind)
	if len(p.open) == 0 {
		p.read = 0
	}
	return p.visit(p.callFor(members))
}

// closeAll passes on the open packs, in the order of their first rows.
func (p *packer) closeAll() error {
	byLine := func(a, b input.Digest) int { return p.open[a].members[0].Line - p.open[b].members[0].Line }
	for _, kind := range slices.SortedFunc(maps.Keys(p.open), byLine) {
		if err := p.close(kind); err != nil {
			return err
		}
	}
	return nil
}

// checkPack refuses a Pack that would do nothing, or harm.
func (j *Job) checkPack(ctx context.Context) error {
	if j.Pack < 2 {
		return nil
	}
	if j.API.AtMostOnce || j.savesEveryRow() {
		return input.Errorf("--pack does not go with at_most_once or with saving files, which need a call for each row")
	}
	found, err := j.Input.Any(ctx, func(r *input.Row) bool { return j.itemOf(r) != nil })
	if err == nil && !found && j.Input.Rows() > 0 {
		return input.Errorf("--pack is for embeddings, and no row sends one input to a path that ends in /embeddings or :embedContent")
	}
	return err
}

// notePack notes which rows a fleet's task is for, so that a rerun puts them together again whatever has become of the others.
func (r *run) notePack(call *row) error {
	if r.Local != nil {
		return nil
	}
	for _, m := range call.members {
		if err := r.notes.set(m.Sum, func(n *rowNote) { n.Pack = call.Sum.String() }); err != nil {
			return r.stopUnlessWritten(err)
		}
	}
	return nil
}

// outcomes returns that of each row of a call. isShown is false if only calls of their own can show what becomes of a pack's rows.
func outcomes(sent *row, result httptask.Result, cost int64) (each []outcome, isShown bool) {
	if sent.members == nil {
		return []outcome{{row: &sent.Row, result: result, cost: cost}}, true
	}
	items := itemsOf(sent.members)
	split := pack.Split(items, result, cost)
	for i, share := range pack.Shares(cost, items) {
		each = append(each, outcome{row: &sent.members[i].Row, cost: share})
		if split != nil {
			each[i].result = split[i]
		}
	}
	return each, split != nil
}

// concludePack is conclude for a pack. One that has failed goes again in halves, until the bad input is alone.
func (r *run) concludePack(e ending, answered *row, cost int64) (afterSync func(), err error) {
	each, isShown := outcomes(answered, e.result, cost)
	var ended []verdict
	var again [][]member
	if !isShown {
		again = slices.Collect(slices.Chunk(answered.members, (len(each)+1)/2))
	}
	for i, o := range each {
		v := r.repeat(o.row, o.cost)
		if isShown {
			o.retried = e.retried
			v = r.judge(o)
			r.noteVerdict(v)
		}
		if err := r.carryOut(v); err != nil {
			return nil, err
		}
		if !v.goesAgain {
			ended = append(ended, v)
		} else if isShown {
			again = append(again, []member{answered.members[i]})
		}
	}
	afterSync = func() {
		for _, v := range ended {
			r.closeNote(v.row.Sum, e, v.result.OK())
		}
	}
	calls := make([]*row, len(again))
	for i, members := range again {
		calls[i] = r.callFor(members)
		calls[i].asked = r.request(&calls[i].Row)
	}
	return afterSync, r.followWith(e.id, answered, calls)
}
