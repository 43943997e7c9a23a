package httptask

import (
	"net/url"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/route"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
)

// API is one entry of the config's apis.
type API struct {
	Policy throttle.Policy
	// Endpoints is where its calls go. It is empty for a command that calls no API.
	Endpoints *Endpoints
	// Dialect has the path of the base URL, which may name the model. A producer knows that without the rest.
	Dialect upstream.Dialect
	// Routes is the dialect's.
	Routes route.Table
	// DialectName is as the config wrote it, if it did.
	DialectName string
	Queue       string
	// Timeout bounds one call, with the reading of its reply.
	Timeout       time.Duration
	MaxReplyBytes int64
	// IdempotencyHeader, if set, carries a key that is the same for all of a task's calls.
	IdempotencyHeader string
}

// TaskTimeout is asynq's default timeout, or more if one call may take longer.
func (a *API) TaskTimeout() time.Duration { return max(30*time.Minute, a.Timeout+time.Minute) }

// Describe is what a payload asks of the limiter. Its own cost replaces the estimate, for limits and prices alike.
func (a *API) Describe(limiter *throttle.Limiter, p Payload) throttle.Request {
	path, _, _ := strings.Cut(p.URL, "#")
	r := a.Dialect.Describe(limiter, p.method()+" "+a.Address(&url.URL{}).EscapedPath()+strings.TrimPrefix(path, "/"), p.Body)
	r.Tenant, r.Priority, r.Affinity, r.Member = p.Tenant, p.Priority, p.Affinity, p.Member
	r = throttle.Request(line.Of(limiter).Spec().WithStated(limit.Request(r), p.Cost))
	a.WarnOfUncounted(limiter, limit.Request(r))
	return r
}
