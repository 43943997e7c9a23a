package httptask

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
)

const maxRedirects = 5

// NewTransport returns what makes an API's calls, and keeps connections for so many at once. It
// takes requests for a URL from Address, and sends them to the member that the limiter chooses.
func (a *API) NewTransport(limiter *throttle.Limiter, connections int) http.RoundTripper {
	a.Endpoints.inform(line.Of(limiter).Limiter)
	line.Of(limiter).NoteReporter()
	base := http.DefaultTransport.(*http.Transport).Clone()
	base.MaxIdleConns, base.MaxIdleConnsPerHost = 0, connections
	return legible{&upstream.Transport{Limiter: limiter, Dialect: a.Dialect, Base: base, Direct: a.direct}, a.Endpoints}
}

// Address is the URL by which a checked path is called, whichever member takes it. Its host stands for any.
func (a *API) Address(path *url.URL) *url.URL {
	return Endpoint{BaseURL: &url.URL{Scheme: "http", Host: "member.invalid", Path: a.BasePath}}.resolve(path)
}

func (a *API) direct(req *http.Request, member string) {
	to := a.Endpoints.Of(member)
	// A redirect has its whole URL already.
	if req.Response == nil {
		base := url.URL{Path: strings.TrimSuffix(a.BasePath, "/")}
		req.URL = to.resolve(&url.URL{
			Path: strings.TrimPrefix(req.URL.Path, base.Path), RawPath: strings.TrimPrefix(req.URL.EscapedPath(), base.EscapedPath()), RawQuery: req.URL.RawQuery,
		})
	}
	maps.Copy(req.Header, to.Headers)
	req.Host = cmp.Or(to.Headers.Get("Host"), req.URL.Host)
}

// within returns where a reply's Location leads, or nil if that is outside its member's base URL.
func (a *API) within(resp *http.Response) (*url.URL, Endpoint) {
	from := a.Endpoints.Of(throttle.MemberOf(resp.Request.Context()))
	to, err := resp.Location()
	if err != nil || !from.contains(to) {
		return nil, from
	}
	return to, from
}

// PathOfLocation returns a reply's Location as a path and query under the base URL, or false if it is outside.
func (a *API) PathOfLocation(resp *http.Response) (string, bool) {
	to, from := a.within(resp)
	if to == nil {
		return "", false
	}
	path, query := strings.TrimPrefix(to.EscapedPath(), strings.TrimSuffix(from.BaseURL.EscapedPath(), "/")), to.Query()
	for name := range from.BaseURL.Query() {
		query.Del(name)
	}
	return strings.TrimSuffix(path+"?"+query.Encode(), "?"), true
}

// follow lets a client follow a redirect that stays under the base URL of its member.
func (a *API) follow(next *http.Request, via []*http.Request) error {
	to, _ := a.within(next.Response)
	if len(via) > maxRedirects || to == nil {
		return http.ErrUseLastResponse
	}
	pinned := upstream.WithRequest(next.Context(), throttle.Request{Member: throttle.MemberOf(next.Response.Request.Context())})
	*next = *next.WithContext(pinned)
	next.URL = to
	next.Header.Del("Referer")
	return nil
}
