package httptask

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"time"

	"github.com/sluice/sluice/internal/bigjson"
	"github.com/sluice/sluice/internal/filestore"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
)

// This file makes the calls that follow a task's own: polls, cancels, results and downloads.

const (
	userAgent = "sluice"
	// pollTimeout bounds a poll or a cancel, unless the API's timeout is shorter.
	pollTimeout = 2 * time.Minute
)

// fetch is one such call, with its redirects.
type fetch struct {
	// what names it in errors.
	what, method, address string
	// toJobHosts lets it go to job.hosts, with the credentials. toDownloadHosts lets it go to download_hosts, with none.
	toJobHosts, toDownloadHosts bool
	// asFile is set if a good reply's body is to be received as a file.
	asFile bool
}

func (a *attempt) fetch(ctx context.Context, f fetch) (*reply, error) {
	timeout := a.api.Timeout
	if !f.toDownloadHosts {
		timeout = min(timeout, pollTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	hasLeftAPI := false
	for redirects := 0; ; redirects++ {
		transport, to, err := a.route(f, hasLeftAPI)
		if err != nil {
			return nil, err
		}
		hasLeftAPI = transport == a.bare
		r, err := a.fetchOnce(ctx, transport, f, to)
		if err != nil {
			return nil, a.noReply(err, timeout)
		}
		link := r.Header.Get("Location")
		if r.StatusCode/100 != 3 || link == "" || redirects == maxRedirects {
			return r, nil
		}
		if r.StatusCode != http.StatusTemporaryRedirect && r.StatusCode != http.StatusPermanentRedirect {
			f.method = http.MethodGet
		}
		f.address, err = a.nextAddress(r, link, hasLeftAPI)
		if err != nil {
			return nil, failure{fmt.Sprintf("%s: %v", f.what, err), true}
		}
	}
}

// nextAddress follows a redirect. One from a download host never leads to a call with the credentials.
func (a *attempt) nextAddress(r *reply, link string, hasLeftAPI bool) (string, error) {
	if !hasLeftAPI {
		return a.api.addressIn(r.Response, link)
	}
	to, err := r.Location()
	if err != nil || to.User != nil {
		return "", errors.New("a redirect leads to no plain URL")
	}
	return to.String(), nil
}

// route returns what may make a call, and its URL.
func (a *attempt) route(f fetch, hasLeftAPI bool) (http.RoundTripper, *url.URL, error) {
	to, err := url.Parse(f.address)
	switch {
	case err != nil || climbs(to.Path) && to.Host == "":
		return nil, nil, failure{f.what + " has no valid address", true}
	case isUnderBase(f.address):
		return a.transport, a.api.Address(to), nil
	case f.toJobHosts && !hasLeftAPI && a.job.Hosts.has(to):
		return a.transport, to, nil
	case f.toDownloadHosts && a.api.DownloadHosts.has(to):
		return a.bare, to, nil
	case f.toJobHosts && !f.asFile:
		return nil, nil, hostError(f.what, to, "job.hosts")
	}
	return nil, nil, hostError(f.what, to, "download_hosts")
}

func (a *attempt) fetchOnce(ctx context.Context, transport http.RoundTripper, f fetch, to *url.URL) (*reply, error) {
	var outcome line.Outcome
	options := line.CallOptions{
		Request: limit.Request{Member: throttle.MemberOf(ctx)}, AsAdmitted: true, HoldsFiles: a.save != nil, SettledApart: true,
		Observe: func(o line.Outcome) { outcome = o },
	}
	req, err := http.NewRequestWithContext(line.WithCallOptions(ctx, options), f.method, to.String(), nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("User-Agent", userAgent)
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	// Any other good status is for a file that is not ready, or for a part of one.
	r, err := a.read(ctx, resp, f.asFile && resp.StatusCode == http.StatusOK)
	if err != nil {
		return nil, err
	}
	r.outcome = outcome
	if transport == a.bare {
		return r, judgeDownload(r)
	}
	if f.asFile && r.draft == nil && outcome.Accepted {
		r.outcome = line.Outcome{Reason: "HTTP " + r.Status}
	}
	if r.draft != nil && !outcome.Accepted {
		return r, a.takeBack(r)
	}
	return r, nil
}

// judgeDownload gives the reply of a download host its outcome. One that asks for a wait is no failure.
func judgeDownload(r *reply) error {
	read := upstream.Generic().Read(r.StatusCode, r.Header, nil)
	if read.Class == upstream.SlowDown && read.Wait > 0 {
		return &throttle.CooldownError{Policy: "@downloads", Wait: min(read.Wait, limit.DefaultCeiling), Reason: read.Reason}
	}
	r.outcome = line.Outcome{Accepted: r.StatusCode == http.StatusOK, Reason: "HTTP " + r.Status}
	return nil
}

// textual matches the types of file in which a reply may quote the API's key. Any other file is kept byte for byte.
var textual = regexp.MustCompile(`(?i)^(text/|application/([^;]*\+)?(json|xml)|$)`)

// read reads a reply to its end, and closes it. With asFile, the body of a good one is received as a file.
func (a *attempt) read(ctx context.Context, resp *http.Response, asFile bool) (r *reply, err error) {
	defer func() { _ = resp.Body.Close() }()
	r = &reply{Response: resp, body: bigjson.Of(nil)}
	if asFile && resp.StatusCode/100 == 2 {
		source := filestore.Source{Reader: resp.Body, Type: resp.Header.Get("Content-Type"), Name: resp.Request.URL.Path}
		if textual.MatchString(source.Type) {
			source.Reader = a.api.Endpoints.keysFor(resp.Request.Context()).Stream(resp.Body, true)
		}
		r.draft, err = a.receive(ctx, source)
	} else {
		r.body, err = a.api.readBody(resp.Body, a.save != nil && a.save.From != "")
	}
	if err != nil {
		return nil, err
	}
	a.replies = append(a.replies, r)
	return r, nil
}

// takeBack reads a draft into memory, since it has turned out to hold an error and no file.
func (a *attempt) takeBack(r *reply) error {
	draft := r.draft
	defer draft.Discard()
	r.draft = nil
	text, err := io.ReadAll(io.NewSectionReader(draft.File, 0, min(draft.Size, a.api.MaxReplyBytes)))
	r.body = bigjson.Of(text)
	return err
}
