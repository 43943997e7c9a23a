package batch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/answer"
	"github.com/sluice/sluice/internal/batch/batchapi"
	"github.com/sluice/sluice/internal/batch/results"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/internal/remote"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/throttle/upstream"
)

// mostMisses is how often in a row a row may go missing from its part's results, before it is left for another run.
const mostMisses = 5

// harvest is the reading of one part's results.
type harvest struct {
	*via
	part *part
	// shareEnds has the position after each share's last call.
	shareEnds []int
	// again has the calls that are to be sent once more. isFruitful is set if the provider has run any.
	again      []call
	isFruitful bool
	// unseen counts the calls that the provider says have succeeded, less those that have been charged.
	unseen int
	// estimated and used are the input of the calls that have succeeded, by Sluice's count and by the provider's.
	estimated, used int64
	// allMiss is set if no answer passes its checks, so that none is asked for again.
	allMiss bool
	// stop is why the run cannot go on, if it cannot.
	stop error
	// replaced takes the answers of rows that have left the input.
	replaced results.Replaced
}

func newHarvest(v *via, p *part) *harvest {
	h, end := &harvest{via: v, part: p, unseen: p.status.Succeeded, replaced: results.Replaced{Out: v.out.Path}}, 0
	for i := range p.Shares {
		p.Shares[i].Charge, p.Shares[i].Estimated = 0, false
		end += p.Shares[i].Calls
		h.shareEnds = append(h.shareEnds, end)
	}
	return h
}

func (h *harvest) addCharge(position int, charge price.Charge) {
	i, _ := slices.BinarySearch(h.shareEnds, position+1)
	share := &h.part.Shares[i]
	share.Charge, share.Estimated = share.Charge+charge.Amount, share.Estimated || charge.Estimated
}

// read makes of a call's result what a live call's would be, and classifies it.
func (h *harvest) read(given batchapi.Result) (httptask.Result, upstream.Reply) {
	result := httptask.Result{Response: given.Response, Error: given.Failure}
	switch {
	case given.Response == nil && given.MayPass:
		return result, upstream.Reply{Class: upstream.Transient}
	case given.Response == nil:
		return result, upstream.Reply{Class: upstream.Failed}
	}
	isGood := result.OK()
	reply := h.API.Dialect.Read(given.Response.StatusCode, nil, given.Response.Body)
	if body := gjson.ParseBytes(given.Response.Body); isGood && len(body.Get("@keys").Array()) == 0 || isGood && !body.IsObject() {
		reply = upstream.Reply{Class: upstream.Transient, Reason: "HTTP 200 with no answer"}
	}
	switch {
	case reply.Class == upstream.Accepted:
		given.Response.Accepted = !isGood
	case isGood:
		result.Error = &httptask.Failure{Code: httptask.ErrorInReply, Message: reply.Reason}
	default:
		result = result.Explained(reply.Reason)
	}
	return result, reply
}

// take deals with one call's result.
func (h *harvest) take(position int, given batchapi.Result) error {
	c := h.part.calls[position]
	if given.WasNotRun {
		h.sendAgain(c)
		return nil
	}
	if given.Response != nil && given.Response.StatusCode/100 == 2 {
		h.unseen--
	}
	result, reply := h.read(given)
	if c[0] == nil {
		return h.takeOrphan(position, result)
	}
	switch reply.Class {
	case upstream.Blocked:
		h.stop = cmp.Or(h.stop, fmt.Errorf("stopped early: %s", reply.Reason))
		fallthrough
	case upstream.SlowDown, upstream.QuotaSpent:
		h.sendAgain(c)
		return nil
	}
	sent, err := h.load(c)
	if err != nil {
		return err
	}
	charge, used := h.chargeOf(h.request(&sent.Row), result)
	h.addCharge(position, charge)
	h.isFruitful = true
	if used > 0 && !h.rules.QueuesCalls {
		h.estimated, h.used = h.estimated+h.sizeOf(c), h.used+used
	}
	each, isShown := outcomes(sent, h.withSpend(result, charge.Amount), charge.Amount)
	for i, o := range each {
		if c[i].isSettled {
			continue
		}
		v := h.repeat(o.row, o.cost)
		if isShown {
			v = h.judge(o)
			v.goesAgain = v.goesAgain && !h.allMiss || reply.Class == upstream.Transient && h.mayRetry(v)
		}
		if err := h.settle(v); err != nil {
			return err
		}
		if c[i].misses = 0; v.goesAgain {
			h.again = append(h.again, c[i:i+1])
		}
	}
	return nil
}

