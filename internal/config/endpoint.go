package config

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"

	"golang.org/x/net/http/httpguts"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/tokenservice"
	"github.com/sluice/sluice/throttle"
)

func (n node) url() *url.URL {
	u, err := tokenservice.ParseURL(n.text())
	if err != nil {
		n.fail("%v", err)
	}
	return u
}

func headerName(name string, at node) string {
	if !httpguts.ValidHeaderFieldName(name) {
		at.fail("is not a valid header name")
	}
	return name
}

func headerValue(n node) string {
	value := n.text()
	if !httpguts.ValidHeaderFieldValue(value) {
		n.fail("holds a line break or another character that a header cannot")
	}
	return value
}

func readHeaders(n node, into http.Header) {
	n.each(func(name string, value node) { into.Set(headerName(name, value), headerValue(value)) })
}

// endpoint is where an API's calls go, or a member's, as far as its own entry says.
type endpoint struct {
	baseURL     *url.URL
	headers     http.Header
	credentials credentials
}

func (e *endpoint) fields(purpose Purpose) map[string]func(node) {
	e.headers = http.Header{}
	return map[string]func(node){
		"base_url": func(n node) {
			if purpose != ToManage {
				e.baseURL = n.url()
			}
		},
		"headers": func(n node) {
			if purpose == ToCall {
				readHeaders(n, e.headers)
			}
		},
		"credentials": func(n node) { e.credentials.read(n, purpose) },
	}
}

// member is one of a pool, as far as its own entry says.
type member struct {
	throttle.Member
	endpoint
	at node
}

func readMember(n node, purpose Purpose, dialect *dialectReader) member {
	m := member{at: n}
	fields := m.fields(purpose)
	maps.Copy(fields, map[string]func(node){
		"name":    func(n node) { m.Name = n.text() },
		"standby": func(n node) { m.Standby = n.boolean() },
		"limits":  func(n node) { m.Limits = readLimits(n, dialect) },
	})
	n.fields(fields)
	n.require("name")
	if m.credentials.lookup != nil {
		n.fail("a pool cannot go with a lookup, which gives each tenant its own account")
	}
	return m
}

// setEndpoints gives an API its pool. Each member adds to, or replaces, what is common to all.
func setEndpoints(api *httptask.API, n node, common endpoint, members []member, purpose Purpose) {
	api.Policy.OwnAccounts = common.credentials.lookup != nil
	for _, m := range members {
		api.Policy.Pool = append(api.Policy.Pool, m.Member)
	}
	if len(members) == 0 {
		members = []member{{at: n}}
	}
	if first := cmp.Or(common.baseURL, members[0].baseURL); first != nil {
		api.Dialect.BasePath = first.Path
	}
	commonSource := common.credentials.source(api.Policy.Name, common.baseURL != nil)
	for _, m := range members {
		if !n.has("base_url") && !m.at.has("base_url") && !api.Policy.OwnAccounts {
			m.at.fail("base_url is missing")
		}
		e := httptask.Endpoint{
			BaseURL: cmp.Or(m.baseURL, common.baseURL, httptask.NoBaseURL), Headers: common.headers.Clone(),
			Credentials: cmp.Or(m.credentials.source(api.Policy.Name, true), commonSource),
		}
		maps.Copy(e.Headers, m.headers)
		if purpose == ToCall {
			api.Endpoints.Set(m.Name, e)
		}
	}
}
