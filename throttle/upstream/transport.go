package upstream

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"

	"github.com/sluice/sluice/internal/credential"
	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/throttle"
)

// Transport is an http.RoundTripper that paces calls with a limiter, and tells
// the limiter what the API answers. Give it to a vendor's SDK, and turn the
// SDK's own retries off. Replies pass through unbuffered; the call ends, and
// its usage is settled, when the body has been read or closed.
//
// In a task throttled by the same policy, the first call uses the task's permit,
// and pays for any tokens or model that the task did not name. If it would have
// to wait for those, or the API refuses it, it returns an error; the handler
// returns that, and the task is deferred. Later calls stand in line with the task's
// tenant and priority, and defer it likewise if they cannot start within its timeout.
// One call at a time uses the task's slot, and any beside it take slots of their own.
// After a 5xx or a failed connection, the handler's error counts as an attempt
// only if the API is not down.
//
// Outside a task a call stands in line, and when told to slow down it waits and
// goes again, up to 8 times. So does one that a member of a pool turns away for its
// key or its quota, or that cannot connect to it. Any other bad reply is returned as it came.
// In a pool, any call that gets a 403 or a 404 is tried once on another member, unless it names its member.
//
// A tenant whose calls have credentials that no other tenant uses is taken to have its own account
// at the API; see [throttle.Policy.OwnAccounts]. For that, they must be set before Base gets the call.
//
// Under a policy with prices, an OpenAI stream is asked for its usage. The event
// that holds it is kept from a caller who did not ask; see [throttle.Policy.ChargeReserved].
type Transport struct {
	Limiter *throttle.Limiter
	Dialect Dialect
	// Base sends the calls. The default is http.DefaultTransport.
	Base http.RoundTripper
	// Tenant says whose a call is, outside a task. It may be nil.
	Tenant func(*http.Request) string
	// Direct gives a call its member's URL and credentials, and a pool needs it. It
	// gets a copy of the request, once that is admitted. With no pool, member is empty.
	Direct func(req *http.Request, member string)
}

// WithRequest returns a context for calls that have a tenant, a priority, an affinity or a
// member of their own. Any keys and costs in r replace what a [Transport] reads from the call.
func WithRequest(ctx context.Context, r throttle.Request) context.Context {
	options := line.CallOptionsOf(ctx)
	options.Request = limit.Request(r)
	return line.WithCallOptions(ctx, options)
}

var errUndirected = errors.New("sluice: the policy has a pool, so its Transport needs Direct")

// RoundTrip implements http.RoundTripper.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if polls := line.Of(t.Limiter).PollsIn(req.Context()); polls != nil {
		ofPolls := *t
		ofPolls.Limiter = line.Into(new(throttle.Limiter), polls)
		t = &ofPolls
	}
	limiter, options := line.Of(t.Limiter), line.CallOptionsOf(req.Context())
	if t.Direct == nil && len(limiter.Spec().Pool) > 0 {
		closeBody(req)
		return nil, errUndirected
	}
	limiter.NoteReporter()
	r := &request{Request: req}
	defer r.removeCopy()
	who, err := t.callerOf(r, options)
	if err != nil {
		return nil, err
	}
	if t.Direct == nil {
		// A new key must be known before the wait, which it may end. A task has had its wait.
		_, inTask := who.(*taskCaller)
		r.account = t.noteCredentials(r.Request, who.request(), "", !inTask)
	}
	return t.exchange(who, r, options.Observe)
}

