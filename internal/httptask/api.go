package httptask

import (
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
)

// API is one entry of the config's apis.
type API struct {
	Policy  throttle.Policy
	BaseURL *url.URL
	// BasePath is its path, which may name the model. A producer knows it without the rest.
	BasePath string
	Headers  http.Header
	Dialect  upstream.Dialect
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

// Describe is what a payload asks of the limiter. Its own cost replaces the estimate.
func (a *API) Describe(limiter *throttle.Limiter, p Payload) throttle.Request {
	r := a.Dialect.Describe(limiter, strings.TrimSuffix(a.BasePath, "/")+"/"+strings.TrimPrefix(p.URL, "/"), p.Body)
	r.Tenant, r.Priority = p.Tenant, p.Priority
	if r.Cost == nil {
		r.Cost = p.Cost
	} else {
		maps.Copy(r.Cost, p.Cost)
	}
	return r
}

var unsafeInQuery = regexp.MustCompile(`[^!-~]+`)

// resolve puts a checked path under the base URL, whose query comes first.
func (a *API) resolve(path *url.URL) *url.URL {
	u := *a.BaseURL
	u.Path = strings.TrimSuffix(u.Path, "/") + "/" + strings.TrimPrefix(path.Path, "/")
	u.RawPath = strings.TrimSuffix(a.BaseURL.EscapedPath(), "/") + "/" + strings.TrimPrefix(path.EscapedPath(), "/")
	u.RawQuery = strings.Trim(u.RawQuery+"&"+unsafeInQuery.ReplaceAllStringFunc(path.RawQuery, url.PathEscape), "&")
	return &u
}

func (a *API) contains(u *url.URL) bool {
	return u.Scheme == a.BaseURL.Scheme && strings.EqualFold(u.Host, a.BaseURL.Host) && u.User == nil && !climbs(u.Path) &&
		strings.HasPrefix(u.Path+"/", strings.TrimSuffix(a.BaseURL.Path, "/")+"/")
}
