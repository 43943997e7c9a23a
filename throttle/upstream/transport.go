package upstream

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"time"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/secret"
	"github.com/sluice/sluice/throttle"
)

// maxTries bounds how often a refused call is sent again outside a task.
const maxTries = 8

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
// After a 5xx or a failed connection, the handler's error counts as an attempt
// only if the API is not down.
//
// Outside a task a call stands in line, and when told to slow down it waits and
// goes again, up to 8 times. So does one that a member of a pool turns away for its
// key or its quota, or that cannot connect to it. Any other bad reply is returned as it came.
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

// describe works out what a call asks of the limiter, and returns a request that can still be sent.
func (t *Transport) describe(req *http.Request) (*http.Request, limit.Request, error) {
	options := line.CallOptionsOf(req.Context())
	if options.Remote != nil {
		return req, options.Request, nil
	}
	req, body, err := readable(req)
	if err != nil {
		return nil, options.Request, err
	}
	if body == nil && hasBody(req) {
		body = []byte("{}") // it names no model, and so is not free
	}
	seen, given := t.Dialect.Describe(t.Limiter, req.URL.Path, body), options.Request
	if given.Tenant == "" && t.Tenant != nil {
		given.Tenant = t.Tenant(req)
	}
	maps.Copy(seen.Keys, given.Keys)
	for unit, n := range given.Cost {
		seen = withCost(seen, unit, n)
	}
	given.Keys, given.Cost = seen.Keys, seen.Cost
	return req, given, nil
}

// goesAgain reports whether a call outside a task is worth another try, and after how long. It adds to the call's history.
func (t *Transport) goesAgain(c *call, reply Reply, tries int, answered bool, history *feedback.History) (deferFor time.Duration, again bool) {
	if reply.Class == SlowDown && answered {
		var err error
		*history, deferFor, err = c.payer.Next(nil)
		if err != nil || deferFor > patience(c.ctx) {
			return 0, false
		}
	}
	if line.CallOptionsOf(c.ctx).Remote != nil && reply.Class != Blocked && answered {
		return deferFor, true // its own time bounds it
	}
	newKey := t.Direct != nil && c.payer.Credential != c.payer.Limiter().Credential(c.payer.Grant().Member)
	return deferFor, tries < maxTries && (reply.Class == SlowDown || c.hasChoice() || newKey)
}

// RoundTrip implements http.RoundTripper.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if t.Direct == nil && len(line.Of(t.Limiter).Spec().Pool) > 0 {
		closeBody(req)
		return nil, errUndirected
	}
	req, wanted, err := t.describe(req)
	if err != nil {
		return nil, err
	}
	if t.Direct == nil {
		// A new key must be known before the wait, which it may end.
		line.Of(t.Limiter).UseCredential("", secret.Of(req.Header, req.URL))
	}
	var history feedback.History
	var since int64
	for try := 1; ; try++ {
		c, err := t.admit(req.Context(), wanted, since)
		if err != nil {
			closeBody(req)
			return nil, err
		}
		if !c.inTask {
			c.payer.History, since = history, c.payer.Arrival
		}
		resp, reply, err := t.send(c, req)
		if reply.Class < SlowDown || c.inTask && err != nil {
			return resp, err
		}
		if c.inTask {
			_ = resp.Body.Close()
			return nil, &throttle.CooldownError{Wait: reply.Wait, Reason: reply.Reason}
		}
		deferFor, again := t.goesAgain(c, reply, try, err == nil, &history)
		if !again || hasBody(req) && req.GetBody == nil {
			return resp, err
		}
		if err == nil {
			_ = resp.Body.Close()
		}
		if err := line.Of(t.Limiter).Scheduler().Sleep(req.Context(), deferFor); err != nil {
			return nil, err
		}
		req = req.WithContext(req.Context())
		if hasBody(req) {
			req.Body, err = req.GetBody()
			if err != nil {
				return nil, err
			}
		}
	}
}

// patience is how long a call with this context may still wait.
func patience(ctx context.Context) time.Duration {
	if remote := line.CallOptionsOf(ctx).Remote; remote != nil {
		return remote.Patience()
	}
	if deadline, ok := ctx.Deadline(); ok {
		return time.Until(deadline)
	}
	return limit.Forever
}
