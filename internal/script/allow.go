package script

import (
	"context"
	"reflect"
)

type allowRequest struct {
	Demand
	// Wanted is how many such requests there are. With 0, the script only looks.
	Wanted int64
}

// allowReply has the probe of the last request.
type allowReply struct {
	Probe
	Granted int64
}

var allowOp = define[allowRequest, allowReply]("allow", 0)

// allowCall is an Allow. Equal calls that queue together are merged into
// the first of them, and go as one operation.
type allowCall struct {
	Call
	asked    allowRequest
	answered allowReply
	// units is the cost to a policy's only limit, for quick.lua.
	units int64
	first *allowCall
	// rank is how many of the equal requests came before this one.
	rank int64
}

// Allow admits a request now or not at all; with spend false it only looks. The
// probe's Remaining is what was left after some later requests had been admitted too.
func (r *Runner) Allow(ctx context.Context, d Demand, units int64, spend bool) (p Probe, later int64, err error) {
	a := &allowCall{asked: allowRequest{Demand: d}, units: units}
	if spend {
		a.asked.Wanted = 1
	}
	a.signature, a.allow, a.first = allowOp.signature, a, a
	a.request, a.reply = reflect.ValueOf(&a.asked).Elem(), reflect.ValueOf(&a.answered).Elem()
	if err := r.do(ctx, &a.Call); err != nil {
		return Probe{}, 0, err
	}
	p, later = a.first.answered.Probe, a.first.answered.Granted-1-a.rank
	if later >= 0 {
		p.Verdict, p.Wait = Admitted, 0
	}
	return p, max(later, 0), nil
}

// merge folds each Allow into an equal one just before it.
func merge(batch []*Call) []*Call {
	merged := make([]*Call, 0, len(batch))
	var first *allowCall
	for _, c := range batch {
		a := c.allow
		if a != nil && first != nil && a.asked.Wanted > 0 && first.asked.Wanted > 0 && a.asked.Demand == first.asked.Demand {
			a.first, a.rank = first, first.asked.Wanted
			first.asked.Wanted++
			continue
		}
		first, merged = a, append(merged, c)
	}
	return merged
}
