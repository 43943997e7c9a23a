package httptask

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/credential"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/makers"
	"github.com/sluice/sluice/internal/secret"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
)

const maxRedirects = 5

// NewTransport returns what makes an API's calls, and keeps connections for so many at once. It
// takes requests for a URL from Address, and sends them to the member that the limiter chooses.
func (a *API) NewTransport(limiter *throttle.Limiter, connections int) http.RoundTripper {
	a.Endpoints.inform(line.Of(limiter).Limiter)
	return a.newTransport(limiter, a.Dialect, connections)
}

func (a *API) newTransport(limiter *throttle.Limiter, dialect upstream.Dialect, connections int) http.RoundTripper {
	line.Of(limiter).NoteReporter()
	paced := &upstream.Transport{Limiter: limiter, Dialect: dialect, Base: newBase(connections), Direct: a.direct}
	return remembering{legible{configured{paced, a.Endpoints}, a.Endpoints}, line.Of(limiter)}
}

func newBase(connections int) *http.Transport {
	base := http.DefaultTransport.(*http.Transport).Clone()
	base.MaxIdleConns, base.MaxIdleConnsPerHost = 0, connections
	return base
}

// configured tells a Transport that its calls have the config's credentials, and where any come from that must be fetched.
type configured struct {
	next      http.RoundTripper
	endpoints *Endpoints
}

func (c configured) RoundTrip(req *http.Request) (*http.Response, error) {
	sources := func(member string) *credential.Source { return c.endpoints.Of(member).Credentials }
	return c.next.RoundTrip(req.WithContext(credential.WithSources(req.Context(), sources)))
}

// remembering notes which member of a pool has made the stored things that replies name.
type remembering struct {
	next http.RoundTripper
	line *line.Line
}

func (r remembering) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := r.next.RoundTrip(req)
	if err == nil && resp.StatusCode/100 == 2 {
		ReadThrough(resp, makers.Watch(r.line, resp))
	}
	return resp, err
}

const anyMember = "member.invalid"

// Address is the URL by which a checked path is called, whichever member takes it. Its host stands for any.
func (a *API) Address(path *url.URL) *url.URL {
	return Endpoint{BaseURL: &url.URL{Scheme: "http", Host: anyMember, Path: a.Dialect.BasePath}}.resolve(path)
}

func (a *API) direct(req *http.Request, _ string) {
	to := a.Endpoints.For(req.Context())
	host := to.Headers.Get("Host")
	switch {
	case req.Response != nil: // a redirect has its whole URL already
	case req.URL.Host == anyMember:
		req.URL = to.resolve(under(&url.URL{Path: a.Dialect.BasePath}, req.URL))
	default:
		req.URL, host = to.atJobHost(req.URL), ""
	}
	kind := req.Header.Get("Content-Type")
	maps.Copy(req.Header, to.Headers)
	if strings.HasPrefix(kind, MultipartType+";") {
		req.Header.Set("Content-Type", kind) // only it has the form's boundary
	}
	req.Host = cmp.Or(host, req.URL.Host)
}

// PathOf returns an address as a path and query under the base URL of the call that has a context, or false if it is outside.
// The query lacks what the base URL adds to it, and any key.
func (a *API) PathOf(ctx context.Context, address *url.URL) (*url.URL, bool) {
	return a.Endpoints.For(ctx).pathOf(address, a.Endpoints.SecretsFor(ctx))
}

func (e Endpoint) pathOf(address *url.URL, secrets secret.Set) (*url.URL, bool) {
	if !e.contains(address) {
		return nil, false
	}
	path, added := under(e.BaseURL, address), e.BaseURL.Query()
	path.RawQuery = strings.Join(slices.DeleteFunc(strings.Split(path.RawQuery, "&"), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return added.Has(name) || secrets.RedactText(pair) != pair
	}), "&")
	return path, true
}

// under returns the path and query that follow a base URL's path in an address.
func under(base, address *url.URL) *url.URL {
	return &url.URL{
		Path:     strings.TrimPrefix(address.Path, strings.TrimSuffix(base.Path, "/")),
		RawPath:  strings.TrimPrefix(address.EscapedPath(), strings.TrimSuffix(base.EscapedPath(), "/")),
		RawQuery: address.RawQuery,
	}
}

// AddressFields lists the fields in which the reply from a path gives addresses that an SDK calls with its key.
func (a *API) AddressFields(path string) []string {
	if a.DialectName == "anthropic" && strings.Contains(path, "/messages/batches") && !strings.HasSuffix(path, "/results") {
		return []string{"results_url", "data.#.results_url"}
	}
	return nil
}

// follow lets a client follow a redirect that stays under the base URL of its member.
func (a *API) follow(next *http.Request, via []*http.Request) error {
	ctx := next.Response.Request.Context()
	to, err := next.Response.Location()
	if len(via) > maxRedirects || err != nil || !a.Endpoints.For(ctx).contains(to) {
		return http.ErrUseLastResponse
	}
	pinned := upstream.WithRequest(next.Context(), throttle.Request{Member: throttle.MemberOf(ctx)})
	*next = *next.WithContext(pinned)
	next.URL = to
	next.Header.Del("Referer")
	return nil
}
