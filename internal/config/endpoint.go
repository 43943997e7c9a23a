package config

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"net/url"

	"golang.org/x/net/http/httpguts"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/throttle"
)

// BaseURL reads a base URL. Its errors do not quote it, since it may hold a key.
func BaseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return nil, errors.New("must be a URL that begins with https:// or http://")
	case u.User != nil:
		return nil, errors.New("must not hold a user or password: send credentials in headers")
	}
	return u, nil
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

func endpointFields(e *httptask.Endpoint, purpose Purpose) map[string]func(node) {
	e.Headers = http.Header{}
	fields := map[string]func(node){
		"base_url": func(n node) {
			var err error
			e.BaseURL, err = BaseURL(n.text())
			if err != nil {
				n.fail("%v", err)
			}
		},
		"headers": func(n node) {
			n.each(func(name string, value node) { e.Headers.Set(headerName(name, value), headerValue(value)) })
		},
	}
	for name := range fields {
		if purpose == ToManage || purpose == ToDescribe && name != "base_url" {
			fields[name] = func(node) {}
		}
	}
	return fields
}

// member is one of a pool, as far as its own entry says.
type member struct {
	throttle.Member
	httptask.Endpoint
	at node
}

func readMember(n node, purpose Purpose, dialect *dialectReader) member {
	m := member{at: n}
	fields := endpointFields(&m.Endpoint, purpose)
	maps.Copy(fields, map[string]func(node){
		"name":    func(n node) { m.Name = n.text() },
		"standby": func(n node) { m.Standby = n.boolean() },
		"limits":  func(n node) { m.Limits = readLimits(n, dialect) },
	})
	n.fields(fields)
	if m.Name == "" {
		n.fail("name is missing")
	}
	return m
}

// setEndpoints gives an API its pool. Each member adds to, or replaces, what is common to all.
func setEndpoints(api *httptask.API, n node, common httptask.Endpoint, members []member) {
	for _, m := range members {
		api.Policy.Pool = append(api.Policy.Pool, m.Member)
	}
	if len(members) == 0 {
		members = []member{{at: n}}
	}
	for _, m := range members {
		if !n.has("base_url") && !m.at.has("base_url") {
			m.at.fail("base_url is missing")
		}
		e := httptask.Endpoint{BaseURL: cmp.Or(m.BaseURL, common.BaseURL), Headers: common.Headers.Clone()}
		maps.Copy(e.Headers, m.Headers)
		if e.BaseURL != nil {
			api.Endpoints.Set(m.Name, e)
		}
	}
	if first := cmp.Or(common.BaseURL, members[0].BaseURL); first != nil {
		api.Dialect.BasePath = first.Path
	}
}
