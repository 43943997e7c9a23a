package httptask

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"time"

	"github.com/sluice/sluice/internal/credential"
	"github.com/sluice/sluice/internal/secret"
)

// Unpaced makes the calls to an API that its limits do not count, such as those of its batch API. It reads no body.
// The API must have no pool, and one account for all tenants.
type Unpaced struct {
	api    *API
	client http.Client
	// fetched is the credential that a token service last gave, or nil.
	fetched *credential.Credential
}

// NewUnpaced returns a client for one goroutine.
func (a *API) NewUnpaced() *Unpaced {
	// A connection that has idled may be dead, and a call that fails on it would seem to have been sent.
	base := newBase(0)
	base.DisableKeepAlives = true
	u := &Unpaced{api: a}
	u.client = http.Client{Transport: base, CheckRedirect: u.follow}
	return u
}

// Secrets returns what must be struck out of the replies so far.
func (u *Unpaced) Secrets() secret.Set {
	return u.api.Endpoints.SecretsFor(credential.With(context.Background(), u.fetched))
}

// BaseQuery returns the query of the base URL.
func (u *Unpaced) BaseQuery() url.Values { return u.api.Endpoints.Of("").BaseURL.Query() }

// tokenPatience is how long a call waits for a token service.
const tokenPatience = time.Minute

// Do sends a request whose URL has only a path from the host, and a query. With a credential that
// has expired, it goes once more. The error of a call with no reply may hold the URL.
func (u *Unpaced) Do(req *http.Request) (*http.Response, error) {
	source := u.api.Endpoints.Of("").Credentials
	resp, err := u.send(req, source)
	if err != nil || source == nil {
		return resp, err
	}
	if resp.StatusCode != http.StatusUnauthorized {
		u.fetched.Taken()
		return resp, nil
	}
	if !source.Refuse("", u.fetched) {
		return resp, nil
	}
	_ = resp.Body.Close()
	return u.send(req, source)
}

func (u *Unpaced) send(req *http.Request, source *credential.Source) (_ *http.Response, err error) {
	ctx := req.Context()
	if source != nil {
		u.fetched, err = source.Get(ctx, "", tokenPatience)
		if err != nil {
			return nil, err
		}
		ctx = credential.With(ctx, u.fetched)
	}
	to, out := u.api.Endpoints.For(ctx), req.Clone(ctx)
	out.URL.Scheme, out.URL.Host, out.URL.User = to.BaseURL.Scheme, to.BaseURL.Host, to.BaseURL.User
	out.Host = cmp.Or(to.Headers.Get("Host"), out.URL.Host)
	out.Header.Set("User-Agent", userAgent)
	maps.Copy(out.Header, to.Headers)
	out.Header["Content-Type"] = req.Header["Content-Type"]
	if req.GetBody != nil {
		out.Body, err = req.GetBody()
		if err != nil {
			return nil, err
		}
	}
	return u.client.Do(out)
}

// ErrForeignHost is for a redirect to a host that the config does not allow.
var ErrForeignHost = errors.New("a redirect is not followed")

// follow lets a GET be redirected within the API's host, or with no credentials to one of download_hosts.
func (u *Unpaced) follow(next *http.Request, via []*http.Request) error {
	if len(via) > maxRedirects || via[0].Method != http.MethodGet {
		return http.ErrUseLastResponse
	}
	next.Header.Del("Referer")
	if originOf(next.URL) == originOf(via[0].URL) && len(via) == 1 {
		return nil
	}
	if !u.api.DownloadHosts.has(next.URL) {
		return errors.Join(ErrForeignHost, hostError("a file", next.URL, "download_hosts"))
	}
	next.Header = http.Header{"User-Agent": {userAgent}}
	return nil
}
