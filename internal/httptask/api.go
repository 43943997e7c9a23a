package httptask

import (
	"context"
	"io"
	"net/http"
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
	// KeepHeaders names the headers of a reply that its result keeps.
	KeepHeaders []string
	// AtMostOnce is set if a call that may have been carried out is never sent again.
	AtMostOnce bool
	// Job is nil for an API that has no jobs, and Save for one whose tasks write no files.
	Job           *Job
	Save          *Save
	DownloadHosts Hosts
}

// KeepsNotes reports whether the API's tasks note what they have started; see package remote.
func (a *API) KeepsNotes() bool { return a.Job != nil || a.Save != nil || a.AtMostOnce }

// SubmitsJob reports whether a checked payload is a job's.
func (a *API) SubmitsJob(p Payload) bool {
	path, err := ParsePath(p.URL)
	return err == nil && a.IsJob(p.HTTPMethod(), path.Path)
}

// TaskTimeout is asynq's default timeout, or more if one call may take longer.
func (a *API) TaskTimeout() time.Duration { return max(30*time.Minute, a.Timeout+time.Minute) }

// target is a payload's method and whole path, as the dialect takes them.
func (a *API) target(p Payload) string {
	path, _, _ := strings.Cut(p.URL, "#")
	return p.HTTPMethod() + " " + a.Address(&url.URL{}).EscapedPath() + strings.TrimPrefix(path, "/")
}

// newRequest returns a request for a payload's method and URL.
func (a *API) newRequest(ctx context.Context, p Payload, body io.Reader) (*http.Request, error) {
	path, err := ParsePath(p.URL)
	if err != nil {
		return nil, err
	}
	return http.NewRequestWithContext(ctx, p.HTTPMethod(), a.Address(path).String(), body)
}

// Describe is what a payload asks of the limiter. Its own cost replaces the estimate, for limits and prices alike.
func (a *API) Describe(limiter *throttle.Limiter, p Payload) throttle.Request {
	r := a.Dialect.Describe(limiter, a.target(p), p.Body)
	r.Tenant, r.Priority, r.Affinity, r.Member = p.Tenant, p.Priority, p.Affinity, p.Member
	r = throttle.Request(line.Of(limiter).Spec().WithStated(limit.Request(r), p.Cost))
	a.WarnOfUncounted(limiter, limit.Request(r))
	return r
}
