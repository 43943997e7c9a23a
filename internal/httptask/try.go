package httptask

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net/http"
	"strings"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
)

// SavedReply is a reply that the API once gave. As a RoundTripper, it answers every call.
type SavedReply struct {
	Status int
	Header http.Header
	Body   []byte
}

// RoundTrip implements http.RoundTripper.
func (s SavedReply) RoundTrip(req *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: s.Status, Header: s.Header, Body: io.NopCloser(bytes.NewReader(s.Body)), Request: req}, nil
}

// Reading is what a worker would make of a reply.
type Reading struct {
	upstream.Reply
	Used limit.Cost
	// Keys and Limits are those of the call, if its path is known.
	Keys   map[string]string
	Limits []string
}

// Try reads a saved reply, and calls nobody. call is a path that may follow a method, or is empty.
func (a *API) Try(ctx context.Context, call string, saved SavedReply) (r Reading, err error) {
	limiter, err := throttle.NewLocal(a.Policy)
	if err != nil {
		return r, err
	}
	spec := line.Of(limiter).Spec()
	r.Reply = a.Dialect.Read(saved.Status, saved.Header, saved.Body)
	r.Reason = a.Endpoints.Secrets().RedactText(r.Reason)
	response := &Response{StatusCode: saved.Status}
	response.setBody(saved.Body, saved.Header.Get("Content-Type"))
	r.Used = a.UsageOf(spec, limit.Request{}, Result{Response: response}).Amounts.RoundedUp()
	if call == "" {
		return r, nil
	}
	p := Payload{Method: http.MethodPost, URL: call}
	if method, path, found := strings.Cut(call, " "); found {
		p = Payload{Method: method, URL: path}
	}
	if err := p.Check(); err != nil {
		return r, err
	}
	asked := limit.Request(a.Dialect.Describe(limiter, a.target(p), nil))
	r.Keys = asked.Keys
	maps.DeleteFunc(r.Keys, func(key, _ string) bool { return strings.HasPrefix(key, "@") })
	for _, l := range spec.Limits {
		if l.Applies(asked) {
			r.Limits = append(r.Limits, l.Name)
		}
	}
	if r.Class != upstream.Accepted {
		return r, nil
	}
	lack, err := a.lackOfAnswer(ctx, p, saved)
	if lack != "" {
		r.Class, r.Reason = upstream.Transient, lack
	}
	return r, err
}

// lackOfAnswer says what a reply that seems good lacks as the reply to a payload, or is empty. Only a Transport can tell.
func (a *API) lackOfAnswer(ctx context.Context, p Payload, saved SavedReply) (lack string, err error) {
	limiter, err := throttle.NewLocal(throttle.Policy{Name: a.Policy.Name})
	if err != nil {
		return "", err
	}
	req, err := a.newRequest(line.WithCallOptions(ctx, line.CallOptions{Observe: func(o line.Outcome) { lack = o.Reason }}), p, nil)
	if err != nil {
		return "", err
	}
	if resp, err := (&upstream.Transport{Limiter: limiter, Dialect: a.Dialect, Base: saved}).RoundTrip(req); err == nil {
		_, _ = io.Copy(io.Discard, resp.Body) // the observer hears of an error
		_ = resp.Body.Close()
	}
	return lack, nil
}