func (h *harvest) sendAgain(c call) {
	if c = wanted(c); c != nil {
		h.again = append(h.again, c)
	}
}

// chargeUnseen charges an estimate for a call that has no result, if the provider counts more successes than it has given.
func (h *harvest) chargeUnseen(position int, c call) error {
	spec := h.policy.Spec()
	if h.unseen--; h.unseen < 0 || !spec.CountsMoney() {
		return nil
	}
	for _, s := range c {
		r, err := h.spool.Row(s.place)
		if err != nil {
			return err
		}
		charge := spec.Charge(h.request(r), price.Usage{}, script.UsualAnswer)
		h.addCharge(position, charge)
		if err := h.settle(h.repeat(r, charge.Amount)); err != nil {
			return err
		}
	}
	return nil
}

// takeMissing deals with a call for which the results have no reply, and no reason.
func (h *harvest) takeMissing(position int) error {
	c := wanted(h.part.calls[position])
	if c == nil {
		return nil
	}
	if err := h.chargeUnseen(position, c); err != nil {
		return err
	}
	switch {
	case h.part.status.WasCancelled:
	case h.API.AtMostOnce:
		return h.failCall(c, httptask.Failed(remote.OutcomeUnknown, "the provider has given no result for it, and at_most_once is set"))
	case c[0].misses+1 == mostMisses:
		h.unfinished = fmt.Errorf("the provider has given no result for some rows %d times, last in the batch %s", mostMisses, h.part.ID)
		return nil
	default:
		c[0].misses++
	}
	h.again = append(h.again, c)
	return nil
}

// takeOrphan charges a call whose rows have left the input, and keeps its answer beside the output.
func (h *harvest) takeOrphan(position int, result httptask.Result) error {
	charge, _ := h.chargeOf(limit.Request{Keys: map[string]string{"model": h.part.Target.Model}}, result)
	h.addCharge(position, charge)
	h.account(charge.Amount, 0)
	if !result.OK() {
		return nil
	}
	line := results.Line{Result: h.withSpend(result, charge.Amount)}
	line.SetLabel(results.Label{Sum: h.part.Tries[position][0].Sum})
	text, err := httptask.Line(line)
	if err == nil {
		err = h.replaced.Append(text)
	}
	h.summary.Gone++
	return err
}

// tryChecks looks through the results for an answer that passes its checks, until the run has had one.
// If the first rows have none, asking again would only pay for the same fault.
func (h *harvest) tryChecks(file *os.File) error {
	if h.trial.passed || !h.checksAnswers() {
		return nil
	}
	var last *answer.Miss
	_, err := h.eachResult(h.part, file, func(position int, given batchapi.Result) error {
		result, _ := h.read(given)
		c := h.part.calls[position]
		if !result.OK() || c[0] == nil {
			return nil
		}
		sent, err := h.load(c)
		if err != nil {
			return err
		}
		each, isShown := outcomes(sent, result, 0)
		for i := 0; i < len(each) && isShown; i++ {
			v := h.judge(each[i])
			if v.miss == nil && h.mayMiss(v.row) {
				return errSeenOne
			} else if v.miss != nil && v.past.Used == 1 {
				last, h.trial.failed = v.miss, h.trial.failed+1
			}
		}
		return nil
	})
	if errors.Is(err, errSeenOne) {
		h.trial.passed = true
		return nil
	}
	if last != nil && h.trial.failed >= trialRows {
		h.allMiss, h.stop = true, allMiss(last)
	}
	return err
}
