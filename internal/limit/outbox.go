package limit

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/timers"
)

const (
	// resendEvery is how often the endings that could not be delivered are tried again.
	resendEvery = 200 * time.Millisecond
	// resendPage is how many of them are tried at once.
	resendPage = 256
	// maxKept bounds the endings that a limiter keeps. Any further call is left to its lease.
	maxKept = 100_000
)

// outbox has the endings that Redis has not acknowledged, the oldest first.
type outbox struct {
	mu   sync.Mutex
	kept []keptEnding
	// resending is set while a timer is due to send them.
	resending bool
}

type keptEnding struct {
	script.EndRequest
	since time.Time
}

// deliver sends a call's ending. If that fails, the ending is kept, whole, and sent when Redis is back.
func (l *Limiter) deliver(ending script.EndRequest) (script.EndReply, error) {
	op := script.End
	settlesNothing := ending.How == script.Used && ending.Cost == noCost && len(ending.Bills)+len(ending.Jobs) == 0
	if ending.How == script.SlotsFreed || settlesNothing {
		if !l.leased {
			return script.EndReply{}, nil
		}
		op = script.Free
	}
	defer l.Freed()
	reply, nonce, err := op.RunNamed(l.runner, ending)
	if err != nil {
		ending.FirstRun = nonce
		l.keep(ending)
	}
	return reply, err
}

// Withdraw follows the error of an operation that would have admitted a call. Redis may have admitted the call all the same.
func (l *Limiter) Withdraw(cause error, d script.Demand, id string, reports bool) {
	if script.MayHaveRun(cause) && (l.leased || l.keepsRecords) {
		l.keep(script.EndRequest{Demand: d, ID: id, How: script.Withdrawn, Reports: reports})
	}
}

// chargeLater has Redis charge the bill of a call that was admitted without it.
func (l *Limiter) chargeLater(keys string, bill script.Bill) {
	if bill.Amount > 0 {
		l.keep(script.EndRequest{Demand: script.Demand{Keys: keys, Cost: noCost}, ID: l.NewID(), How: script.Used, Weight: 1, Bills: []script.Bill{bill}})
	}
}

func (l *Limiter) keep(ending script.EndRequest) {
	o := &l.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.kept) < maxKept {
		ending.FirstRun = cmp.Or(ending.FirstRun, script.NoRun)
		o.kept = append(o.kept, keptEnding{ending, time.Now()})
	}
	if !o.resending {
		o.resending = true
		l.sched.AfterFunc(resendEvery, l.resend)
	}
}

func (l *Limiter) resend() {
	l.Flush()
	o := &l.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	o.resending = len(o.kept) > 0
	if o.resending {
		l.sched.AfterFunc(resendEvery, l.resend)
	}
}

// Flush sends the endings that have been kept, until none is left or Redis fails.
func (l *Limiter) Flush() {
	for page := l.outbox.takePage(); len(page) > 0; page = l.outbox.takePage() {
		requests := make([]script.EndRequest, len(page))
		for i, ending := range page {
			requests[i] = ending.request()
		}
		delivered, err := script.End.RunAll(l.runner, requests)
		if len(delivered) > 0 {
			l.Freed()
		}
		if err != nil && !script.IsPermanent(err) {
			l.outbox.putBack(page[len(delivered):])
			return
		}
	}
}

// request is the ending as it is sent now. Some of Redis's memory of the first run is left for the way there.
func (k keptEnding) request() script.EndRequest {
	if k.FirstRun != script.NoRun && time.Since(k.since) > timers.RunKnown*3/4 {
		k.FirstRun = script.ForgottenRun
	}
	return k.EndRequest
}

func (o *outbox) takePage() []keptEnding {
	o.mu.Lock()
	defer o.mu.Unlock()
	n := min(len(o.kept), resendPage)
	page := slices.Clone(o.kept[:n])
	o.kept = o.kept[n:]
	return page
}

// putBack drops the endings that are too old to be of use, so that a limiter whose Redis is gone for good stops trying.
func (o *outbox) putBack(page []keptEnding) {
	o.mu.Lock()
	defer o.mu.Unlock()
	page = slices.DeleteFunc(page, func(k keptEnding) bool { return time.Since(k.since) > keptFor })
	o.kept = append(page, o.kept...)
}

// keptFor is long enough for an outage of Redis. A record's lease cannot run out before Redis is back.
const keptFor = 24 * timers.LateEnding
