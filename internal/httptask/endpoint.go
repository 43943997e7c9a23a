package httptask

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sluice/sluice/internal/credential"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/secret"
	"github.com/sluice/sluice/throttle"
)

// Endpoint is where the calls to an API, or to one member of its pool, go.
type Endpoint struct {
	BaseURL *url.URL
	Headers http.Header
	// Credentials is nil unless a token service gives further headers.
	Credentials *credential.Source
}

// NoBaseURL stands in where only a lookup gives base URLs. No call goes to it.
var NoBaseURL = &url.URL{Scheme: "http", Host: "tenant.invalid"}

// identity stands for the endpoint's credentials, whichever token it has at the time.
func (e Endpoint) identity() string {
	if e.Credentials != nil {
		return e.Credentials.Identity
	}
	return secret.Of(e.Headers, e.BaseURL)
}

var unsafeInQuery = regexp.MustCompile(`[^!-~]+`)

// resolve puts a checked path under the base URL, whose query comes first.
func (e Endpoint) resolve(path *url.URL) *url.URL {
	u := *e.BaseURL
	u.Path = strings.TrimSuffix(u.Path, "/") + "/" + strings.TrimPrefix(path.Path, "/")
	u.RawPath = strings.TrimSuffix(e.BaseURL.EscapedPath(), "/") + "/" + strings.TrimPrefix(path.EscapedPath(), "/")
	u.RawQuery = strings.Trim(u.RawQuery+"&"+unsafeInQuery.ReplaceAllStringFunc(path.RawQuery, url.PathEscape), "&")
	return &u
}

// atJobHost gives an address at one of job.hosts the base URL's query. The credentials never go there less safely than to the base URL.
func (e Endpoint) atJobHost(address *url.URL) *url.URL {
	u := *address
	u.RawQuery = strings.Trim(e.BaseURL.RawQuery+"&"+u.RawQuery, "&")
	if e.BaseURL.Scheme == "https" {
		u.Scheme = "https"
	}
	return &u
}

var usualPorts = map[string]string{"http": ":80", "https": ":443"}

func originOf(u *url.URL) string {
	return u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), usualPorts[u.Scheme])
}

func (e Endpoint) contains(u *url.URL) bool {
	return originOf(u) == originOf(e.BaseURL) && u.User == nil && !climbs(u.Path) &&
		strings.HasPrefix(u.Path+"/", strings.TrimSuffix(e.BaseURL.Path, "/")+"/")
}

// Endpoints has an API's by member, or with no pool that of "". Their credentials can change while it is in use.
type Endpoints struct {
	mu       sync.RWMutex
	byMember map[string]Endpoint
	// secrets keeps those that have been replaced too, since a call in flight may still echo one.
	secrets  secret.Set
	limiters []*limit.Limiter
	// newer has the members that later configs have added. A request that has waited through reloads may be given one.
	newer *Endpoints
}

// Set gives a member its endpoint, or a new one.
func (e *Endpoints) Set(member string, to Endpoint) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.byMember == nil {
		e.byMember = map[string]Endpoint{}
	}
	to.Credentials.Inherit(e.byMember[member].Credentials)
	e.byMember[member], e.secrets = to, e.secrets.With(to.Headers, to.BaseURL)
	for _, l := range e.limiters {
		l.Rotate(member, to.identity())
	}
}

// Follow takes over the endpoints of the same API from a newer config.
func (e *Endpoints) Follow(newer *Endpoints) {
	for member, to := range newer.all() {
		e.Set(member, to)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.newer = newer
}

func (e *Endpoints) all() map[string]Endpoint {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return maps.Clone(e.byMember)
}

// Of returns a member's endpoint. It has no BaseURL if there is none.
func (e *Endpoints) Of(member string) Endpoint {
	e.mu.RLock()
	defer e.mu.RUnlock()
	to, known := e.byMember[member]
	if !known && e.newer != nil {
		return e.newer.Of(member)
	}
	return to
}

// For returns the endpoint of the call that has a context: its member's, with what a token service has given it.
func (e *Endpoints) For(ctx context.Context) Endpoint {
	to := e.Of(throttle.MemberOf(ctx))
	if fetched := credential.From(ctx); fetched != nil {
		to.BaseURL, to.Headers = cmp.Or(fetched.BaseURL, to.BaseURL), to.Headers.Clone()
		maps.Copy(to.Headers, fetched.Header)
	}
	return to
}

// SecretsFor is Secrets with those that a token service has given the call that has a context.
func (e *Endpoints) SecretsFor(ctx context.Context) secret.Set {
	if fetched := credential.From(ctx); fetched != nil {
		return e.Secrets().With(nil, cmp.Or(fetched.BaseURL, NoBaseURL), fetched.Secrets...)
	}
	return e.Secrets()
}

// keysFor is SecretsFor without the fetched headers whose names say nothing of a secret. Those may be a customer's name,
// which its jobs' addresses and its files hold by right.
func (e *Endpoints) keysFor(ctx context.Context) secret.Set {
	if fetched := credential.From(ctx); fetched != nil {
		return e.Secrets().With(fetched.Header, cmp.Or(fetched.BaseURL, NoBaseURL))
	}
	return e.Secrets()
}

// longestSecret bounds the length of any secret that a call may have.
func (e *Endpoints) longestSecret() int {
	e.mu.RLock()
	defer e.mu.RUnlock()
	for _, to := range e.byMember {
		if to.Credentials != nil {
			return max(e.secrets.Longest(), credential.MaxValueBytes)
		}
	}
	return e.secrets.Longest()
}

// Names lists the headers and the query parameters that the config gives to any member's calls.
func (e *Endpoints) Names() (headers, parameters []string) {
	for _, to := range e.all() {
		headers = slices.AppendSeq(headers, maps.Keys(to.Headers))
		parameters = slices.AppendSeq(parameters, maps.Keys(to.BaseURL.Query()))
	}
	return headers, parameters
}

// Secrets returns what must be struck out of the API's replies.
func (e *Endpoints) Secrets() secret.Set {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.secrets
}

// inform keeps a limiter told of the credentials, so that a new one ends the old one's hold at once.
func (e *Endpoints) inform(l *limit.Limiter) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.limiters = append(e.limiters, l)
	for member, to := range e.byMember {
		l.Rotate(member, to.identity())
	}
}