// exchange makes a request's calls, until one has the reply or the error that its caller is to get.
func (t *Transport) exchange(who caller, r *request, observe func(line.Outcome)) (*http.Response, error) {
	// denied is the request's call that has had a 403 or a 404, while another member is tried.
	var denied *deniedCall
	for {
		c, err := who.admit(r.Context())
		if denied != nil && (err != nil || !denied.differsFrom(c)) {
			closeBody(r.Request)
			return denied.giveUp(c), nil
		}
		if err != nil {
			closeBody(r.Request)
			return nil, err
		}
		c.caller, c.dialect, c.observe = who, &t.Dialect, observe
		o := t.attempt(c, r)
		if errors.Is(o.err, errAdmitAgain) {
			continue
		}
		if denied != nil && o.reply.Class == Accepted {
			denied.report()
		}
		if denied == nil && o.err == nil && o.reply.Class == Failed && c.mayPassElsewhere() && r.canRewind() {
			denied = setAside(c, o.resp)
			who.passOver(c)
			if r.rewind() != nil {
				return denied.giveUp(nil), nil
			}
			continue
		}
		if o.reply.Class < SlowDown {
			return o.resp, o.err
		}
		next := who.refused(c, o)
		if next.err == nil && (!next.again || !r.canRewind()) {
			return o.resp, o.err
		}
		if o.err == nil {
			_ = o.resp.Body.Close()
		}
		if next.err != nil {
			return nil, next.err
		}
		if err := line.Of(t.Limiter).Scheduler().Sleep(r.Context(), next.after); err != nil {
			return nil, err
		}
		if err := r.rewind(); err != nil {
			return nil, err
		}
	}
}

// attempt makes an admitted call, if it can be given its credentials. After errAdmitAgain, the request is ready to be sent again.
func (t *Transport) attempt(c *call, r *request) outcome {
	out, err := t.direct(c, r)
	if err != nil && !errors.Is(err, errAdmitAgain) {
		closeBody(r.Request)
	}
	if failure, ok := errors.AsType[*credential.Failure](err); ok {
		return c.lack(failure)
	} else if err != nil {
		return outcome{err: err}
	}
	c.payer.Attend()
	o := t.send(c, out)
	if c.task != nil {
		c.task.NoteFate(c.fate())
	}
	if !o.expired {
		return o
	}
	_ = o.resp.Body.Close()
	c.caller.renew(c)
	r.renewed = true
	return outcome{err: cmp.Or(r.rewind(), errAdmitAgain)}
}

// callerOf works out who makes a request, and what it asks of the limiter.
func (t *Transport) callerOf(r *request, options line.CallOptions) (caller, error) {
	limiter, tries := line.Of(t.Limiter), tries{rotates: t.Direct != nil}
	if options.Remote != nil {
		return &gatewayCaller{remote: options.Remote, tries: tries}, nil
	}
	task := feedback.From(r.Context())
	inTask := task != nil && task.Limiter().Spec().Name == limiter.Spec().Name
	if inTask && options.AsAdmitted && task.Claim() {
		return &taskCaller{line: limiter, task: task, first: true, hasTurn: true, wanted: task.Request()}, nil
	}
	wanted, err := t.describe(r, options.Request)
	if err != nil {
		return nil, err
	}
	if !inTask {
		return &plainCaller{line: limiter, wanted: wanted, task: task, tries: tries}, nil
	}
	first := task.Claim()
	wanted = forTask(task.Request(), wanted)
	if first {
		wanted = withTasksCost(limiter.Spec(), wanted, task.Request().Cost)
	}
	return &taskCaller{line: limiter, task: task, first: first, hasTurn: first, wanted: wanted}, nil
}

// describe works out what a request asks of the limiter. What its context has given comes first.
func (t *Transport) describe(r *request, given limit.Request) (limit.Request, error) {
	limiter := line.Of(t.Limiter).Limiter
	spec := limiter.Spec()
	body, err := r.describingJSON(spec)
	if err != nil {
		return given, err
	}
	if given.Tenant == "" && t.Tenant != nil {
		given.Tenant = t.Tenant(r.Request)
	}
	keys := t.Dialect.keysOf(spec, targetOf(r.Request), body)
	maps.Copy(keys, given.Keys)
	stated := price.AmountsOf(given.Cost)
	given.Keys = keys
	return spec.WithStated(t.Dialect.withCost(limiter, given, targetOf(r.Request), body), stated), nil
}
