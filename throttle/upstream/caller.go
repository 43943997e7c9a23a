package upstream

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/credential"
	"github.com/sluice/sluice/internal/denial"
	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/throttle"
)

// maxTries bounds how often a refused call is sent again outside a task.
const maxTries = 8

// caller is whoever makes a request: a task, a plain caller or the gateway. It pays for each call, and decides what follows.
type caller interface {
	// admit returns a call that has a permit.
	admit(ctx context.Context) (*call, error)
	// request is what it asks of the limiter.
	request() limit.Request
	// giveBack undoes admit, for a call that is not made.
	giveBack(c *call)
	// fetchPatience is how long it waits for a token service, before it leaves the waiting to the line.
	fetchPatience() time.Duration
	// renew follows a call whose credential had expired, and after which the request goes again.
	renew(c *call)
	// heard follows the fleet's being told what the call's reply means.
	heard(c *call, reply Reply)
	// errorInBody returns the error, if any, that takes the place of the end of a 2xx which its body has judged.
	errorInBody(reply Reply, stream bool) error
	// refused decides what follows a call that the API has turned away, or that could not reach its member.
	refused(c *call, o outcome) decision
	// passOver has the further calls go to another member than a call's.
	passOver(c *call)
}

// decision is what follows a refusal: another call after a time, an error, or else the refusal as it came.
type decision struct {
	again bool
	after time.Duration
	err   error
}

// plainCaller is a request outside any task of its policy. It waits in line, and goes again by itself.
type plainCaller struct {
	line   *line.Line
	wanted limit.Request
	// task is the permit of another policy's task that makes the request, or nil.
	task *feedback.Call
	tries
}

// tries is what a request keeps from one call to the next.
type tries struct {
	// rotates is set if a call's credentials are chosen as it is sent, and so may be new the next time.
	rotates bool
	count   int
	history feedback.History
	arrival int64
}

func (t *tries) begin(permit *feedback.Call) {
	t.count++
	permit.History, t.arrival = t.history, permit.Arrival
}

func (t *tries) giveBack(c *call) {
	t.count--
	c.refund()
}

func (*tries) renew(*call) {}

// stepAside adds a refusal to the history, and returns how long to wait first. again is false if that is of no use.
func (t *tries) stepAside(c *call, o outcome, patience time.Duration) (after time.Duration, again bool) {
	if o.reply.Class != SlowDown || o.err != nil {
		return 0, true
	}
	var err error
	t.history, after, err = c.payer.Next(nil)
	return after, err == nil && after <= patience
}

// mayFareBetter reports whether one more call could end otherwise than this one.
func (t *tries) mayFareBetter(c *call, o outcome) bool {
	hasNewKey := t.rotates && !c.payer.TokenChanges && c.payer.Credential != c.payer.Limiter().Credential(c.payer.Grant().Member)
	return t.count < maxTries && (o.reply.Class == SlowDown || c.hasChoice() || hasNewKey)
}

func (p *plainCaller) admit(ctx context.Context) (*call, error) {
	wanted, err := p.line.Spec().Prepare(p.wanted)
	if err != nil {
		return nil, err
	}
	permit, probe, err := p.line.WaitInTask(ctx, line.Caller{Request: wanted, MaxWait: patience(ctx), Reports: true, Arrival: p.arrival})
	if err != nil {
		return nil, err
	}
	if permit == nil {
		return nil, denial.Of(p.line.Spec(), wanted, probe)
	}
	p.begin(permit)
	return &call{ctx: permit.Guard(ctx), payer: permit}, nil
}

func (p *plainCaller) request() limit.Request { return p.wanted }

func (*plainCaller) fetchPatience() time.Duration { return credential.FetchTimeout }

func (p *plainCaller) heard(c *call, reply Reply) {
	// A call that is told to slow down goes again by itself, so its task need not know.
	if p.task != nil && reply.Class != SlowDown {
		p.task.Adopt(c.payer)
	}
}

func (p *plainCaller) passOver(c *call) { p.wanted = p.wanted.PassingOver(c.payer.Grant().Member) }

func (*plainCaller) errorInBody(Reply, bool) error { return nil }

func (p *plainCaller) refused(c *call, o outcome) decision {
	after, again := p.stepAside(c, o, patience(c.ctx))
	return decision{again: again && p.mayFareBetter(c, o), after: after}
}

// patience is how long a call with this context may still wait.
func patience(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return time.Until(deadline)
	}
	return limit.Forever
}

// gatewayCaller is a request that the gateway passes on. The gateway does its waiting.
type gatewayCaller struct {
	remote line.Remote
	tries
	// lack is why its last call had no credential, if that is what it waits for.
	lack error
}

func (g *gatewayCaller) admit(ctx context.Context) (*call, error) {
	permit, err := g.remote.Admit()
	if g.lack != nil && errors.As(err, new(*throttle.DeniedError)) {
		return nil, g.lack
	}
	if err != nil {
		return nil, err
	}
	permit.SurviveOutage()
	g.begin(permit)
	c := &call{payer: permit}
	c.ctx, c.release = context.WithTimeout(permit.Guard(ctx), g.remote.Timeout())
	return c, nil
}

func (g *gatewayCaller) passOver(c *call) { g.remote.PassOver(c.payer.Grant().Member) }

func (*gatewayCaller) request() limit.Request { return limit.Request{} }

func (g *gatewayCaller) fetchPatience() time.Duration { return g.remote.Patience() }

func (*gatewayCaller) heard(*call, Reply) {}

func (*gatewayCaller) errorInBody(Reply, bool) error { return nil }

func (g *gatewayCaller) refused(c *call, o outcome) decision {
	g.lack = nil
	if failure, ok := errors.AsType[*credential.Failure](o.err); ok && !failure.Rejected {
		g.lack = failure
		after := min(failure.Wait, time.Second)
		return decision{again: after < g.remote.Patience(), after: after}
	}
	after, again := g.stepAside(c, o, g.remote.Patience())
	onlyHasToWait := o.err == nil && o.reply.Class != Blocked // the request's own patience then bounds its calls
	return decision{again: again && (onlyHasToWait || g.mayFareBetter(c, o)), after: after}
}
