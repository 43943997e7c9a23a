package httptask

import (
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/secret"
)

// Endpoint is where the calls to an API, or to one member of its pool, go.
type Endpoint struct {
	BaseURL *url.URL
	Headers http.Header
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
	e.byMember[member], e.secrets = to, e.secrets.With(to.Headers, to.BaseURL)
	for _, l := range e.limiters {
		l.Rotate(member, secret.Of(to.Headers, to.BaseURL))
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
		l.Rotate(member, secret.Of(to.Headers, to.BaseURL))
	}
}
